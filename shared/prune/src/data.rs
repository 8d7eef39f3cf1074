//! Which objects hold something that Git cannot bring back.

use std::sync::{Arc, LazyLock};

use globset::{Glob, GlobSet, GlobSetBuilder};
use tandem_manifest::{Object, ObjectId, kinds};

use crate::Node;

const BUILT_IN: &str = include_str!("data-kinds.txt");
const BUILT_IN_DATA: [(&str, &str); 5] = [
    ("", "Namespace"),
    ("", "PersistentVolume"),
    ("", "PersistentVolumeClaim"),
    ("", "Secret"),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
];
const CROSSPLANE_CATEGORIES: [&str; 3] = ["claim", "composite", "managed"];

static DEFAULT: LazyLock<DataKinds> =
    LazyLock::new(|| DataKinds::parse("").expect("the built-in list is valid"));

/// The custom kinds that count as data. Clones share the list.
#[derive(Clone, Debug)]
pub struct DataKinds {
    patterns: Arc<GlobSet>,
    /// For each pattern, whether it adds kinds to the list rather than removes them.
    adds: Arc<[bool]>,
    /// Matches every group that may have such a kind.
    groups: Arc<GlobSet>,
}

impl Default for DataKinds {
    fn default() -> Self {
        DEFAULT.clone()
    }
}

impl DataKinds {
    /// The ConfigMap, in an engine's namespace, with which the platform adds and removes kinds.
    pub const CONFIG_MAP: &str = "tandem-data-kinds";

    /// The built-in list, followed by the lines under that ConfigMap's key `kinds`.
    pub fn of(config_map: &Object) -> Result<Self, String> {
        let mut keys = config_map.0["data"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, _)| key);
        match keys.find(|key| *key != "kinds") {
            Some(key) => Err(format!(
                "the ConfigMap {} has the key {key:?}; its only key is kinds",
                Self::CONFIG_MAP
            )),
            None => Self::parse(config_map.text("/data/kinds")),
        }
    }

    fn parse(platform: &str) -> Result<Self, String> {
        let mut patterns = GlobSetBuilder::new();
        let mut groups = GlobSetBuilder::new();
        let mut adds = Vec::new();
        let lines = BUILT_IN
            .lines()
            .enumerate()
            .chain(platform.lines().enumerate());
        for (index, line) in lines {
            let line = line.split('#').next().unwrap_or_default().trim();
            if line.is_empty() {
                continue;
            }
            let invalid = || {
                let name = Self::CONFIG_MAP;
                let number = index + 1;
                format!(
                    "line {number} of the ConfigMap {name} is {line:?}; write KIND.GROUP or \
                     !KIND.GROUP"
                )
            };
            let pattern = line.strip_prefix('!').unwrap_or(line).to_lowercase();
            let has_valid_characters = pattern
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "*.-".contains(c));
            if !has_valid_characters {
                return Err(invalid());
            }
            let (kind, group) = pattern.split_once('.').ok_or_else(invalid)?;
            // A * at the end of the kind can match the start of the group too.
            let group = if kind.contains('*') {
                format!("*{group}")
            } else {
                group.into()
            };
            patterns.add(Glob::new(&pattern).map_err(|_| invalid())?);
            groups.add(Glob::new(&group).map_err(|_| invalid())?);
            adds.push(!line.starts_with('!'));
        }
        let build =
            |set: GlobSetBuilder| set.build().map(Arc::new).map_err(|error| error.to_string());
        Ok(Self {
            patterns: build(patterns)?,
            groups: build(groups)?,
            adds: adds.into(),
        })
    }

    /// Whether a group may have a listed kind.
    pub fn may_have_group(&self, group: &str) -> bool {
        !kinds::is_built_in_group(group) && self.groups.is_match(group)
    }

    /// Whether the last matching line adds or removes a kind, or `None` if no line matches. The
    /// list has no effect on Kubernetes' built-in kinds.
    fn listed_as_data(&self, group: &str, kind: &str) -> Option<bool> {
        if kinds::is_built_in_group(group) {
            return None;
        }
        let last = self
            .patterns
            .matches(format!("{kind}.{group}").to_lowercase())
            .into_iter()
            .max()?;
        Some(self.adds[last])
    }

    /// Whether to search this kind for dependants of a candidate, because their metadata can show
    /// that they are data. `categories` are those of the kind's CRD.
    pub fn is_searched(&self, group: &str, kind: &str, categories: &[String]) -> bool {
        self.listed_as_data(group, kind).unwrap_or_else(|| {
            BUILT_IN_DATA.contains(&(group, kind))
                || categories
                    .iter()
                    .any(|category| CROSSPLANE_CATEGORIES.contains(&category.as_str()))
        })
    }

    /// Why an object is data, if it is.
    pub fn reason(&self, node: &Node) -> Option<&'static str> {
        let ObjectId { group, kind, .. } = &node.id;
        match self.listed_as_data(group, kind) {
            Some(true) => Some("it is of a kind that holds data"),
            Some(false) => None,
            None => node.data,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_platform_adds_and_removes_kinds() {
        let kinds = DataKinds::parse(
            "Ledger.example.com # ours\r\n\n  !KafkaTopic.kafka.strimzi.io\n!*.apps",
        )
        .unwrap();
        for (group, kind, expected) in [
            ("sql.cnrm.cloud.google.com", "SQLInstance", Some(true)),
            ("iam.cnrm.cloud.google.com", "IAMPolicyMember", Some(false)),
            ("cluster.x-k8s.io", "Cluster", Some(true)),
            (
                "infrastructure.cluster.x-k8s.io",
                "AWSMachineTemplate",
                Some(false),
            ),
            ("pxc.percona.com", "PerconaXtraDBCluster", Some(true)),
            ("kafka.strimzi.io", "Kafka", Some(true)),
            ("kafka.strimzi.io", "KafkaTopic", Some(false)),
            ("example.com", "Ledger", Some(true)),
            ("example.com", "Widget", None),
            ("apps", "StatefulSet", None),
        ] {
            assert_eq!(
                kinds.listed_as_data(group, kind),
                expected,
                "{kind}.{group}"
            );
            assert!(
                expected != Some(true) || kinds.may_have_group(group),
                "{group}"
            );
        }
    }

    #[test]
    fn a_malformed_line_is_named() {
        for line in [
            "Ledger",
            "- Ledger.example.com",
            "example.com/Ledger",
            "a.b, c.d",
        ] {
            assert!(
                DataKinds::parse(&format!("\n{line}"))
                    .unwrap_err()
                    .starts_with("line 2 of"),
                "{line}"
            );
        }
    }
}
