//! Data that moves at random between owners and out of Git, and the invariant that none of it is
//! ever lost.
//!
//! The team's stores are claims, and Databases that own one. Root's are Namespaces with a claim
//! each. Nothing allows or approves a deletion.

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};
use tandem_manifest::{Object, Owner};
use tandem_tests::{
    git::Repo,
    sandbox::{PATIENCE, within},
    tenant::{claim, config_map, database, provision},
};

use crate::faults::world::World;

const CLAIM: &str = "PersistentVolumeClaim";
const DATABASE: &str = "Database.operator.example.com";
/// An Application that declares stores itself.
const PLAIN: &str = "plain";
const PARENT: &str = "parent";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    /// Its manifest has been dropped.
    Nowhere,
    Plain,
    /// In an Application of its own, which a set makes. The number ends its name.
    Set(u8),
    /// The same, but a parent declares the Application.
    Child(u8),
    /// In one of two RootSyncs.
    Root(usize),
}

struct Store {
    kind: &'static str,
    name: String,
    place: Place,
}

pub struct Stores {
    /// Where the team's are.
    namespace: String,
    stores: Vec<Store>,
    /// The two RootSyncs' names and repositories.
    syncs: [(String, Repo); 2],
    /// Every object that holds data, as it was at the start.
    data: Vec<Object>,
}

impl Store {
    fn owner(&self, syncs: &[(String, Repo)]) -> Option<Owner> {
        match self.place {
            Place::Nowhere => None,
            Place::Plain => Some(Owner::App(PLAIN.into())),
            Place::Set(number) | Place::Child(number) => {
                Some(Owner::App(format!("{}-{number}", self.name)))
            }
            Place::Root(index) => Some(Owner::Root(syncs[index].0.clone())),
        }
    }

    fn manifests(&self) -> Vec<Value> {
        match self.kind {
            CLAIM => vec![claim(&self.name)],
            DATABASE => vec![database(&self.name)],
            _ => {
                let mut inside = claim("data");
                inside["metadata"]["namespace"] = json!(self.name);
                vec![
                    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name}}),
                    inside,
                ]
            }
        }
    }
}

impl Stores {
    pub async fn start(world: &World) -> Result<Self> {
        let cluster = world.cluster;
        let root = &world.root;
        let team = &world.tenant;
        team.trust().await?;
        let store = |kind, name: &str, place| Store {
            kind,
            name: name.into(),
            place,
        };
        let stores = vec![
            store(CLAIM, "files", Place::Plain),
            store(CLAIM, "uploads", Place::Set(0)),
            store(DATABASE, "orders", Place::Child(0)),
            store(DATABASE, "users", Place::Set(0)),
            store("Namespace", &root.fill("$NS-east"), Place::Root(0)),
            store("Namespace", &root.fill("$NS-west"), Place::Root(1)),
        ];
        let syncs = ["left", "right"].map(|name| (name.to_owned(), root.git.repo(name)));
        let mut all = Self {
            namespace: cluster.namespace("stores").await?,
            stores,
            syncs,
            data: Vec::new(),
        };
        all.publish(world);
        for (name, repo) in &all.syncs {
            root.declare(name, repo).await?;
        }
        for app in [PLAIN, PARENT] {
            cluster
                .apply_object(&all.application(world, app, app))
                .await?;
        }
        let git = json!({"repoURL": team.repo.url(), "revision": "main", "directories": [{"path": "set/*"}]});
        let spec = &all.application(world, "", "{{path}}").0["spec"];
        let template = json!({"metadata": {"name": "{{path.basename}}"}, "spec": spec});
        let mut set = team.argo(
            "ApplicationSet",
            "stores",
            json!({"generators": [{"git": git}], "template": template}),
        );
        set.set_annotation("tandem.gitops/approved-deletion", "always");
        cluster.apply_object(&set).await?;
        all.settle(world).await?;

        for store in &all.stores {
            let live = all.live(world, store).await?;
            match store.kind {
                CLAIM => {}
                DATABASE => all
                    .data
                    .push(provision(cluster, &live, &format!("{}-volume", store.name)).await?),
                _ => all
                    .data
                    .push(cluster.get(CLAIM, &store.name, "data").await?),
            }
            all.data.push(live);
        }
        Ok(all)
    }

    fn application(&self, world: &World, name: &str, path: &str) -> Object {
        let retry = json!({"limit": -1, "backoff": {"duration": "1s", "factor": 1}});
        let source = json!({"path": path});
        let destination = json!({"namespace": self.namespace});
        world.tenant.cascading(
            name,
            json!({"source": source, "destination": destination, "syncPolicy": {"retry": retry}}),
        )
    }

    async fn live(&self, world: &World, store: &Store) -> Result<Object> {
        let namespace = if store.kind == "Namespace" {
            ""
        } else {
            &self.namespace
        };
        Ok(world
            .cluster
            .get(store.kind, namespace, &store.name)
            .await?)
    }

