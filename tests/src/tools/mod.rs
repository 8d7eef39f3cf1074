//! The real programs that tests run, fetched on first use and cached for the user.

mod arm64;
mod pins;

use std::{
    env,
    fs::{self, File},
    io::{Cursor, Read},
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use pins::{BUNDLES, Bundle, CHANNEL, Package};
use ruzstd::decoding::StreamingDecoder;
use sha2::{Digest, Sha256};
use tandem_service::{
    cli::{install_tls_provider, print_note},
    run::cache_dir,
};

use crate::Architecture;

const OWN_BINARIES: &str = "TANDEM_BIN_DIR";
/// Where a conda package has its licence files.
const LICENCES: &str = "info/licenses";

/// The path of a program in `pins.rs`, such as `helm`, or `cosign@2` for one major version. One in
/// the folder `TANDEM_BIN_DIR` wins. Blocks while fetching, and panics if that fails.
pub fn tool(name: &str) -> PathBuf {
    try_tool(name).unwrap_or_else(|error| panic!("{error:#}"))
}

pub(crate) fn try_tool(name: &str) -> Result<PathBuf> {
    if let Some(own) = own(name)? {
        return Ok(own);
    }
    tool_for(name, Architecture::host()?)
}

/// As [`try_tool`], for a machine that need not be this one.
pub(crate) fn tool_for(name: &str, architecture: Architecture) -> Result<PathBuf> {
    if let Some(own) = own(name)? {
        return Ok(own);
    }
    pinned(name, architecture).map(|(folder, path)| folder.join(path))
}

/// The folder of a pinned program's licence files, which only the conda package has in full. One
/// from `TANDEM_BIN_DIR` has none.
pub(crate) fn licences(name: &str) -> Result<Option<PathBuf>> {
    Ok(if own(name)?.is_some() {
        None
    } else {
        Some(pinned(name, Architecture::Amd64)?.0.join(LICENCES))
    })
}

fn own(name: &str) -> Result<Option<PathBuf>> {
    if let Some(folder) = env::var_os(OWN_BINARIES)
        .filter(|folder| !folder.is_empty())
        .map(PathBuf::from)
    {
        ensure!(
            folder.is_dir(),
            "{OWN_BINARIES} is {}, which is not a folder",
            folder.display()
        );
        if folder.join(name).is_file() {
            return Ok(Some(std::path::absolute(folder.join(name))?));
        }
    }
    Ok(None)
}

/// A program's bundle, and the program's path in it.
fn bundle(name: &str, architecture: Architecture) -> Result<(&'static Bundle, &'static str)> {
    let bundles = match architecture {
        Architecture::Amd64 => BUNDLES,
        Architecture::Arm64 => arm64::BUNDLES,
    };
    let (program, major) = match name.split_once('@') {
        Some((program, major)) => (program, format!("-{major}.")),
        None => (name, String::new()),
    };
    let mut programs = bundles
        .iter()
        .filter(|bundle| bundle.packages[0].0.contains(&major))
        .flat_map(|bundle| bundle.programs.iter().map(move |path| (bundle, *path)));
    programs
        .find(|(_, path)| Path::new(path).ends_with(program))
        .with_context(|| {
            format!(
                "no tool called {name} is pinned for {}; put it in a folder and set \
                 {OWN_BINARIES} to that folder",
                architecture.machine()
            )
        })
}

impl Package {
    fn file(&self) -> &'static str {
        self.0.rsplit('/').next().unwrap_or(self.0)
    }

    /// A package that gives no address is conda-forge's.
    fn url(&self) -> String {
        if self.0.contains("://") {
            self.0.into()
        } else {
            format!("{CHANNEL}/{}", self.0)
        }
    }
}

/// The folder of a program's bundle, and the program's path in it.
fn pinned(name: &str, architecture: Architecture) -> Result<(PathBuf, &'static str)> {
    let (bundle, path) = bundle(name, architecture)?;
    let folder = installed(bundle).with_context(|| {
        format!(
            "cannot fetch {name} (to use your own, \
             put it in a folder and set {OWN_BINARIES} to that folder)"
        )
    })?;
    Ok((folder, path))
}

