//! Arranges RootSyncs below those that declare them. Everything here is pure.

use std::collections::BTreeSet;

use tandem_manifest::{Object, Owner};

/// One RootSync, and the lines that connect it to its parent.
pub struct Row<'a> {
    pub object: &'a Object,
    /// What goes before its name.
    pub branch: String,
    /// What goes before each further line about it.
    pub margin: String,
    /// What an empty line above it holds.
    pub gap: String,
}

/// The other RootSync whose ownership markers a RootSync carries.
pub fn parent(sync: &Object) -> Option<String> {
    match Owner::of(sync)? {
        Owner::Root(name) if name != sync.name() => Some(name),
        _ => None,
    }
}

/// The RootSyncs that none of the others declares.
pub fn tops(syncs: &[Object]) -> impl Iterator<Item = &Object> {
    let is_listed = |name: String| syncs.iter().any(|sync| sync.name() == name);
    syncs
        .iter()
        .filter(move |sync| !parent(sync).is_some_and(is_listed))
}

/// Each RootSync once, directly followed by its descendants.
pub fn rows(syncs: &[Object]) -> Vec<Row<'_>> {
    let mut rows = Vec::new();
    let mut placed = BTreeSet::new();
    // RootSyncs that declare each other are below no top, so the first of them becomes one.
    for top in tops(syncs).chain(syncs) {
        if !placed.insert(top.name()) {
            continue;
        }
        let mut pending = vec![Row {
            object: top,
            branch: String::new(),
            margin: String::new(),
            gap: String::new(),
        }];
        while let Some(row) = pending.pop() {
            let is_child = |sync: &&Object| parent(sync).as_deref() == Some(row.object.name());
            let mut children: Vec<_> = syncs.iter().filter(is_child).collect();
            children.retain(|child| placed.insert(child.name()));
            for (from_last, object) in children.into_iter().rev().enumerate() {
                let (branch, margin) = match from_last {
                    0 => ("└─ ", "   "),
                    _ => ("├─ ", "│  "),
                };
                pending.push(Row {
                    object,
                    branch: format!("{}{branch}", row.margin),
                    margin: format!("{}{margin}", row.margin),
                    gap: format!("{}│", row.margin),
                });
            }
            rows.push(row);
        }
    }
    rows
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tandem_configsync::rootsync;

    use super::*;

    #[test]
    fn each_rootsync_is_shown_once_whatever_declares_it() {
        let syncs = [
            ("certs", "root-sync"),
            ("issuers", "certs"),
            ("loop-a", "loop-b"),
            ("loop-b", "loop-a"),
            ("orphan", "deleted"),
            ("policy", "root-sync"),
            ("root-sync", "root-sync"),
        ]
        .map(|(name, owner)| {
            let mut sync = Object(json!({
                "apiVersion": rootsync::API_VERSION,
                "kind": rootsync::KIND,
                "metadata": {"name": name, "namespace": rootsync::NAMESPACE},
            }));
            Owner::Root(owner.into()).set_ownership_markers(&mut sync, "");
            sync
        });
        let lines: Vec<_> = rows(&syncs)
            .into_iter()
            .map(|row| row.branch + row.object.name())
            .collect();
        let expected = [
            "orphan",
            "root-sync",
            "├─ certs",
            "│  └─ issuers",
            "└─ policy",
            "loop-a",
            "└─ loop-b",
        ];
        assert_eq!(lines, expected);
    }
}
