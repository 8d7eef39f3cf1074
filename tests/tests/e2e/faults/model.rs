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
    /// Root's objects that an Application declares as well, until [`Model::end_trespass`].
    pub trespassed: BTreeMap<String, Owner>,
    /// The names that have left Git since [`Model::begin_round`]. An engine may delete no other.
    pub removed: BTreeSet<String>,
    /// What root has owned since then.
    pub roots: BTreeSet<String>,
    /// The objects that drift has deleted or unmarked since then, which are not safe to contest.
    pub uprooted: BTreeSet<String>,
    clock: u32,
    /// The RootSync's name.
    sync: String,
}

/// The object that an owner always keeps, so that no source is ever empty.
pub fn anchor(owner: &Owner) -> String {
    format!("{}-anchor", owner.name())
}

impl Model {
    pub fn new(sync: &str, dice: &mut Rng) -> Self {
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
            (0..3).for_each(|_| model.add(&owner, dice));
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
        self.uprooted.clear();
    }

    fn names(&self, owner: &Owner) -> impl Iterator<Item = String> {
        self.objects
            .iter()
            .filter(move |(_, it)| it.owner == *owner)
            .map(|(name, _)| name.clone())
    }

    /// One of an owner's objects that may leave it.
    fn loose(&self, owner: &Owner, dice: &mut Rng) -> Option<String> {
        let is_loose =
            |name: &String| *name != anchor(owner) && !self.trespassed.contains_key(name);
        dice.choice(self.names(owner).filter(is_loose).collect::<Vec<_>>())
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

    fn add(&mut self, owner: &Owner, dice: &mut Rng) {
        if self.has_room(owner) {
            let value = self.tick();
            self.objects.insert(
                format!("map-{value}"),
                Declared {
                    owner: owner.clone(),
                    value,
                    wave: dice.u8(..2),
                },
            );
        }
    }

    /// Gives each owner something to create, something to update and something to prune.
    pub fn change(&mut self, dice: &mut Rng) {
        for owner in self.owners() {
            // Root's deletions add up while it cannot work, and ten would be held.
            let may_remove = owner != self.root() || self.removed.len() < ROOT_OBJECTS;
            if let Some(name) = self.loose(&owner, dice).filter(|_| may_remove) {
                self.objects.remove(&name);
                self.removed.insert(name);
            }
            (0..dice.u8(1..3)).for_each(|_| self.add(&owner, dice));
            let name = dice.choice(self.names(&owner).collect::<Vec<_>>());
            let value = self.tick();
            self.objects
                .entry(name.unwrap_or_default())
                .and_modify(|declared| declared.value = value);
        }
    }

    /// Moves an object between Applications, has one declare root's object, or has root take one of
    /// theirs.
    pub fn cross(&mut self, dice: &mut Rng) -> String {
        let mut apps = APPS.map(|app| Owner::App(app.into()));
        dice.shuffle(&mut apps);
        let [app, other] = apps;
        let (from, to) = [
            (app.clone(), other),
            (self.root(), self.root()),
            (app.clone(), self.root()),
        ][dice.usize(..3)]
        .clone();
        let is_settled = |name: &String| {
            !self.uprooted.contains(name) && (from != self.root() || self.roots.contains(name))
        };
        let Some(name) = self.loose(&from, dice).filter(is_settled) else {
            return "nothing crosses".into();
        };
        if to == self.root() {
            self.trespassed.insert(name.clone(), app.clone());
        }
        self.objects
            .entry(name.clone())
            .and_modify(|declared| declared.owner = to.clone());
        format!(
            "{name} goes from {from} to {to}, trespassed: {:?}",
            self.trespassed.get(&name)
        )
    }

    /// Tells whether there was any.
    pub fn end_trespass(&mut self) -> bool {
        !std::mem::take(&mut self.trespassed).is_empty()
    }

    /// An owner's manifests.
    pub fn manifests(&self, owner: &Owner, namespace: &str) -> Vec<Value> {
        let trespassed = self.trespassed.iter().filter(|(_, app)| *app == owner);
        let mut manifests: Vec<_> = trespassed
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