fn installed(bundle: &Bundle) -> Result<PathBuf> {
    let os = env::consts::OS;
    ensure!(
        os == "linux",
        "builds are pinned for linux only, and this is {os}"
    );
    let cache = cache_dir("tools", None)?;
    let sums: String = bundle.packages.iter().map(|Package(_, sum)| *sum).collect();
    let file = bundle.packages[0].file();
    let stem = file.rsplit_once('-').map_or(file, |(stem, _build)| stem);
    let name = format!(
        "{stem}-{}",
        hex::encode(&Sha256::digest(sums + LICENCES)[..6])
    );
    let folder = cache.join(&name);
    let lock = File::create(cache.join(format!("{name}.lock")))?;
    lock.lock()?;
    if !folder.exists() {
        // The folder gets its name only when it is whole, so an interrupted fetch is simply done
        // again.
        let [unpacked, partial] =
            ["unpacked", "partial"].map(|stage| cache.join(format!("{name}.{stage}")));
        for stale in [&unpacked, &partial] {
            fs::remove_dir_all(stale).ok();
        }
        fs::create_dir(&unpacked)?;
        for package in bundle.packages {
            unpack(package.file(), &fetch(package)?, &unpacked)
                .with_context(|| format!("cannot unpack {}", package.file()))?;
        }
        // A child that another thread forked meanwhile may hold these files open for writing, and
        // Linux runs no such file.
        ensure!(
            Command::new("cp")
                .arg("-a")
                .args([&unpacked, &partial])
                .status()?
                .success(),
            "cannot copy {name}"
        );
        fs::remove_dir_all(&unpacked)?;
        fs::rename(&partial, &folder)?;
    }
    Ok(folder)
}

fn fetch(package: &Package) -> Result<Vec<u8>> {
    let (file, url, sum) = (package.file(), package.url(), package.1);
    // A thread of its own, because the caller may be inside a runtime.
    let download = thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        runtime
            .block_on(download(&url))
            .or_else(|_| runtime.block_on(download(&url)))
    });
    let Ok(bytes) = download.join() else {
        bail!("the download of {file} panicked")
    };
    verified(bytes?, sum).with_context(|| format!("{file} is not the pinned file"))
}

fn verified(bytes: Vec<u8>, sum: &str) -> Result<Vec<u8>> {
    let found = hex::encode(Sha256::digest(&bytes));
    ensure!(found == sum, "its SHA-256 is {found}, not {sum}");
    Ok(bytes)
}

async fn download(url: &str) -> Result<Vec<u8>> {
    install_tls_provider();
    let timeout = Duration::from_secs(120);
    let client = reqwest::Client::builder()
        .connect_timeout(timeout)
        .read_timeout(timeout)
        .build()?;
    print_note(format_args!("fetching {url}"));
    let mut answer = client.get(url).send().await?.error_for_status()?;
    let total = answer
        .content_length()
        .map(|total| format!(" of {} MB", total / 1_000_000))
        .unwrap_or_default();
    let mut bytes = Vec::new();
    while let Some(chunk) = answer.chunk().await? {
        let before = bytes.len();
        bytes.extend_from_slice(&chunk);
        if before / 10_000_000 != bytes.len() / 10_000_000 {
            print_note(format_args!("  {}{total}", bytes.len() / 1_000_000));
        }
    }
    Ok(bytes)
}

/// A conda package is one tar file in bzip2 or, in the newer kind, two in zstd inside a zip. A
/// project's own release is one tar file in gzip.
fn unpack(file: &str, bytes: &[u8], folder: &Path) -> Result<()> {
    print_note(format_args!("unpacking {file}"));
    let extract = |tar: &mut dyn Read| tar::Archive::new(tar).unpack(folder);
    match file.strip_suffix(".conda") {
        Some(stem) => {
            let mut zip = zip::ZipArchive::new(Cursor::new(bytes))?;
            for part in ["pkg", "info"] {
                let compressed = zip.by_name(&format!("{part}-{stem}.tar.zst"))?;
                extract(&mut StreamingDecoder::new(compressed)?)?;
            }
        }
        None if file.ends_with(".gz") => extract(&mut flate2::read::GzDecoder::new(bytes))?,
        None => extract(&mut bzip2::read::MultiBzDecoder::new(bytes))?,
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_projects_own_release_is_fetched_from_its_address_and_unpacked() -> Result<()> {
        use crate::sandbox::{Mock, Reply, scratch};

        let mut files = crate::pack::Files::default();
        files.text("linux-arm64/helm", "program");
        let gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        let archive = files.write_tar(gzip)?.finish()?;
        let sum = hex::encode(Sha256::digest(&archive));
        let server = Mock::start();
        server.answer(move |_| Reply::status(200).body(archive.clone()));
        let package = Package(server.url("/v1/helm.tar.gz").leak(), sum.leak());
        let folder = scratch("tool");
        unpack(package.file(), &fetch(&package)?, folder.path())?;
        assert_eq!(
            fs::read(folder.path().join("linux-arm64/helm"))?,
            b"program"
        );
        Ok(())
    }

    #[test]
    fn a_download_with_another_checksum_is_refused() {
        let sum = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        assert!(verified(b"abc".into(), sum).is_ok());
        assert!(verified(b"abd".into(), sum).is_err());
    }
}
