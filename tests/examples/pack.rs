//! `cargo pack`: turns built engines into an image or a release archive.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand};
use tandem_tests::pack::{CERTIFICATES, Image, archive, image_files};

/// Packs built engines for their users
#[derive(Parser)]
#[command(bin_name = "cargo pack")]
struct Cli {
    /// The folder that holds engine-root and engine-tenant, built for x86-64 or arm64
    #[arg(
        long,
        global = true,
        value_name = "DIR",
        default_value = "target/release"
    )]
    binaries: PathBuf,
    /// The folder to write in
    #[arg(long, global = true, value_name = "DIR", default_value = "target/dist")]
    out: PathBuf,
    /// The certificate authorities that the image trusts
    #[arg(long, global = true, value_name = "FILE", default_value = CERTIFICATES)]
    ca_file: PathBuf,
    #[command(subcommand)]
    form: Form,
}

#[derive(Subcommand)]
enum Form {
    /// A container image, as tandem-image.tar
    Image {
        /// Its reference, with your registry and a tag
        #[arg(value_name = "REF")]
        name: String,
    },
    /// The image's files, as the folder rootfs
    Rootfs,
    /// The release archive and its checksum
    Archive,
}

fn main() -> Result<()> {
    let Cli {
        binaries,
        out,
        ca_file,
        form,
    } = Cli::parse();
    let written = match form {
        Form::Image { name } => {
            let files = image_files(&binaries, &ca_file)?;
            let path = out.join("tandem-image.tar");
            Image {
                names: &[&name],
                command: &["engine-root", "--help"],
                files,
            }
            .write(&path)?;
            path
        }
        Form::Rootfs => {
            let layer = image_files(&binaries, &ca_file)?.write_tar(Vec::new())?;
            let path = out.join("rootfs");
            let mut layer = tar::Archive::new(&layer[..]);
            layer.set_preserve_permissions(true);
            layer.unpack(&path)?;
            path
        }
        Form::Archive => archive(&binaries, &out)?,
    };
    println!("{}", written.display());
    Ok(())
}
