//! Packs built engines for their users: as a container image, with no container engine, and as a
//! release archive.

mod files;
mod image;
mod notices;

use std::{
    env::consts::{ARCH, OS},
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
pub use files::Files;
use flate2::{Compression, write::GzEncoder};
pub use image::Image;
use sha2::{Digest, Sha256};

use self::notices::Notices;
use crate::{
    platform::checkout,
    tools::{licences, try_tool},
};

/// The binaries' names.
pub const ENGINES: [&str; 2] = ["engine-root", "engine-tenant"];
/// Where Debian and Ubuntu keep the trusted certificates, and so where the image does.
pub const CERTIFICATES: &str = "/etc/ssl/certs/ca-certificates.crt";
/// Sync windows name their time zones.
const TIME_ZONES: &str = "/usr/share/zoneinfo";
const RENDERERS: [&str; 2] = ["helm", "kustomize"];
/// The packages whose files the image takes from this machine.
const SYSTEM_PACKAGES: [&str; 5] = ["libc6", "libgcc-s1", "zlib1g", "tzdata", "ca-certificates"];
const NOTICES: &str = "THIRD-PARTY-NOTICES";

/// The files of Tandem's image. The C library, the time zones and `certificates` are this
/// machine's.
pub fn image_files(binaries: &Path, certificates: &Path) -> Result<Files> {
    let mut files = Files::default();
    let programs = ENGINES
        .map(|name| Ok(binaries.join(name)))
        .into_iter()
        .chain(RENDERERS.map(try_tool));
    for program in programs {
        let program = program?;
        files.program(
            Path::new("/usr/local/bin").join(program.file_name().unwrap_or_default()),
            &program,
        )?;
        for library in libraries(&program)? {
            files.program(&library, &library)?;
        }
    }
    files.copy(CERTIFICATES, certificates)?;
    files.copy(TIME_ZONES, Path::new(TIME_ZONES))?;
    files.copy("/usr/share/doc/tandem/LICENSE", &checkout().join("LICENSE"))?;
    files.text(
        format!("/usr/share/doc/tandem/{NOTICES}"),
        image_notices()?.to_string(),
    );
    files.text("/etc/passwd", "tandem:x:65532:65532::/tmp:/sbin/nologin\n");
    files.text("/etc/group", "tandem:x:65532:\n");
    files.text("/etc/nsswitch.conf", "hosts: files dns\n");
    files.shared_folder("/tmp");
    Ok(files)
}

fn image_notices() -> Result<Notices> {
    let mut notices = Notices::of_engines()?;
    for renderer in RENDERERS {
        licences(renderer)?
            .iter()
            .try_for_each(|folder| notices.add(renderer, folder))?;
    }
    for package in SYSTEM_PACKAGES {
        notices.add(
            package,
            Path::new(&format!("/usr/share/doc/{package}/copyright")),
        )?;
    }
    notices.add(
        "the texts that Debian's packages refer to",
        Path::new("/usr/share/common-licenses"),
    )?;
    Ok(notices)
}

/// The shared libraries that a program loads, and its loader. A static program has none.
fn libraries(program: &Path) -> Result<Vec<PathBuf>> {
    let ldd = Command::new("ldd")
        .arg(program)
        .env_remove("LD_LIBRARY_PATH")
        .output()
        .context("cannot run ldd")?;
    let listing = String::from_utf8_lossy(&ldd.stdout);
    ensure!(
        !listing.contains("not found"),
        "{} needs a library that is not here:\n{listing}",
        program.display()
    );
    Ok(listing
        .split_whitespace()
        .filter(|word| word.starts_with('/'))
        .map(PathBuf::from)
        .collect())
}

/// Writes the release archive and its checksum file into `folder`, and returns the archive's path.
pub fn archive(binaries: &Path, folder: &Path) -> Result<PathBuf> {
    let stem = format!("tandem-{}-{ARCH}-{OS}", env!("CARGO_PKG_VERSION"));
    let top = Path::new(&stem);
    let name = format!("{stem}.tar.gz");
    let mut files = Files::default();
    for engine in ENGINES {
        files.program(top.join(engine), &binaries.join(engine))?;
    }
    files.copy(top.join("LICENSE"), &checkout().join("LICENSE"))?;
    files.text(top.join(NOTICES), Notices::of_engines()?.to_string());
    files.copy(top.join("docs"), &checkout().join("docs"))?;
    let path = folder.join(&name);
    files
        .write_tar(GzEncoder::new(create(&path)?, Compression::default()))?
        .finish()?
        .flush()?;
    fs::write(
        folder.join(format!("{name}.sha256")),
        format!("{}  {name}\n", sha256(&fs::read(&path)?)),
    )?;
    Ok(path)
}

fn create(path: &Path) -> Result<io::BufWriter<File>> {
    let file = path
        .parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| File::create(path));
    file.map(io::BufWriter::new)
        .with_context(|| format!("cannot write {}", path.display()))
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}