    /// Moves, renames or drops one of the team's stores and one of root's, and commits that.
    pub fn shuffle(&mut self, world: &mut World) {
        let dice: &mut Rng = &mut world.dice;
        let number = dice.u8(..2);
        let teams = [
            Place::Nowhere,
            Place::Plain,
            Place::Set(number),
            Place::Child(number),
        ]
        .to_vec();
        for (range, places) in [
            (0..4, teams),
            (4..6, vec![Place::Nowhere, Place::Root(0), Place::Root(1)]),
        ] {
            let store = &mut self.stores[dice.usize(range)];
            let elsewhere: Vec<_> = places
                .into_iter()
                .filter(|place| *place != store.place)
                .collect();
            let place = elsewhere[dice.usize(..elsewhere.len())];
            eprintln!("  {} goes from {:?} to {place:?}", store.name, store.place);
            store.place = place;
        }
        self.publish(world);
    }

    fn publish(&self, world: &World) {
        let team = &world.tenant;
        let anchor = |name: &str| {
            let mut anchor = config_map(&format!("{name}-anchor"), "1");
            anchor["metadata"]["namespace"] = json!(self.namespace);
            vec![anchor]
        };
        for folder in ["set", "children"] {
            std::fs::remove_dir_all(team.repo.path().join(folder)).ok();
        }
        let mut plain = anchor(PLAIN);
        let mut parent = anchor(PARENT);
        let mut roots = self.syncs.each_ref().map(|(name, _)| anchor(name));
        for store in &self.stores {
            let app = store
                .owner(&self.syncs)
                .map(|owner| owner.name().to_owned())
                .unwrap_or_default();
            match store.place {
                Place::Nowhere => {}
                Place::Plain => plain.extend(store.manifests()),
                Place::Set(_) => drop(team.stage(&format!("set/{app}"), &store.manifests())),
                Place::Child(_) => {
                    let path = format!("children/{app}");
                    team.stage(&path, &store.manifests());
                    parent.push(self.application(world, &app, &path).0);
                }
                Place::Root(index) => roots[index].extend(store.manifests()),
            }
        }
        team.stage(PLAIN, &plain);
        team.push(PARENT, &parent);
        for ((_, repo), objects) in self.syncs.iter().zip(roots) {
            let text: String = objects
                .iter()
                .map(|object| format!("---\n{object}\n"))
                .collect();
            repo.write("all.yaml", text).commit("Move data");
        }
    }

    /// Fails if any data is gone, is going, or has been made anew.
    pub async fn check(&self, world: &World) -> Result<()> {
        for then in &self.data {
            let kind = if then.kind() == "Database" {
                DATABASE
            } else {
                then.kind()
            };
            let now = world
                .cluster
                .find(kind, then.namespace(), then.name())
                .await?;
            ensure!(
                now.is_some_and(|now| now.uid() == then.uid() && !now.is_terminating()),
                "{} is lost",
                then.id()
            );
        }
        Ok(())
    }

    /// Waits until each store belongs to whoever declares it, each dropped one is held or retained,
    /// and no other Application is left.
    pub async fn settle(&self, world: &World) -> Result<()> {
        within(
            PATIENCE,
            "all data is where Git says, or is reported",
            async || {
                self.check(world).await?;
                let apps = world
                    .cluster
                    .list("Application", &world.tenant.home)
                    .await?;
                let syncs = world.cluster.list("RootSync", &world.root.home).await?;
                let mut reports = world.tenant.retained().await?;
                for owner in apps.iter().chain(&syncs) {
                    let held = owner.list("/status/heldDeletions/objects").iter();
                    reports.extend(held.map(|it| {
                        format!(
                            "{} {}",
                            owner.name(),
                            it["name"].as_str().unwrap_or_default()
                        )
                    }));
                }
                for store in &self.stores {
                    let wanted = store.owner(&self.syncs);
                    let found = Owner::of(&self.live(world, store).await?);
                    let is_reported = reports.iter().any(|report| report.ends_with(&store.name));
                    let is_settled = if wanted.is_some() {
                        found == wanted && !is_reported
                    } else {
                        is_reported
                    };
                    ensure!(
                        is_settled,
                        "{} is with {found:?}, not {wanted:?}; reported: {reports:?}",
                        store.name
                    );
                }
                let is_wanted = |app: &Object| {
                    let is_its_owner = |store: &Store| {
                        store.owner(&self.syncs) == Some(Owner::App(app.name().into()))
                    };
                    !app.is_terminating() && self.stores.iter().any(is_its_owner)
                };
                let left = apps
                    .iter()
                    .find(|app| app.name().contains('-') && !is_wanted(app));
                ensure!(
                    left.is_none(),
                    "an Application is left: {:?}",
                    left.map(|app| app.0.to_string())
                );
                Ok(())
            },
        )
        .await
    }
}
