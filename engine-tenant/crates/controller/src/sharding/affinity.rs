//! Which seat looks after which Application.
//!
//! Workers tell each other in memory of an object that moves between them, and of what each
//! declares in a Namespace or CRD. Applications that are tied, directly or through others,
//! therefore form a circle, and a circle goes to one seat.

use std::collections::{BTreeSet, HashMap};

use tandem_manifest::{Digest, ObjectId};
use tenant_model::application::{AppKey, Application};

/// What two Applications on one cluster may have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
enum Tie {
    Project(String),
    Namespace(String),
    /// A cluster-scoped object's kind and name.
    Object(String, String),
    /// An API group, if one of them has a CRD in it.
    Group(String),
}

/// All that decides an Application's circle.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ties {
    server: String,
    ties: BTreeSet<Tie>,
    /// The groups of its objects. Each is a tie only if some Application defines it.
    uses: BTreeSet<Tie>,
}

impl Ties {
    /// Reads the spec, and the objects that the status lists.
    pub fn of(app: &Application, server: &str) -> Self {
        let mut ties = BTreeSet::from([Tie::Project(app.project().into())]);
        let destination = &app.outline().destination.namespace;
        if !destination.is_empty() {
            ties.insert(Tie::Namespace(destination.clone()));
        }
        let mut uses = BTreeSet::new();
        for ObjectId {
            group,
            kind,
            namespace,
            name,
        } in app.listed_objects()
        {
            ties.insert(match (kind.as_str(), name.split_once('.')) {
                _ if !namespace.is_empty() => Tie::Namespace(namespace),
                ("Namespace", _) => Tie::Namespace(name),
                ("CustomResourceDefinition", Some((_, group))) => Tie::Group(group.into()),
                _ => Tie::Object(kind, name),
            });
            uses.insert(Tie::Group(group));
        }
        Self {
            server: server.into(),
            ties,
            uses,
        }
    }
}

/// The Applications that fall to `own` among `seats`. When a seat comes or goes, only its own
/// circles move.
pub fn share<'a>(apps: &'a HashMap<AppKey, Ties>, seats: &[u32], own: u32) -> Vec<&'a AppKey> {
    let named = |ties: &'a Ties| ties.ties.iter().map(|tie| (ties.server.as_str(), tie));
    let names: Vec<_> = apps
        .values()
        .flat_map(named)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect();
    let place = |name| names.partition_point(|other| *other < name);
    // A circle's head is its first name, which is a project's.
    let mut heads: Vec<_> = (0..names.len()).collect();
    for ties in apps.values() {
        let used = ties
            .uses
            .iter()
            .map(|tie| (ties.server.as_str(), tie))
            .filter(|it| names.binary_search(it).is_ok());
        let joined: Vec<_> = named(ties)
            .chain(used)
            .map(|name| head(&mut heads, place(name)))
            .collect();
        let first = joined.iter().copied().min().unwrap_or_default();
        joined.into_iter().for_each(|other| heads[other] = first);
    }
    let mut verdicts = HashMap::new();
    let mut is_own = |name| {
        let circle = head(&mut heads, place(name));
        let winner = || {
            seats
                .iter()
                .max_by_key(|seat| Digest::of(&(names[circle], seat)))
        };
        *verdicts
            .entry(circle)
            .or_insert_with(|| winner() == Some(&own))
    };
    apps.iter()
        .filter(|(_, ties)| named(ties).next().is_some_and(&mut is_own))
        .map(|(key, _)| key)
        .collect()
}

fn head(heads: &mut [usize], mut place: usize) -> usize {
    while heads[place] != place {
        heads[place] = heads[heads[place]];
        place = heads[place];
    }
    place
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
    ) -> (AppKey, Ties) {
        let spec = json!({"project": project, "destination": {"namespace": namespace}});
        let app = Object(
            json!({"metadata": {"name": name}, "spec": spec, "status": {"resources": resources}}),
        );
        (AppKey::of(&app), Ties::of(&Application::new(app), server))
    }

    /// Each Application's seat. It fails unless each has exactly one.
    fn deal(apps: &HashMap<AppKey, Ties>, seats: &[u32]) -> HashMap<String, u32> {
        let hand = |&seat: &u32| {
            share(apps, seats, seat)
                .into_iter()
                .map(move |key| (key.name.clone(), seat))
        };
        let cards: Vec<_> = seats.iter().flat_map(hand).collect();
        let dealt: HashMap<_, _> = cards.iter().cloned().collect();
        assert_eq!((cards.len(), dealt.len()), (apps.len(), apps.len()));
        dealt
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
        let dealt = deal(&apps, &Vec::from_iter(0..200));
        let apart: BTreeSet<_> = dealt
            .iter()
            .filter(|(_, seat)| **seat != dealt["first"])
            .map(|it| &**it.0)
            .collect();
        assert_eq!(apart, ["other-cluster", "other-object"].into());
    }

    #[test]
    fn shares_are_even_and_only_a_lost_seats_applications_move() {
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
        let before = deal(&apps, &[0, 1, 2]);
        let after = deal(&apps, &[0, 2]);
        for seat in 0..3 {
            assert!((240..360).contains(&before.values().filter(|dealt| **dealt == seat).count()));
        }
        assert!(
            before
                .iter()
                .all(|(name, seat)| *seat == 1 || after[name] == *seat)
        );
    }
}
