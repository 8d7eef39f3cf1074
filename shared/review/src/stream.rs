//! The text that `engine-root render` writes and `--platform` reads: YAML documents, each under a
//! comment that says where it was declared, so that a finding can name the file that people edit.

use tandem_manifest::{Manifest, Object, Origin, Problem, printable, read, yaml};

/// Annotation: the ApplicationSet serves several teams, and this copy is in the view of the one
/// named.
pub const VIEW: &str = "tandem.gitops/view";
const SOURCE: &str = "# Source: ";

/// One document for each object, under a comment.
pub fn write<'a>(documents: impl Iterator<Item = (String, &'a Object)>) -> String {
    let document = |(note, object): (String, &Object)| {
        format!("{}\n{}", printable(&note), yaml::to_string(&object.0))
    };
    documents.map(document).collect::<Vec<_>>().join("---\n")
}

/// A line to put above a document.
pub fn comment(text: &str) -> String {
    format!("# {}\n", printable(text))
}

/// The comment from which [`read()`] gets an object's origin.
pub fn source(origin: &Origin) -> String {
    format!("{SOURCE}{}:{}", origin.file, origin.line)
}

/// Reads any file of manifests. One with no comment above it keeps its place in this file.
pub fn read(name: &str, bytes: &[u8]) -> Result<Vec<Manifest>, Vec<Problem>> {
    let mut manifests = read::file(name, bytes)?;
    let text = yaml::decode(name, bytes).map_err(|problem| vec![problem])?;
    let lines: Vec<_> = text.lines().collect();
    let declared_at = |origin: &Origin| {
        let comment = lines.get((origin.line as usize).checked_sub(2)?)?;
        let (file, line) = comment.trim_end().strip_prefix(SOURCE)?.rsplit_once(':')?;
        Some(Origin::new(file, line.parse().ok()?))
    };
    for manifest in &mut manifests {
        if let Some(origin) = declared_at(&manifest.origin) {
            manifest.origin = origin;
        }
    }
    Ok(manifests)
}
