//! Files that were saved as manifests under a name that no engine reads.

use tandem_manifest::{Origin, Problem, code};
use tandem_source::{EntryKind, Tree};

const EXTENSIONS: [&str; 3] = [".yaml", ".yml", ".json"];

/// A warning for each such file in a folder. Hidden files are meant to be passed over. Blocks.
pub fn overlooked(tree: &dyn Tree, folder: &str, recurse: bool) -> Vec<Problem> {
    let mut problems = Vec::new();
    for entry in tree
        .entries(folder)
        .ok()
        .flatten()
        .into_iter()
        .flatten()
        .filter(|it| !it.name.starts_with('.'))
    {
        let path = if folder.is_empty() {
            entry.name
        } else {
            format!("{folder}/{}", entry.name)
        };
        if entry.kind == EntryKind::Folder {
            problems.extend(if recurse {
                overlooked(tree, &path, true)
            } else {
                Vec::new()
            });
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
