//! Which shard reconciles which Application.
//!
//! Workers tell each other in memory of an object that moves between them, and of what each
//! declares in a Namespace or CRD. Applications that have something in common, directly or through
//! others, therefore form an affinity group, and a group is assigned to one shard.

use std::collections::{BTreeSet, HashMap};

use tandem_manifest::{Digest, ObjectId};
use tenant_model::application::{AppKey, Application};

/// What two Applications on one cluster may have in common.
///
/// A group's shard depends on the order and the serialised form of these, so a change to either
/// would make replicas of two releases disagree.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
enum Key {
    Project(String),
    Namespace(String),
    /// A cluster-scoped object's kind and name.
    Object(String, String),
    /// An API group, if one of them has a CRD in it.
    Group(String),
}

/// A key, with the server that it applies to.
type ServerKey<'a> = (&'a str, &'a Key);

/// All that decides an Application's affinity group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Affinity {
    server: String,
    keys: BTreeSet<Key>,
    /// The API groups of its objects. Each counts only if some Application defines it.
    used_api_groups: BTreeSet<Key>,
}

impl Affinity {
    /// Reads the spec, and the objects that the status lists.
    pub fn of(app: &Application, server: &str) -> Self {
        let mut keys = BTreeSet::from([Key::Project(app.project().into())]);
        let destination = &app.outline().destination.namespace;
        if !destination.is_empty() {
            keys.insert(Key::Namespace(destination.clone()));
        }
        let mut used_api_groups = BTreeSet::new();
        for ObjectId {
            group,
            kind,
            namespace,
            name,
        } in app.listed_objects()
        {
            keys.insert(match (kind.as_str(), name.split_once('.')) {
                _ if !namespace.is_empty() => Key::Namespace(namespace),
                ("Namespace", _) => Key::Namespace(name),
                ("CustomResourceDefinition", Some((_, group))) => Key::Group(group.into()),
                _ => Key::Object(kind, name),
            });
            used_api_groups.insert(Key::Group(group));
        }
        Self {
            server: server.into(),
            keys,
            used_api_groups,
        }
    }

    fn keys(&self) -> impl Iterator<Item = ServerKey<'_>> {
        self.keys.iter().map(|key| (self.server.as_str(), key))
    }

    fn used_api_groups(&self) -> impl Iterator<Item = ServerKey<'_>> {
        let groups = self.used_api_groups.iter();
        groups.map(|key| (self.server.as_str(), key))
    }
}

/// The Applications that are assigned to `own` among `shards`. This is rendezvous hashing, so when
/// a shard comes or goes, only its own groups move.
pub fn assigned_to<'a>(
    own: u32,
    shards: &[u32],
    apps: &'a HashMap<AppKey, Affinity>,
) -> Vec<&'a AppKey> {
    let mut groups = Groups::of(apps);
    let mut shard_of_group = HashMap::new();
    let mut assigned = Vec::new();
    for (app, affinity) in apps {
        let Some(group) = affinity.keys().next().and_then(|key| groups.find(key)) else {
            continue;
        };
        let shard = shard_of_group.entry(group).or_insert_with(|| {
            let name = groups.keys[group];
            shards.iter().max_by_key(|shard| Digest::of(&(name, shard)))
        });
        if *shard == Some(&own) {
            assigned.push(app);
        }
    }
    assigned
}

/// The affinity groups, as a disjoint-set forest over the keys. A group's root is its first key,
/// which is a project's.
struct Groups<'a> {
    /// Sorted.
    keys: Vec<ServerKey<'a>>,
    /// For each key, the index of its parent. A root is its own.
    parents: Vec<usize>,
}

impl<'a> Groups<'a> {
    fn of(apps: &'a HashMap<AppKey, Affinity>) -> Self {
        let keys: BTreeSet<_> = apps.values().flat_map(Affinity::keys).collect();
        let mut groups = Self {
            parents: (0..keys.len()).collect(),
            keys: keys.into_iter().collect(),
        };
        for affinity in apps.values() {
            let keys = affinity.keys().chain(affinity.used_api_groups());
            let roots: Vec<_> = keys.filter_map(|key| groups.find(key)).collect();
            let first = roots.iter().copied().min().unwrap_or_default();
            for root in roots {
                groups.parents[root] = first;
            }
        }
        groups
    }

