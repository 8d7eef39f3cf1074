//! Reading `metadata.managedFields`, the server's record of who set what.

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use tandem_manifest::Object;

use super::path::{Pointer, Token};

/// A place as `managedFields` spells it: `f:` and a field, `k:` and a list item's keys, or `v:` and
/// a set's value.
pub(crate) type FieldPath = Vec<String>;

/// Marks a node that is owned itself, besides having children.
const SELF: &str = ".";

/// Who wrote a field, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Writer<'a> {
    pub manager: &'a str,
    /// It was a server-side apply, as opposed to a create, update or patch.
    pub is_apply: bool,
}

impl Writer<'_> {
    /// Anyone can write under any name, but what is applied under ours is removed by our next
    /// apply.
    pub fn is_applied_by(self, manager: &str) -> bool {
        self.is_apply && self.manager == manager
    }
}

/// One manager's fields.
pub(super) struct Entry<'a> {
    pub writer: Writer<'a>,
    fields: &'a Value,
}

/// The entries that concern more than status.
pub(super) fn entries(object: &Object) -> impl Iterator<Item = Entry<'_>> {
    let entries = object.list("/metadata/managedFields").iter();
    entries
        .filter(|entry| entry["subresource"] != "status")
        .map(|entry| Entry {
            writer: Writer {
                manager: entry["manager"].as_str().unwrap_or_default(),
                is_apply: entry["operation"] == "Apply" && entry.get("subresource").is_none(),
            },
            fields: &entry["fieldsV1"],
        })
}

/// Whether the server records who writes to this object. It stops when `managedFields` is cleared,
/// until the next apply.
pub(crate) fn has_managed_fields(object: &Object) -> bool {
    !object.list("/metadata/managedFields").is_empty()
}

/// Whether a field manager whose name starts with `prefix` was the last to set a workload's
/// replicas.
pub(crate) fn replicas_are_set_by(workload: &Object, prefix: &str) -> bool {
    let ownership = ManagedFields::of(workload);
    let writers = &ownership.field("spec").field("replicas").writers;
    writers
        .iter()
        .any(|writer| writer.manager.starts_with(prefix))
}

impl Entry<'_> {
    /// The places in `object` that this manager owns and that `managedFields` does not divide
    /// further.
    pub fn leaves(&self, object: &Object) -> Vec<Pointer> {
        fn walk(node: &Value, path: &mut FieldPath, object: &Object, found: &mut Vec<Pointer>) {
            for (step, child) in steps(node) {
                path.push(step.clone());
                if steps(child).next().is_none() {
                    found.extend(locate(path, &object.0));
                }
                walk(child, path, object, found);
                path.pop();
            }
        }
        let mut found = Vec::new();
        walk(self.fields, &mut Vec::new(), object, &mut found);
        found
    }
}

fn steps(node: &Value) -> impl Iterator<Item = (&String, &Value)> {
    node.as_object()
        .into_iter()
        .flatten()
        .filter(|(step, _)| *step != SELF)
}

/// All the entries as one tree. Besides the writers, it shows how the server merges each list and
/// map.
#[derive(Debug, Default)]
pub(super) struct ManagedFields<'a> {
    /// Who owns this place itself.
    pub writers: Vec<Writer<'a>>,
    children: BTreeMap<&'a str, ManagedFields<'a>>,
}

/// The node of a place that nobody owns, such as a default.
static UNOWNED: ManagedFields<'static> = ManagedFields {
    writers: Vec::new(),
    children: BTreeMap::new(),
};

impl<'a> ManagedFields<'a> {
    pub fn of(object: &'a Object) -> Self {
        let mut ownership = Self::default();
        for entry in entries(object) {
            ownership.add(entry.fields, entry.writer);
        }
        ownership
    }

    fn add(&mut self, node: &'a Value, writer: Writer<'a>) {
        for (step, fields) in steps(node) {
            let child = self.children.entry(step).or_default();
            if fields.get(SELF).is_some() || steps(fields).next().is_none() {
                child.writers.push(writer);
            }
            child.add(fields, writer);
        }
    }

    /// Whether the server keeps the value here as one piece: a scalar, or an atomic list or map.
    pub fn is_atomic(&self) -> bool {
        self.children.is_empty() && !self.writers.is_empty()
    }

    /// Whether every writer of this place, and of all that is inside it, passes `test`.
    pub fn all_writers(&self, test: &impl Fn(Writer) -> bool) -> bool {
        self.writers.iter().copied().all(test)
            && self.children.values().all(|child| child.all_writers(test))
    }

