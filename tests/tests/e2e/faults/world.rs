//! Both engines at work in one namespace, and the invariants that must hold under any disruption.
//!
//! The guard is not installed, so only the tenant engine's own checks keep it from root's objects.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};
use tandem_manifest::{Object, Owner, ownership::ENGINE_LABEL};
use tandem_tests::{
    root::Root,
    sandbox::{Audit, Engine, FaultProxy, Request, Sandbox, TIMEOUT, within},
    tenant::Tenant,
};

use crate::faults::{
    model::{self, APPS, Model},
    replica,
};

pub struct World {
    pub rng: Rng,
    pub cluster: &'static Sandbox,
    pub root: Root<'static>,
    pub tenant: Tenant,
    /// A second tenant replica, which shares the Applications with the first.
    pub partner: Option<Engine>,
    /// In front of the root engine, and in front of the tenant replicas.
    pub proxies: [FaultProxy; 2],
    pub model: Model,
    /// From the start of the round.
    audit: Audit,
}

impl World {
    pub async fn start(cluster: &'static Sandbox, seed: u64, shares: bool) -> Result<Self> {
        let root_proxy = FaultProxy::start(&cluster.cluster_admin().await?).await?;
        let root = Root::idle(cluster, root_proxy.access().clone()).await?;
        let (tenant, tenant_proxy) =
            replica::team(cluster, if shares { &["--share"] } else { &[] }).await?;
        let flags = ["--namespace", &tenant.home, "--poll", "500ms", "--share"];
        let partner = if shares {
            Some(Engine::tenant(tenant_proxy.access(), &flags).await?)
        } else {
            None
        };
        let mut rng = Rng::with_seed(seed);
        let model = Model::new(&root.name, &mut rng);
        let proxies = [root_proxy, tenant_proxy];
        let audit = cluster.audit();
        let mut world = Self {
            rng,
            cluster,
            root,
            tenant,
            partner,
            proxies,
            model,
            audit,
        };
        world.publish();
        world
            .root
            .declare(&world.root.name, &world.root.repo)
            .await?;
        let retry = json!({"limit": 5, "backoff": {"duration": "1s", "factor": 1}});
        for app in APPS {
            world
                .tenant
                .app(app, json!({"syncPolicy": {"retry": retry}}))
                .await?;
        }
        world.settle().await?;
        Ok(world)
    }

    pub fn engines(&mut self) -> impl Iterator<Item = &mut Engine> {
        [&mut self.root.engine, &mut self.tenant.engine]
            .into_iter()
            .chain(&mut self.partner)
    }

    /// Commits the model to both repositories.
    fn publish(&self) {
        let text = |objects: Vec<Value>| {
            objects
                .iter()
                .map(|object| format!("---\n{object}\n"))
                .collect::<String>()
        };
        let namespace = &self.tenant.namespace;
        self.root.push(&[(
            "all.yaml",
            &text(self.model.manifests(&self.model.root(), namespace)),
        )]);
        for app in APPS {
            self.tenant.stage(
                app,
                &self.model.manifests(&Owner::App(app.into()), namespace),
            );
        }
        self.tenant.repo.commit("Change the manifests");
    }

    /// Commits creations, updates and removals for each owner.
    pub fn commit(&mut self) {
        self.model.change(&mut self.rng);
        self.publish();
    }

    /// Commits something that concerns two owners.
    pub fn change_ownership(&mut self) {
        eprintln!("  {}", self.model.change_ownership(&mut self.rng));
        self.publish();
    }

    /// Edits, deletes, unlabels or adds to one object of each owner.
    pub async fn drift(&mut self) -> Result<()> {
        let editor = self.cluster.manager("kubectl-edit");
        let namespace = &self.tenant.namespace;
        for owner in self.model.owners() {
            let names = self
                .model
                .objects
                .iter()
                .filter(|(_, it)| it.owner == owner)
                .map(|(name, _)| name.clone());
            let mut name = self
                .rng
                .choice(names.collect::<Vec<_>>())
                .context("each owner has its anchor")?;
            // With no guard, anyone can create an object of this name while root's does not exist.
            let patch = match self.rng.u8(..if self.model.contested.contains_key(&name) {
                2
            } else {
                4
            }) {
                0 => json!({"data": {"key": "edited"}}),
                // An object that changes owner keeps added fields, so use the anchor, which never
                // changes owner.
                1 => {
                    name = model::anchor(&owner);
                    json!({"data": {"added": "by hand"}})
                }
                2 => json!({"metadata": {"labels": {ENGINE_LABEL: null}}}),
                _ => Value::Null,
            };
            eprintln!("  drift in {name}: {patch}");
            let result = if patch.is_null() {
                self.model.deleted_by_drift.insert(name.clone());
                editor.delete("ConfigMap", namespace, &name).await
            } else {
                editor
                    .merge("ConfigMap", namespace, &name, patch)
                    .await
                    .map(drop)
            };
            result.or_else(|error| {
                if error.code == 404 {
                    Ok(())
                } else {
                    Err(error)
                }
            })?;
        }
        Ok(())
    }