    /// The index of the root of a key's group, if any Application has that key. It shortens the
    /// path on the way.
    fn find(&mut self, key: ServerKey<'a>) -> Option<usize> {
        let mut index = self.keys.binary_search(&key).ok()?;
        while self.parents[index] != index {
            self.parents[index] = self.parents[self.parents[index]];
            index = self.parents[index];
        }
        Some(index)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tandem_manifest::Object;

    use super::*;

    fn app(
        name: &str,
        server: &str,
        project: &str,
        namespace: &str,
        resources: Value,
    ) -> (AppKey, Affinity) {
        let spec = json!({"project": project, "destination": {"namespace": namespace}});
        let app = Object(
            json!({"metadata": {"name": name}, "spec": spec, "status": {"resources": resources}}),
        );
        (
            AppKey::of(&app),
            Affinity::of(&Application::new(app), server),
        )
    }

    /// Each Application's shard. It fails unless each has exactly one.
    fn assign(apps: &HashMap<AppKey, Affinity>, shards: &[u32]) -> HashMap<String, u32> {
        let mut assigned = HashMap::new();
        for &shard in shards {
            for key in assigned_to(shard, shards, apps) {
                assert_eq!(assigned.insert(key.name.clone(), shard), None);
            }
        }
        assert_eq!(assigned.len(), apps.len());
        assigned
    }

    #[test]
    fn applications_that_could_hand_an_object_over_stay_together() {
        let role = json!([{"kind": "ClusterRole", "name": "reader"}]);
        let crd = json!({"kind": "CustomResourceDefinition", "name": "widgets.example.com"});
        let apps = HashMap::from([
            app("first", "hub", "a", "one", json!([])),
            app("same-project", "hub", "a", "two", json!([])),
            app("same-namespace", "hub", "b", "two", role.clone()),
            app("same-object", "hub", "c", "", role.clone()),
            app(
                "reaches-in",
                "hub",
                "d",
                "three",
                json!([{"kind": "Secret", "namespace": "one", "name": "s"}]),
            ),
            app(
                "has-namespace",
                "hub",
                "f",
                "",
                json!([{"kind": "Namespace", "name": "one"}, crd]),
            ),
            app(
                "uses-crd",
                "hub",
                "g",
                "",
                json!([{"group": "example.com", "kind": "Widget", "name": "w"}]),
            ),
            app(
                "other-object",
                "hub",
                "e",
                "",
                json!([{"kind": "ClusterRole", "name": "writer"}]),
            ),
            app("other-cluster", "edge", "a", "one", role),
        ]);
        let assigned = assign(&apps, &Vec::from_iter(0..200));
        let apart: BTreeSet<_> = assigned
            .iter()
            .filter(|(_, shard)| **shard != assigned["first"])
            .map(|(name, _)| name.as_str())
            .collect();
        assert_eq!(apart, ["other-cluster", "other-object"].into());
    }

    #[test]
    fn shards_are_even_and_only_a_lost_shards_applications_move() {
        let team = |index: usize| format!("team-{}", index % 300);
        let apps = (0..900)
            .map(|index| {
                app(
                    &index.to_string(),
                    "hub",
                    &team(index),
                    &team(index),
                    json!([]),
                )
            })
            .collect();
        let before = assign(&apps, &[0, 1, 2]);
        let after = assign(&apps, &[0, 2]);
        for shard in 0..3 {
            assert!(
                (240..360).contains(
                    &before
                        .values()
                        .filter(|assigned| **assigned == shard)
                        .count()
                )
            );
        }
        assert!(
            before
                .iter()
                .all(|(name, shard)| *shard == 1 || after[name] == *shard)
        );
    }
}
