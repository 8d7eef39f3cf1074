//! Writes changed objects back to their file.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use tandem_manifest::{
    Object, read,
    yaml::{self, Lines},
};

/// The file's text with only the lines of the changed fields touched, so that its comments and
/// order stay. `None` if that does not give exactly `objects`, as with a List or flow style.
pub fn in_place(bytes: &[u8], objects: &[Object]) -> Option<String> {
    let text = str::from_utf8(bytes).ok()?;
    let documents = yaml::documents("", bytes).ok()?;
    let mut editor = Editor {
        lines: text.split_inclusive('\n').collect(),
        line_end: if text.contains("\r\n") { "\r\n" } else { "\n" },
        edits: BTreeMap::new(),
    };
    for (document, object) in documents.iter().zip(objects) {
        let before = document.value["metadata"].as_object()?;
        let after = object.0["metadata"].as_object()?;
        editor.mapping(before, after, document.lines.find(&["metadata"]))?;
    }
    let edited = editor.finish();
    let read = read::file("", edited.as_bytes()).ok()?;
    read.iter()
        .map(|manifest| &manifest.object)
        .eq(objects)
        .then_some(edited)
}

pub fn as_yaml(objects: &[Object]) -> String {
    let documents: Vec<_> = objects
        .iter()
        .map(|object| yaml::to_string(&object.0))
        .collect();
    documents.join("---\n")
}

/// Config Sync reads one value from a JSON file, so several objects become a List.
pub fn as_json(objects: &[Object]) -> String {
    let items: Vec<_> = objects.iter().map(|object| &object.0).collect();
    match items[..] {
        [only] => format!("{only:#}\n"),
        _ => format!(
            "{:#}\n",
            json!({"apiVersion": "v1", "kind": "List", "items": items})
        ),
    }
}

struct Editor<'a> {
    lines: Vec<&'a str>,
    line_end: &'static str,
    /// By the line's index.
    edits: BTreeMap<usize, Edit>,
}

#[derive(Default)]
struct Edit {
    is_removed: bool,
    added_after: String,
}

impl Editor<'_> {
    /// Edits a mapping in block style, whose key is at `place`.
    fn mapping(
        &mut self,
        before: &Map<String, Value>,
        after: &Map<String, Value>,
        place: &Lines,
    ) -> Option<()> {
        for (key, old) in before {
            let field = place.find(&[key]);
            match (old, after.get(key)) {
                (_, Some(new)) if new == old => {}
                (Value::Null, None) => {}
                (Value::Object(old), Some(Value::Object(new))) if is_block(old, field) => {
                    self.mapping(old, new, field)?;
                }
                (_, new) => {
                    self.edits.entry(index(field)?).or_default().is_removed = true;
                    // A comment on the line stays, on a line of its own.
                    if let Some((_, comment)) = self.lines.get(index(field)?)?.split_once(" #") {
                        self.add(field, field, &format!("#{}", comment.trim_end()))?;
                    }
                    if let Some(new) = new {
                        self.add(field, field, &yaml::to_string(&json!({key: new})))?;
                    }
                }
            }
        }
        for (key, new) in after.iter().filter(|(key, _)| !before.contains_key(*key)) {
            // A name is one line long, and the other fields of `metadata` usually follow it.
            let (previous, sibling) = if before.contains_key("name") {
                (place.find(&["name"]), place.find(&["name"]))
            } else {
                (place, place.find(&[before.keys().next()?]))
            };
            self.add(previous, sibling, &yaml::to_string(&json!({key: new})))?;
        }
        Some(())
    }

    /// Adds text after the line of `previous`, indented as the line of `sibling` is.
    fn add(&mut self, previous: &Lines, sibling: &Lines, text: &str) -> Option<()> {
        let sibling = self.lines.get(index(sibling)?)?;
        let indent = &sibling[..sibling.len() - sibling.trim_start_matches(' ').len()];
        let edit = self.edits.entry(index(previous)?).or_default();
        for line in text.lines() {
            edit.added_after.extend([indent, line, self.line_end]);
        }
        Some(())
    }

    fn finish(self) -> String {
        let mut text = String::new();
        for (index, line) in self.lines.iter().enumerate() {
            let Some(edit) = self.edits.get(&index) else {
                text += line;
                continue;
            };
            if !edit.is_removed {
                text += line;
                if !line.ends_with('\n') {
                    text += self.line_end;
                }
            }
            text += &edit.added_after;
        }
        text
    }
}

/// Whether a mapping's fields are on the lines below its key.
fn is_block(mapping: &Map<String, Value>, place: &Lines) -> bool {
    mapping
        .keys()
        .any(|key| place.find(&[key]).line() > place.line())
}

fn index(field: &Lines) -> Option<usize> {
    (field.line() as usize).checked_sub(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Puts each object in the namespace `shop`, with the label `a: b`.
    fn edited(text: &str) -> Option<String> {
        let manifests = read::file("a.yaml", text.as_bytes()).unwrap();
        let mut objects: Vec<_> = manifests
            .into_iter()
            .map(|manifest| manifest.object)
            .collect();
        for object in &mut objects {
            object.set_namespace("shop");
            object.set_label("a", "b");
        }
        in_place(text.as_bytes(), &objects)
    }

    #[test]
    fn only_the_changed_lines_are_touched_or_else_nothing_is() {
        const HEAD: &str = "# Why\napiVersion: v1\nkind: ConfigMap\nmetadata:";
        for (metadata, expected) in [
            (
                "\n  name: x # ours",
                Some("\n  name: x # ours\n  labels:\n    a: b\n  namespace: shop\n"),
            ),
            (
                "\r\n    labels:\r\n      # kept\r\n      c: d\r\n    name: x\r\n",
                Some(
                    "\r\n    labels:\r\n      a: b\r\n      # kept\r\n      c: d\r\n    name: \
                     x\r\n    namespace: shop\r\n",
                ),
            ),
            (
                "\n  name: x\n  namespace: old # note\n  labels:\n  uid: null\n",
                Some(
                    "\n  name: x\n  # note\n  namespace: shop\n  labels:\n    a: b\n  uid: null\n",
                ),
            ),
            (
                "\n  name: x\n  labels: {c: d}\n",
                Some("\n  name: x\n  namespace: shop\n  labels:\n    a: b\n    c: d\n"),
            ),
            (" {name: x}\n", None),
            ("\n  name: x\n  labels: &l\n    c: d\ndata: *l\n", None),
        ] {
            let expected = expected.map(|metadata| format!("{HEAD}{metadata}"));
            assert_eq!(edited(&format!("{HEAD}{metadata}")), expected, "{metadata}");
        }
        let two = edited(&format!("{HEAD}\n  name: x\n---\n{HEAD}\n  name: z\n")).unwrap();
        assert_eq!(two.matches("# Why").count(), 2);
    }
}
