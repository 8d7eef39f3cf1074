//! Packs built engines for their users: as a container image, with no container engine, and as a
//! release archive.

mod files;
mod image;
mod libraries;
mod notices;

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
pub use files::Files;
use flate2::{Compression, write::GzEncoder};
pub use image::Image;
use sha2::{Digest, Sha256};

use self::notices::Notices;
use crate::{
    Architecture,
    platform::checkout,
    tools::{licences, tool_for},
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

/// The files of Tandem's image, for the architecture that the engines in `binaries` are built for.
/// The C library, the time zones and `certificates` are this machine's.
pub fn image_files(binaries: &Path, certificates: &Path) -> Result<Files> {
    let folder = Path::new("/usr/local/bin");
    let (mut files, architecture) = engines(binaries, folder)?;
    let mut programs = ENGINES.map(|name| binaries.join(name)).to_vec();
    for name in RENDERERS {
        let program = tool_for(name, architecture)?;
        files.program(folder.join(name), &program)?;
        programs.push(program);
    }
    files.architecture()?;
    for program in programs {
        for (path, library) in libraries::of(&program, architecture)? {
            files.program(path, &library)?;
        }
    }
    files.copy(CERTIFICATES, certificates)?;
    files.copy(TIME_ZONES, Path::new(TIME_ZONES))?;
    files.copy("/usr/share/doc/tandem/LICENSE", &checkout().join("LICENSE"))?;
    files.text(
        format!("/usr/share/doc/tandem/{NOTICES}"),
        image_notices(architecture)?.to_string(),
    );
    files.text("/etc/passwd", "tandem:x:65532:65532::/tmp:/sbin/nologin\n");
    files.text("/etc/group", "tandem:x:65532:\n");
    files.text("/etc/nsswitch.conf", "hosts: files dns\n");
    files.shared_folder("/tmp");
    Ok(files)
}

/// The engines in `binaries`, placed in `folder`, and their architecture.
fn engines(binaries: &Path, folder: &Path) -> Result<(Files, Architecture)> {
    let mut files = Files::default();
    for engine in ENGINES {
        files.program(folder.join(engine), &binaries.join(engine))?;
    }
    let architecture = files.architecture()?.with_context(|| {
        format!(
            "{} has no engines for x86-64 or arm64 Linux",
            binaries.display()
        )
    })?;
    Ok((files, architecture))
}

fn image_notices(architecture: Architecture) -> Result<Notices> {
    let mut notices = Notices::of_engines(architecture)?;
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

/// Writes the release archive and its checksum file into `folder`, and returns the archive's path.
pub fn archive(binaries: &Path, folder: &Path) -> Result<PathBuf> {
    let (mut files, architecture) = engines(binaries, Path::new(""))?;
    files.copy("LICENSE", &checkout().join("LICENSE"))?;
    files.text(NOTICES, Notices::of_engines(architecture)?.to_string());
    files.copy("docs", &checkout().join("docs"))?;
    let version = env!("CARGO_PKG_VERSION");
    let stem = format!("tandem-{version}-{}-linux", architecture.machine());
    let name = format!("{stem}.tar.gz");
    let path = folder.join(&name);
    files
        .below(Path::new(&stem))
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
