//! What the two repositories declare, and random changes to it. All of it is ConfigMaps in the
//! team's namespace.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::{Value, json};
use tandem_manifest::Owner;
use tandem_tests::tenant::{annotated, config_map, job};

/// The Applications. The first has hooks.
pub const APPS: [&str; 2] = ["web", "api"];
/// Fewer than the deletions that the root engine would hold.
const ROOT_OBJECTS: usize = 8;
const APP_OBJECTS: usize = 6;

#[derive(Clone, Debug)]
pub struct Declared {
    pub owner: Owner,
    pub value: u32,
    wave: u8,
}

#[derive(Debug, Default)]
pub struct Model {
    pub objects: BTreeMap<String, Declared>,
    /// Root's objects that an Application declares as well, until [`Model::end_conflicts`].
    pub contested: BTreeMap<String, Owner>,
    /// The names that have left Git since [`Model::begin_round`]. An engine may delete no other.
    pub removed: BTreeSet<String>,
    /// What root has owned since then.
    pub roots: BTreeSet<String>,
    /// The objects that drift has deleted or unmarked since then, which are not safe to contest.
    pub deleted_by_drift: BTreeSet<String>,
    clock: u32,
    /// The RootSync's name.
    sync: String,
}

/// The object that an owner always keeps, so that no source is ever empty.
pub fn anchor(owner: &Owner) -> String {
    format!("{}-anchor", owner.name())
}

impl Model {
    pub fn new(sync: &str, rng: &mut Rng) -> Self {
        let mut model = Self {
            sync: sync.into(),
            ..Self::default()
        };
        for owner in model.owners() {
            model.objects.insert(
                anchor(&owner),
                Declared {
                    owner: owner.clone(),
                    value: 0,
                    wave: 0,
                },
            );
            (0..3).for_each(|_| model.add(&owner, rng));
        }
        model
    }

    pub fn root(&self) -> Owner {
        Owner::Root(self.sync.clone())
    }

    pub fn owners(&self) -> Vec<Owner> {
        APPS.iter()
            .map(|app| Owner::App((*app).into()))
            .chain([self.root()])
            .collect()
    }

    pub fn begin_round(&mut self) {
        self.roots = self.names(&self.root()).collect();
        self.removed.clear();
        self.deleted_by_drift.clear();
    }

    fn names(&self, owner: &Owner) -> impl Iterator<Item = String> {
        self.objects
            .iter()
            .filter(move |(_, it)| it.owner == *owner)
            .map(|(name, _)| name.clone())
    }

    /// One of an owner's objects that may be removed from it.
    fn removable(&self, owner: &Owner, rng: &mut Rng) -> Option<String> {
        let is_removable =
            |name: &String| *name != anchor(owner) && !self.contested.contains_key(name);
        rng.choice(self.names(owner).filter(is_removable).collect::<Vec<_>>())
    }

    fn tick(&mut self) -> u32 {
        self.clock += 1;
        self.clock
    }

    fn has_room(&self, owner: &Owner) -> bool {
        self.names(owner).count()
            < if *owner == self.root() {
                ROOT_OBJECTS
            } else {
                APP_OBJECTS
            }
    }

    fn add(&mut self, owner: &Owner, rng: &mut Rng) {
        if self.has_room(owner) {
            let value = self.tick();
            self.objects.insert(
                format!("map-{value}"),
                Declared {
                    owner: owner.clone(),
                    value,
                    wave: rng.u8(..2),
                },
            );
        }
    }

    /// Gives each owner something to create, something to update and something to prune.
    pub fn change(&mut self, rng: &mut Rng) {
        for owner in self.owners() {
            // Root's deletions add up while it cannot work, and ten would be held.
            let may_remove = owner != self.root() || self.removed.len() < ROOT_OBJECTS;
            if let Some(name) = self.removable(&owner, rng).filter(|_| may_remove) {
                self.objects.remove(&name);
                self.removed.insert(name);
            }
            (0..rng.u8(1..3)).for_each(|_| self.add(&owner, rng));
            let name = rng.choice(self.names(&owner).collect::<Vec<_>>());
            let value = self.tick();
            self.objects
                .entry(name.unwrap_or_default())
                .and_modify(|declared| declared.value = value);
        }
    }

    /// Moves an object between Applications, has one declare root's object, or has root take one of
    /// theirs.
    pub fn change_ownership(&mut self, rng: &mut Rng) -> String {
        let mut apps = APPS.map(|app| Owner::App(app.into()));
        rng.shuffle(&mut apps);
        let [app, other] = apps;
        let (from, to) = [
            (app.clone(), other),
            (self.root(), self.root()),
            (app.clone(), self.root()),
        ][rng.usize(..3)]
        .clone();
        let is_settled = |name: &String| {
            !self.deleted_by_drift.contains(name)
                && (from != self.root() || self.roots.contains(name))
        };
        let Some(name) = self.removable(&from, rng).filter(is_settled) else {
            return "no object changes owner".into();
        };
        if to == self.root() {
            self.contested.insert(name.clone(), app.clone());
        }
        self.objects
            .entry(name.clone())
            .and_modify(|declared| declared.owner = to.clone());
        format!(
            "{name} moves from {from} to {to}, also declared by: {:?}",
            self.contested.get(&name)
        )
    }

    /// Makes the Applications stop declaring root's objects. Returns whether they declared any.
    pub fn end_conflicts(&mut self) -> bool {
        !std::mem::take(&mut self.contested).is_empty()
    }

    /// An owner's manifests.
    pub fn manifests(&self, owner: &Owner, namespace: &str) -> Vec<Value> {
        let contested = self.contested.iter().filter(|(_, app)| *app == owner);
        let mut manifests: Vec<_> = contested
            .map(|(name, _)| config_map(name, "trespass"))
            .collect();
        for (name, declared) in self.objects.iter().filter(|(_, it)| it.owner == *owner) {
            let mut object = config_map(name, &declared.value.to_string());
            object["metadata"]["namespace"] = json!(namespace);
            let wave = declared.wave.to_string();
            manifests.push(if *owner == self.root() {
                object
            } else {
                annotated(object, &[("sync-wave", &wave)])
            });
        }
        if owner.name() == APPS[0] {
            let hook = |name, phase| {
                annotated(
                    job(name, "work"),
                    &[
                        ("hook", phase),
                        ("hook-delete-policy", "BeforeHookCreation,HookSucceeded"),
                    ],
                )
            };
            manifests.push(hook("migrate", "PreSync"));
        }
        manifests
    }
}
