//! What layers unpack to.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use tar::EntryType;

use super::*;
use crate::{
    EntryKind,
    render::{MAX_INPUT_BYTES, MAX_INPUT_FILES, paths::join, root_layout},
};

/// An archive of `file=content`, `folder/`, `link>target` and `hard-link<target`.
fn tar(entries: &str) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for entry in entries.split_whitespace() {
        let (name, rest) = entry.split_at(entry.find(['=', '>', '<']).unwrap_or(entry.len()));
        let (kind, content, target) = match rest.split_at_checked(1) {
            Some(("=", content)) => (EntryType::Regular, content, ""),
            Some((">", target)) => (EntryType::Symlink, "", target),
            Some((_, target)) => (EntryType::Link, "", target),
            None => (EntryType::Directory, "", ""),
        };
        let mut header = tar::Header::new_gnu();
        let fields = header.as_old_mut();
        for (field, text) in [(&mut fields.name, name), (&mut fields.linkname, target)] {
            field
                .iter_mut()
                .zip(text.bytes())
                .for_each(|(slot, byte)| *slot = byte);
        }
        header.set_entry_type(kind);
        header.set_size(content.len() as u64);
        header.set_cksum();
        tar.append(&header, content.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn unpack(layers: &[Vec<u8>], title: Option<&str>) -> Result<Files, LayerError> {
    let mut unpacker = Unpacker::new(&std::env::temp_dir())?;
    for layer in layers {
        unpacker.apply(layer, title)?;
    }
    unpacker.finish("digest".into())
}

/// The files and links, as [`tar`] takes them.
fn list(files: &Files, folder: &str) -> Vec<String> {
    let mut listed = Vec::new();
    for entry in files.entries(folder).unwrap().unwrap() {
        let path = join(folder, &entry.name);
        let content = || String::from_utf8(files.read(&path).unwrap()).unwrap();
        match entry.kind {
            EntryKind::Folder => listed.extend(list(files, &path)),
            EntryKind::File => listed.push(format!("{path}={}", content())),
            EntryKind::Link => listed.push(format!("{path}>{}", content())),
        }
    }
    listed
}

fn outcome(layers: &[Vec<u8>], title: Option<&str>) -> String {
    match unpack(layers, title) {
        Ok(files) => list(&files, "").join(" "),
        Err(error) => format!("{error:?}"),
    }
}

#[test]
fn layers_apply_in_order() {
    for (layers, expected) in [
        ("./ ./a=1 /b/c=2 b/../d=3", "a=1 b/c=2 d=3"),
        ("a=1 d/b=1 | a=2 d/ d/c=2", "a=2 d/b=1 d/c=2"),
        ("a=1 a=2", "a=1"),
        ("a=1 b=1 d/c=1 | .wh.a= .wh.d= x/.wh.b=", "b=1"),
        ("a=1 | a=2 .wh.a=", "a=2"),
        ("a=1 b=1 | .wh.a= | a=3", "a=3 b=1"),
        ("a=1 d/b=1 d/e/f=1 | d/c=2 d/.wh..wh..opq=", "a=1 d/c=2"),
        ("a=1 | b=2 .wh..wh..opq=", "b=2"),
        ("d/a=1 e=1 | d=2 e/ e/b=2", "d=2 e/b=2"),
        ("a=1 b<./a c>a | a=2", "a=2 b=1 c>a"),
        ("d/ e=1 | .wh.e=", "Empty"),
        ("a=1 ../b=1", r#"Escapes("../b")"#),
        ("a=1 b<../a", r#"Escapes("../a")"#),
        ("a=1 b<c", r#"DanglingHardLink("b")"#),
        ("d>/tmp | d/a=1", r#"NotInFolder("d/a")"#),
    ] {
        let archives: Vec<_> = layers.split('|').map(tar).collect();
        assert_eq!(outcome(&archives, None), expected, "{layers}");
    }
}

#[test]
fn a_layer_is_read_whole_in_any_compression_or_refused() {
    let archive = tar("a=1 b=2");
    let (first, second) = archive.split_at(1024);
    let zstd = |bytes| compress_to_vec(bytes, CompressionLevel::Fastest);
    let skipped_frame = vec![0x50, 0x2a, 0x4d, 0x18, 1, 0, 0, 0, 7];
    let compressed = gzip(&archive);
    let prose = "text ".repeat(200);
    for (layer, title, expected) in [
        (archive.clone(), Some("all.tar"), "a=1 b=2"),
        (compressed.clone(), Some("all.tgz"), "a=1 b=2"),
        ([gzip(first), gzip(second)].concat(), None, "a=1 b=2"),
        (
            [zstd(first), skipped_frame, zstd(second)].concat(),
            None,
            "a=1 b=2",
        ),
        ("text".into(), Some("d/a.yaml"), "d/a.yaml=text"),
        (prose.clone().into(), Some("a"), &format!("a={prose}")),
        ("text".into(), Some("../a"), r#"Escapes("../a")"#),
        ("text".into(), None, "Damaged"),
        (archive[..1536].into(), Some("all.tar"), "Damaged"),
        (compressed[..compressed.len() - 4].into(), None, "Damaged"),
    ] {
        assert_eq!(outcome(&[layer], title), expected);
    }
}

#[test]
fn entries_and_decompressed_bytes_are_limited() {
    let deep = |top| format!("{top}/{}a=1 ", "d/".repeat(39));
    let implied_folders = tar(&(0..MAX_INPUT_FILES / 40).map(deep).collect::<String>());
    let zeros = gzip(&vec![0; 1 << 20]).repeat((MAX_INPUT_BYTES >> 20) + 1);
    for layer in [implied_folders, zeros] {
        assert_eq!(outcome(&[layer], None), "TooLarge");
    }
}

#[test]
fn a_link_out_of_the_image_is_not_followed() {
    for target in ["/etc/hostname", "../outside"] {
        let files = unpack(&[tar(&format!("a=1 link>{target}"))], None).unwrap();
        let problem = root_layout(Arc::new(files), "link").unwrap_err();
        assert_eq!(problem.code, code::PATH_ESCAPES);
    }
}

#[test]
fn fuzzed_layers_never_lead_out_of_an_image() {
    tandem_fuzz::text(&["./d/ d/a=1 b>d/a c<d/a | d/.wh.a= e/../f=2"], |layers| {
        let archives: Vec<_> = layers.split('|').map(tar).collect();
        let Ok(files) = unpack(&archives, None) else {
            return false;
        };
        let mut folders = vec![String::new()];
        while let Some(folder) = folders.pop() {
            for entry in files.entries(&folder).unwrap().into_iter().flatten() {
                assert!(!matches!(&*entry.name, "" | "." | "..") && !entry.name.contains('/'));
                folders.push(join(&folder, &entry.name));
            }
        }
        true
    });
}
