//! A team's engine, and its set called [`SET`].

use std::{
    ops::{Deref, DerefMut},
    time::Duration,
};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_tests::{
    sandbox::{Audit, TIMEOUT, throughout, within},
    tenant::{PROJECT, SERVER, Tenant, config_map},
};

pub const SET: &str = "fleet";
pub const KIND: &str = "ApplicationSet";
pub const CASCADE: &str = "resources-finalizer.argocd.argoproj.io";
/// Longer than a poll, for showing that something does not happen.
pub const A_WHILE: Duration = Duration::from_millis(1500);

pub struct Fleet(Tenant);

impl Deref for Fleet {
    type Target = Tenant;

    fn deref(&self) -> &Tenant {
        &self.0
    }
}

impl DerefMut for Fleet {
    fn deref_mut(&mut self) -> &mut Tenant {
        &mut self.0
    }
}

impl Fleet {
    /// An engine that polls every second.
    pub async fn start() -> Result<Self> {
        Tenant::start().await.map(Self)
    }

    pub async fn start_with(flags: &[&str]) -> Result<Self> {
        Tenant::start_with(flags).await.map(Self)
    }

    /// A `git` generator for the team's repository, of `directories` or `files`.
    pub fn git(&self, kind: &str, path: &str) -> Value {
        json!({"git": {"repoURL": self.repo.url(), "revision": "main", kind: [{"path": path}]}})
    }

    /// A set with an automated Application for each folder in `apps`, with a merge patch on its
    /// spec.
    pub fn declared(&self, patch: Value) -> Object {
        let mut spec = json!({
            "goTemplate": true,
            "goTemplateOptions": ["missingkey=error"],
            "generators": [self.git("directories", "apps/*")],
            "template": {
                "metadata": {"name": "{{.path.basename}}"},
                "spec": {
                    "project": PROJECT,
                    "source": {
                        "repoURL": self.repo.url(),
                        "targetRevision": "main",
                        "path": "{{.path.path}}",
                    },
                    "destination": {"server": SERVER, "namespace": self.namespace},
                    "syncPolicy": {"automated": {"prune": true}},
                },
            },
        });
        json_patch::merge(&mut spec, &patch);
        self.argo(KIND, SET, spec)
    }

    /// Applies [`Fleet::declared`].
    pub async fn set(&self, patch: Value) -> Result<Object> {
        Ok(self.cluster.apply_object(&self.declared(patch)).await?)
    }

    pub async fn patch_set(&self, patch: Value) -> Result<Object> {
        Ok(self.cluster.merge(KIND, &self.home, SET, patch).await?)
    }

    /// Commits a folder in `apps` for each name, with a ConfigMap of that name.
    pub fn folders(&self, names: &[&str]) -> String {
        for name in names {
            self.stage(&format!("apps/{name}"), &[config_map(name, "1")]);
        }
        self.repo.commit("Add applications")
    }

    pub async fn wait_set(&self, condition: impl Fn(&Object) -> bool) -> Result<Object> {
        self.cluster.wait(KIND, &self.home, SET, condition).await
    }

    /// Waits until one of the set's conditions is true with `text` in its message, and returns the
    /// message.
    pub async fn wait_report(&self, kind: &str, text: &str) -> Result<String> {
        let set = self
            .wait_set(|set| report(set, kind).is_some_and(|message| message.contains(text)))
            .await?;
        Ok(report(&set, kind).unwrap_or_default().into())
    }

    /// The names of the Applications in the engine's namespace, with spaces between.
    pub async fn apps(&self) -> Result<String> {
        Ok(names(&self.cluster.list("Application", &self.home).await?))
    }

    pub async fn wait_apps(&self, expected: &str) -> Result<()> {
        within(
            TIMEOUT,
            &format!("the Applications are {expected:?}"),
            async || {
                let apps = self.apps().await?;
                let sets = self.cluster.list(KIND, &self.home).await?;
                ensure!(
                    apps == expected,
                    "{apps:?}, with {:?}",
                    sets.first().map(|set| set.0["status"].to_string())
                );
                Ok(())
            },
        )
        .await
    }

    /// Waits until each of these Applications is synced to the last commit, and healthy.
    pub async fn wait_delivered(&self, apps: &str) -> Result<()> {
        for app in apps.split(' ') {
            self.wait_synced(app, &self.repo.head()).await?;
        }
        Ok(())
    }

    pub async fn stored(&self, app: &str) -> Result<Object> {
        Ok(self.cluster.get("Application", &self.home, app).await?)
    }

    /// The engine's successful writes to the team's namespace, as `verb name`.
    pub fn writes(&self, audit: &Audit) -> Vec<String> {
        let writes = audit.writes(self.access.user()).into_iter();
        let made = writes.filter(|write| {
            write.namespace == self.namespace && !write.dry_run && write.code < 300
        });
        made.map(|write| format!("{} {}", write.verb, write.name))
            .collect()
    }

    /// Fails if the engine writes to the team's namespace during [`A_WHILE`].
    pub async fn deploys_nothing(&self, audit: &Audit) {
        throughout(A_WHILE, "nothing is deployed", async || {
            ensure!(self.writes(audit).is_empty(), "{:?}", self.writes(audit));
            Ok(())
        })
        .await;
    }
}

/// The message of a condition that is true.
pub fn report<'a>(set: &'a Object, kind: &str) -> Option<&'a str> {
    set.list("/status/conditions")
        .iter()
        .find(|it| it["type"] == kind && it["status"] == "True")?["message"]
        .as_str()
}

pub fn names(objects: &[Object]) -> String {
    Vec::from_iter(objects.iter().map(Object::name)).join(" ")
}

/// A rollout's step for the Applications whose label `env` has this value.
pub fn step(env: &str) -> Value {
    json!({"matchExpressions": [{"key": "env", "operator": "In", "values": [env]}]})
}
