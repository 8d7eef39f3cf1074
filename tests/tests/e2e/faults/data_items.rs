//! Data that moves at random between owners and out of Git, and the invariant that none of it is
//! ever lost.
//!
//! The team's data items are claims, and Databases that own one. Root's are Namespaces with a claim
//! each. Nothing allows or approves a deletion.

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};
use tandem_manifest::{Object, Owner};
use tandem_tests::{
    git::Repo,
    sandbox::{TIMEOUT, within},
    tenant::{claim, config_map, database, provision},
};

use crate::faults::world::World;

const CLAIM: &str = "PersistentVolumeClaim";
const DATABASE: &str = "Database.operator.example.com";
/// An Application that declares data items itself.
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

struct DataItem {
    kind: &'static str,
    name: String,
    place: Place,
}

pub struct DataItems {
    /// The namespace of the team's data items.
    namespace: String,
    data_items: Vec<DataItem>,
    /// The two RootSyncs' names and repositories.
    syncs: [(String, Repo); 2],
    /// Every object that holds data, as it was at the start.
    data: Vec<Object>,
}

impl DataItem {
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
                    json!({
                        "apiVersion": "v1",
                        "kind": "Namespace",
                        "metadata": {"name": self.name},
                    }),
                    inside,
                ]
            }
        }
    }
}

impl DataItems {
    pub async fn start(world: &World) -> Result<Self> {
        let cluster = world.cluster;
        let root = &world.root;
        let team = &world.tenant;
        team.trust().await?;
        let data_item = |kind, name: &str, place| DataItem {
            kind,
            name: name.into(),
            place,
        };
        let data_items = vec![
            data_item(CLAIM, "files", Place::Plain),
            data_item(CLAIM, "uploads", Place::Set(0)),
            data_item(DATABASE, "orders", Place::Child(0)),
            data_item(DATABASE, "users", Place::Set(0)),
            data_item("Namespace", &root.fill("$NS-east"), Place::Root(0)),
            data_item("Namespace", &root.fill("$NS-west"), Place::Root(1)),
        ];
        let syncs = ["left", "right"].map(|name| (name.to_owned(), root.git.repo(name)));
        let mut all = Self {
            namespace: cluster.namespace("stores").await?,
            data_items,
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
        let git = json!({
            "repoURL": team.repo.url(),
            "revision": "main",
            "directories": [{"path": "set/*"}],
        });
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

        for data_item in &all.data_items {
            let live = all.live(world, data_item).await?;
            match data_item.kind {
                CLAIM => {}
                DATABASE => all
                    .data
                    .push(provision(cluster, &live, &format!("{}-volume", data_item.name)).await?),
                _ => all
                    .data
                    .push(cluster.get(CLAIM, &data_item.name, "data").await?),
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

    async fn live(&self, world: &World, data_item: &DataItem) -> Result<Object> {
        let namespace = if data_item.kind == "Namespace" {
            ""
        } else {
            &self.namespace
        };
        Ok(world
            .cluster
            .get(data_item.kind, namespace, &data_item.name)
            .await?)
    }

    /// Moves, renames or drops one of the team's data items and one of root's, and commits that.
    pub fn shuffle(&mut self, world: &mut World) {
        let rng: &mut Rng = &mut world.rng;
        let number = rng.u8(..2);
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
            let data_item = &mut self.data_items[rng.usize(range)];
            let elsewhere: Vec<_> = places
                .into_iter()
                .filter(|place| *place != data_item.place)
                .collect();
            let place = elsewhere[rng.usize(..elsewhere.len())];
            eprintln!(
                "  {} moves from {:?} to {place:?}",
                data_item.name, data_item.place
            );
            data_item.place = place;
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
        for data_item in &self.data_items {
            let app = data_item
                .owner(&self.syncs)
                .map(|owner| owner.name().to_owned())
                .unwrap_or_default();
            match data_item.place {
                Place::Nowhere => {}
                Place::Plain => plain.extend(data_item.manifests()),
                Place::Set(_) => drop(team.stage(&format!("set/{app}"), &data_item.manifests())),
                Place::Child(_) => {
                    let path = format!("children/{app}");
                    team.stage(&path, &data_item.manifests());
                    parent.push(self.application(world, &app, &path).0);
                }
                Place::Root(index) => roots[index].extend(data_item.manifests()),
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

    /// Fails if any data has been deleted, is being deleted, or has been recreated.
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

    /// Waits until each data item belongs to whoever declares it, each dropped one is held or
    /// retained, and no other Application is left.
    pub async fn settle(&self, world: &World) -> Result<()> {
        within(
            TIMEOUT,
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
                for data_item in &self.data_items {
                    let wanted = data_item.owner(&self.syncs);
                    let found = Owner::of(&self.live(world, data_item).await?);
                    let is_reported = reports
                        .iter()
                        .any(|report| report.ends_with(&data_item.name));
                    let is_settled = if wanted.is_some() {
                        found == wanted && !is_reported
                    } else {
                        is_reported
                    };
                    ensure!(
                        is_settled,
                        "{} is with {found:?}, not {wanted:?}; reported: {reports:?}",
                        data_item.name
                    );
                }
                let is_wanted = |app: &Object| {
                    let is_its_owner = |data_item: &DataItem| {
                        data_item.owner(&self.syncs) == Some(Owner::App(app.name().into()))
                    };
                    !app.is_terminating() && self.data_items.iter().any(is_its_owner)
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
