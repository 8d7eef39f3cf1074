//! A packaged chart as a [`Tree`]. It is unpacked in memory, so no name in it can touch the disk.

use std::{
    collections::BTreeMap,
    io::{self, Read},
};

use flate2::read::GzDecoder;
use tandem_manifest::{Digest, Problem, code};

use crate::{
    Entry, EntryKind, Tree,
    render::{
        MAX_INPUT_BYTES, MAX_INPUT_FILES,
        directory::CHART,
        paths::{join, missing},
    },
    tree::check_size,
};

/// The files below the archive's one top folder.
pub(in crate::render) struct Archive {
    files: BTreeMap<String, Vec<u8>>,
    digest: Digest,
}

impl Archive {
    /// This call blocks.
    pub fn unpack(name: &str, bytes: &[u8]) -> Result<Self, Problem> {
        let invalid = |cause: &str| {
            Problem::new(
                code::DOWNLOAD_FAILED,
                format!("chart {name} is not a chart archive: {cause}"),
            )
        };
        // The tar reader's errors quote what it read.
        let damaged = |_: io::Error| invalid("it is not a whole .tgz file");
        let too_large = || {
            let message = format!(
                "chart {name} holds over {MAX_INPUT_FILES} files or {} MiB",
                MAX_INPUT_BYTES >> 20
            );
            Problem::new(code::TOO_LARGE, message)
        };
        let mut archive = tar::Archive::new(GzDecoder::new(bytes).take(MAX_INPUT_BYTES as u64));
        let mut files = BTreeMap::new();
        let mut total = 0;
        for (count, entry) in archive.entries().map_err(damaged)?.enumerate() {
            let mut entry = entry.map_err(damaged)?;
            total = entry
                .raw_file_position()
                .saturating_add(entry.size())
                .max(total);
            if count >= MAX_INPUT_FILES || total > MAX_INPUT_BYTES as u64 {
                return Err(too_large());
            }
            let kind = entry.header().entry_type();
            if kind.is_dir() || kind.is_pax_global_extensions() {
                continue;
            }
            let path = String::from_utf8_lossy(&entry.path_bytes()).replace('\\', "/");
            let parts: Vec<_> = path
                .split('/')
                .filter(|part| *part != ".")
                .skip(1)
                .collect();
            if !kind.is_file()
                || path.starts_with('/')
                || parts.iter().any(|part| matches!(*part, "" | ".."))
            {
                return Err(invalid("it holds a link, or a path that leads out of it"));
            }
            check_size(&path, entry.size())?;
            let mut content = Vec::new();
            entry.read_to_end(&mut content).map_err(damaged)?;
            files.insert(parts.join("/"), content);
        }
        // The checksum comes after the last file.
        io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(damaged)?;
        // Helm applies these rules when it packs a chart, and never to an archive.
        files.retain(|path, _| !matches!(&**path, "" | ".helmignore"));
        if !files.contains_key(CHART) {
            return Err(invalid("it has no Chart.yaml"));
        }
        Ok(Self {
            files,
            digest: Digest::of_bytes(bytes),
        })
    }
}

impl Tree for Archive {
    fn entries(&self, folder: &str) -> Result<Option<Vec<Entry>>, Problem> {
        let prefix = join(folder, "");
        let paths = self
            .files
            .range(prefix.clone()..)
            .map_while(|(path, _)| path.strip_prefix(&prefix));
        let mut names = BTreeMap::new();
        for path in paths {
            match path.split_once('/') {
                Some((name, _)) => names.insert(name, EntryKind::Folder),
                None => names.insert(path, EntryKind::File),
            };
        }
        if names.is_empty() {
            return Ok(None);
        }
        let entry = |(name, kind): (&str, _)| Entry {
            name: name.into(),
            kind,
            version: self.version(&join(folder, name)),
        };
        Ok(Some(names.into_iter().map(entry).collect()))
    }

    fn read(&self, path: &str) -> Result<Vec<u8>, Problem> {
        self.files.get(path).cloned().ok_or_else(|| missing(path))
    }

    fn version(&self, path: &str) -> Option<String> {
        Some(format!("{}/{path}", self.digest))
    }
}

#[cfg(test)]
mod tests {
    use flate2::{Compression, write::GzEncoder};

    use super::*;

    #[test]
    fn fuzzed_names_never_lead_out_of_a_chart() {
        tandem_fuzz::text(
            &["db/templates/a.yaml", "./db/charts/b\\values.yaml"],
            |name| {
                let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
                for name in ["db/Chart.yaml", name] {
                    let mut header = tar::Header::new_gnu();
                    header
                        .as_old_mut()
                        .name
                        .iter_mut()
                        .zip(name.bytes())
                        .for_each(|(slot, byte)| *slot = byte);
                    header.set_size(0);
                    header.set_cksum();
                    tar.append(&header, io::empty()).unwrap();
                }
                let Ok(chart) = Archive::unpack("db", &tar.into_inner().unwrap().finish().unwrap())
                else {
                    return false;
                };
                let mut parts = chart.files.keys().flat_map(|path| path.split('/'));
                assert!(
                    !parts.any(|part| matches!(part, "" | "." | "..")),
                    "{:?}",
                    chart.files.keys()
                );
                true
            },
        );
    }
}
