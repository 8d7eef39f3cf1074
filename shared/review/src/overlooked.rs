//! Files that were saved as manifests under a name that no engine reads.

use tandem_manifest::{Origin, Problem, code};
use tandem_source::{EntryKind, Tree};

const EXTENSIONS: [&str; 3] = [".yaml", ".yml", ".json"];

/// A warning for each such file in a folder. Hidden files are meant to be skipped. It blocks.
pub fn overlooked(tree: &dyn Tree, folder: &str, recurse: bool) -> Vec<Problem> {
    let Ok(Some(entries)) = tree.entries(folder) else {
        return Vec::new();
    };
    let mut problems = Vec::new();
    for entry in entries {
        if entry.name.starts_with('.') {
            continue;
        }
        let path = if folder.is_empty() {
            entry.name
        } else {
            format!("{folder}/{}", entry.name)
        };
        if entry.kind == EntryKind::Folder {
            if recurse {
                problems.extend(overlooked(tree, &path, true));
            }
        } else if is_misnamed(&path) {
            let message =
                "the file is not read; end its name with .yaml, .yml or .json, in lower case";
            problems.push(Problem::new(code::OVERLOOKED_FILE, message).at(Origin::new(path, 1)));
        }
    }
    problems
}

/// Some editors add `.txt` to whatever they save.
fn is_misnamed(path: &str) -> bool {
    let is_read = |path: &str| EXTENSIONS.iter().any(|extension| path.ends_with(extension));
    !is_read(path) && is_read(path.to_lowercase().trim_end().trim_end_matches(".txt"))
}