    /// Whether anybody owns this place or something inside it.
    pub fn is_owned(&self) -> bool {
        !self.writers.is_empty() || !self.children.is_empty()
    }

    /// The node of a map's field.
    pub fn field(&self, name: &str) -> &ManagedFields<'a> {
        self.children
            .get(format!("f:{name}").as_str())
            .unwrap_or(&UNOWNED)
    }

    /// The items of the list here, if the server merges it item by item.
    pub fn list(&self) -> Option<MergedList<'_, 'a>> {
        let items = self
            .children
            .iter()
            .filter_map(|(step, ownership)| Some((*step, Identity::parse(step)?, ownership)));
        let items: Vec<_> = items.collect();
        let keys = match &items.first()?.1 {
            Identity::Keys(keys) => keys.keys().cloned().collect(),
            Identity::Value(_) => Vec::new(),
        };
        Some(MergedList { keys, items })
    }
}

/// A list whose items are identified by some of their fields, or a set of scalars.
pub(super) struct MergedList<'r, 'a> {
    /// The fields that identify an item; none in a set.
    pub keys: Vec<String>,
    items: Vec<(&'a str, Identity, &'r ManagedFields<'a>)>,
}

impl<'r, 'a> MergedList<'r, 'a> {
    /// The step that leads to a live item, and its node. The step is empty if nobody owns the item.
    pub fn ownership_of(&self, item: &Value) -> (&'a str, &'r ManagedFields<'a>) {
        let found = self
            .items
            .iter()
            .find(|(_, identity, _)| identity.matches(item));
        found.map_or(("", &UNOWNED), |(step, _, ownership)| (*step, *ownership))
    }

    /// What identifies a live item.
    pub fn identity(&self, item: &Value) -> Identity {
        if self.keys.is_empty() {
            return Identity::Value(item.clone());
        }
        Identity::Keys(
            self.keys
                .iter()
                .map(|key| (key.clone(), item[key].clone()))
                .collect(),
        )
    }
}

/// What distinguishes one item of a [`MergedList`] from the others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Identity {
    Keys(Map<String, Value>),
    Value(Value),
}

impl Identity {
    pub fn parse(step: &str) -> Option<Self> {
        match step.split_once(':')? {
            ("k", keys) => serde_json::from_str(keys).ok().map(Self::Keys),
            ("v", value) => serde_json::from_str(value).ok().map(Self::Value),
            _ => None,
        }
    }

    /// A manifest may leave out a key that is empty, and a port's protocol.
    fn matches(&self, item: &Value) -> bool {
        let keys = match self {
            Self::Value(value) => return item == value,
            Self::Keys(keys) => keys,
        };
        keys.iter().all(|(key, value)| match item.get(key) {
            Some(found) => found == value,
            None => value.is_null() || value == "" || (key == "protocol" && value == "TCP"),
        })
    }

    /// The indices of the items that have this identity. If none has, one of several keys may have
    /// a default that the manifest leaves out.
    pub fn find_in(&self, items: &[Value]) -> Vec<usize> {
        let indices = |test: &dyn Fn(&Value) -> bool| {
            Vec::from_iter((0..items.len()).filter(|index| test(&items[*index])))
        };
        let exact = indices(&|item| self.matches(item));
        match self {
            Self::Keys(keys) if exact.is_empty() && keys.len() > 1 => indices(&|item| {
                let mut given = keys
                    .iter()
                    .filter_map(|(key, value)| Some((item.get(key)?, value)))
                    .peekable();
                let protocol_agrees = keys
                    .get("protocol")
                    .is_none_or(|protocol| protocol == "TCP" || item.get("protocol").is_some());
                given.peek().is_some()
                    && given.all(|(found, value)| found == value)
                    && protocol_agrees
            }),
            _ => exact,
        }
    }

    /// The first of those.
    pub fn position(&self, items: &[Value]) -> Option<usize> {
        self.find_in(items).first().copied()
    }
}

/// Where a path leads in `root`, if anywhere.
fn locate(path: &[String], mut root: &Value) -> Option<Pointer> {
    let mut tokens = Vec::new();
    for step in path {
        let token = match step.strip_prefix("f:") {
            Some(field) => Token::Key(field.into()),
            None => Token::Index(Identity::parse(step)?.position(root.as_array()?)?),
        };
        root = token.get(root).filter(|value| !value.is_null())?;
        tokens.push(token);
    }
    Some(Pointer(tokens))
}
