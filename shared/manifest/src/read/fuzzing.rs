//! Mutated files.

use crate::{read, yaml};

const FILES: [&str; 4] = [
    "%YAML 1.1\n---\n# note\napiVersion: v1\nkind: Secret\n\
     metadata: {name: a, labels: &l {app: 'it''s'}}\nstringData:\n  \
     key: \"hush\\u00e9\\n\"\n  text: |+\n    one\n\n  folded: >-\n    two\n    three\n...\n",
    "apiVersion: apps/v1\r\nkind: Deployment\r\nmetadata:\r\n  name: web\r\nspec:\r\n  \
     list:\r\n  - &c {mode: 0744, on: yes, n: 1_000, f: -1.5e3}\r\n  \
     - <<: [*c]\r\n    ? key\r\n    : !!binary aGk=\r\n    t: !!str 2001-12-14\r\n",
    concat!(
        r#"{"apiVersion": "v1", "kind": "List", "items": "#,
        r#"[{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "😀"}}]}"#,
    ),
    "\u{feff}---\n---\n{apiVersion: v1, kind: Namespace, metadata: {name: a, annotations: {a: \
     ~}}}\n--- # end\n",
];

#[test]
fn fuzzed_yaml_is_refused_with_a_line_or_survives_being_written_and_read_again() {
    tandem_fuzz::bytes(&FILES.map(str::as_bytes), |bytes| {
        match yaml::documents("f.yaml", bytes) {
            Ok(documents) => {
                for document in documents {
                    let written = yaml::to_string(&document.value);
                    assert_eq!(
                        yaml::parse("f.yaml", written.as_bytes()),
                        Ok(document.value),
                        "{written:?}"
                    );
                }
                true
            }
            Err(problems) => {
                assert!(problems.iter().all(|problem| {
                    problem
                        .origin
                        .as_ref()
                        .is_some_and(|origin| origin.line > 0)
                }));
                assert!(
                    problems
                        .iter()
                        .all(|problem| !problem.message.contains("hush")),
                    "{problems:?}"
                );
                false
            }
        }
    });
}

#[test]
fn fuzzed_manifests_are_refused_or_have_an_identity() {
    tandem_fuzz::text(&FILES, |text| {
        let Ok(manifests) = read::file("f.yaml", text.as_bytes()) else {
            return false;
        };
        for manifest in manifests {
            let id = manifest.object.id();
            assert!(!id.kind.is_empty() && !id.name.is_empty(), "{id}");
        }
        true
    });
}