    /// Waits until the cluster equals Git, checks the other invariants, and begins the next round.
    pub async fn settle(&mut self) -> Result<()> {
        self.root.synced(&self.root.repo.head()).await?;
        let taken: Vec<_> = self.model.contested.keys().cloned().collect();
        let since_taken = self.cluster.audit();
        for app in self.model.contested.values() {
            self.tenant.refresh(app.name()).await?;
        }
        if self.model.end_conflicts() {
            self.publish();
        }
        self.converge().await?;

        let tenant = self.tenant.access.user();
        for write in [
            self.successful_writes(&self.audit, self.root.access.user()),
            self.successful_writes(&self.audit, tenant),
        ]
        .concat()
        {
            ensure!(
                write.verb != "delete" || self.model.removed.contains(&write.name),
                "a declared object was deleted: {write:?}"
            );
        }
        // A name that root has given up is free, but no Application here declares one.
        for write in self.successful_writes(&self.audit, tenant) {
            ensure!(
                !self.model.roots.contains(&write.name),
                "a tenant wrote root's object: {write:?}"
            );
        }
        for write in self.successful_writes(&since_taken, tenant) {
            ensure!(
                !taken.contains(&write.name),
                "a tenant wrote an object that root had taken: {write:?}"
            );
        }
        ensure!(
            self.engines().all(Engine::is_running),
            "an engine has ended"
        );
        self.audit = self.cluster.audit();
        self.model.begin_round();
        Ok(())
    }

    /// Waits for the engines to recover from one disruption, so that a restart in the next cannot
    /// do it for them.
    pub async fn recover(&mut self) -> Result<()> {
        self.root.synced(&self.root.repo.head()).await?;
        if self.model.contested.is_empty() {
            self.converge().await
        } else {
            self.settle().await
        }
    }

    /// Waits until the Applications are synced, and the model's objects are all that there is.
    pub async fn converge(&self) -> Result<()> {
        for app in APPS {
            self.tenant
                .wait_synced(app, &self.tenant.repo.head())
                .await?;
        }
        within(
            TIMEOUT,
            "the cluster holds what Git declares and no more",
            async || self.compare().await,
        )
        .await
    }

    /// A user's writes that changed the team's ConfigMaps.
    fn successful_writes(&self, audit: &Audit, user: &str) -> Vec<Request> {
        let mut writes = audit.writes(user);
        writes.retain(|it| {
            it.namespace == self.tenant.namespace
                && it.resource == "configmaps"
                && !it.dry_run
                && it.code < 300
        });
        writes
    }

    async fn compare(&self) -> Result<()> {
        let state = |it: &Object| {
            (
                Owner::of(it),
                it.label(ENGINE_LABEL).is_some() && !it.is_terminating(),
                it.0["data"].clone(),
            )
        };
        let live = self
            .cluster
            .list("ConfigMap", &self.tenant.namespace)
            .await?;
        let mut live: BTreeMap<_, _> = live
            .iter()
            .map(|object| (object.name(), state(object)))
            .collect();
        live.remove("kube-root-ca.crt");
        for (name, declared) in &self.model.objects {
            let wanted = (
                Some(declared.owner.clone()),
                true,
                json!({"key": declared.value.to_string()}),
            );
            let found = live.remove(name.as_str());
            ensure!(
                found.as_ref() == Some(&wanted),
                "{name} is {found:?}, not {wanted:?}"
            );
        }
        ensure!(live.is_empty(), "orphans: {live:?}");
        let hooks = self.cluster.list("Job", &self.tenant.namespace).await?;
        ensure!(hooks.is_empty(), "a hook is left: {hooks:?}");
        Ok(())
    }
}
