//! `init` embeds the platform repository, and the compiler alone would not notice a file added to
//! it.

fn main() {
    println!("cargo::rerun-if-changed=platform-repo");
}
