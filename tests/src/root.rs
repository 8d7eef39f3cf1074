//! A root engine with a namespace, an account and a repository of its own, so that many can share a
//! cluster.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tandem_manifest::Object;

use crate::{
    git::{GitServer, Repo},
    sandbox::{Access, Engine, FaultProxy, Output, Program, Request, Sandbox, eventually, unique},
};

/// A running root engine. In every text that it is given, `$NS` stands for [`Root::ns`].
pub struct Root<'a> {
    /// The cluster.
    pub cluster: &'a Sandbox,
    /// The engine's account, a cluster-admin.
    pub access: Access,
    /// The process.
    pub engine: Engine,
    /// The engine's namespace.
    pub home: String,
    /// The RootSync's name. No other test uses it, since ownership markers name a RootSync without
    /// its namespace.
    pub name: String,
    /// A name that no other test uses, for a Namespace and for cluster-scoped objects.
    pub ns: String,
    /// The platform repository.
    pub repo: Repo,
    /// The server that it is on.
    pub git: GitServer,
}

/// Installs the root engine's CRDs, once for each cluster.
pub async fn install(cluster: &Sandbox) -> Result<()> {
    let setup = async {
        cluster
            .apply(&Program::root().arg("crds").succeeds().await)
            .await?;
        Ok(())
    };
    cluster.once("root engine's kinds", setup).await
}

impl<'a> Root<'a> {
    /// Starts an engine, and a RootSync on a repository that declares only the Namespace `$NS`, in
    /// `namespace.yaml`.
    pub async fn start(cluster: &'a Sandbox) -> Result<Self> {
        let access = cluster.cluster_admin().await?;
        Self::start_as(cluster, access).await
    }

    /// Like [`Root::start`], for an engine whose requests can be made to fail.
    pub async fn start_behind_proxy(cluster: &'a Sandbox) -> Result<(FaultProxy, Self)> {
        let proxy = FaultProxy::start(&cluster.cluster_admin().await?).await?;
        let root = Self::start_as(cluster, proxy.access().clone()).await?;
        Ok((proxy, root))
    }

    async fn start_as(cluster: &'a Sandbox, access: Access) -> Result<Self> {
        let root = Self::idle(cluster, access).await?;
        let commit = root.push(&[(
            "namespace.yaml",
            "{apiVersion: v1, kind: Namespace, metadata: {name: $NS}}",
        )]);
        root.declare(&root.name, &root.repo).await?;
        root.synced(&commit).await?;
        Ok(root)
    }

    /// Starts an engine that has no RootSync yet.
    pub async fn idle(cluster: &'a Sandbox, access: Access) -> Result<Self> {
        install(cluster).await?;
        let home = cluster.namespace("root").await?;
        let engine = Engine::root(&access, &["--namespace", &home]).await?;
        let git = GitServer::start();
        Ok(Self {
            cluster,
            access,
            engine,
            home,
            name: unique("sync"),
            ns: unique("shop"),
            repo: git.repo("platform"),
            git,
        })
    }

    /// Creates a RootSync that polls often.
    pub async fn declare(&self, name: &str, repo: &Repo) -> Result<()> {
        let sync = Object(json!({
            "apiVersion": "configsync.gke.io/v1beta1",
            "kind": "RootSync",
            "metadata": {"name": name, "namespace": self.home},
            "spec": {
                "sourceFormat": "unstructured",
                "git": {"repo": repo.url(), "branch": "main", "auth": "none", "period": "250ms"},
            },
        }));
        eventually("the RootSync is accepted", async || {
            Ok(self.cluster.apply_object(&sync).await?)
        })
        .await;
        Ok(())
    }

    /// Merges `spec` into the RootSync's, and waits until the engine has seen it.
    pub async fn configure(&self, spec: Value) -> Result<Object> {
        let changed = self
            .cluster
            .merge("RootSync", &self.home, &self.name, json!({"spec": spec}))
            .await?;
        self.wait_for(
            "/status/observedGeneration",
            changed.0["metadata"]["generation"].clone(),
        )
        .await
    }

    /// Fills in `$NS`.
    pub fn fill(&self, text: &str) -> String {
        text.replace("$NS", &self.ns)
    }

    /// Commits files; one with no text is removed.
    pub fn push(&self, files: &[(&str, &str)]) -> String {
        for (path, text) in files {
            if text.is_empty() {
                self.repo.remove(path)
            } else {
                self.repo.write(path, self.fill(text))
            };
        }
        self.repo.commit("Change the platform")
    }

    /// Commits files and waits until they are synced.
    pub async fn sync(&self, files: &[(&str, &str)]) -> Result<Object> {
        self.synced(&self.push(files)).await
    }

    /// Waits until a commit is synced, and returns the RootSync.
    pub async fn synced(&self, commit: &str) -> Result<Object> {
        self.wait_for("/status/lastSyncedCommit", commit).await
    }

    /// Waits until a field of the RootSync has a value.
    pub async fn wait_for(&self, pointer: &str, value: impl Into<Value>) -> Result<Object> {
        self.cluster
            .wait_for("RootSync", &self.home, &self.name, pointer, value)
            .await
    }

    /// Waits until the JSON of a part of the RootSync's status, such as `sync/errors`, contains
    /// `text`.
    pub async fn mentions(&self, part: &str, text: &str) -> Result<Object> {
        let pointer = format!("/status/{part}");
        let text = self.fill(text);
        let mentions = |sync: &Object| {
            sync.0
                .pointer(&pointer)
                .is_some_and(|part| part.to_string().contains(&text))
        };
        self.cluster
            .wait("RootSync", &self.home, &self.name, mentions)
            .await
    }

    /// Waits until a condition has a status, and returns its message. A condition that is absent
    /// counts as `False`.
    pub async fn condition(&self, r#type: &str, status: &str) -> Result<String> {
        let find = |sync: &Object| {
            sync.list("/status/conditions")
                .iter()
                .find(|it| it["type"] == r#type)
                .cloned()
        };
        let has = |sync: &Object| {
            find(sync).map_or(status == "False", |condition| condition["status"] == status)
        };
        let sync = self
            .cluster
            .wait("RootSync", &self.home, &self.name, has)
            .await?;
        Ok(find(&sync).unwrap_or_default()["message"]
            .as_str()
            .unwrap_or_default()
            .into())
    }

    /// Waits for an Event with this reason that mentions `text`, and returns its message.
    pub async fn event(&self, reason: &str, text: &str) -> String {
        eventually(
            &format!("there is a {reason} Event about {text}"),
            async || {
                let events = self.events(reason).await?;
                let found = events
                    .iter()
                    .find(|message| message.contains(&self.fill(text)));
                ensure!(found.is_some(), "{events:?}");
                Ok(found.cloned().unwrap_or_default())
            },
        )
        .await
    }

    /// The messages of the Events with this reason.
    pub async fn events(&self, reason: &str) -> Result<Vec<String>> {
        let events = self.cluster.list("v1/Event", &self.home).await?;
        Ok(events
            .iter()
            .filter(|it| it.text("/reason") == reason)
            .map(|it| it.text("/message").to_owned())
            .collect())
    }

    /// Runs one of the commands that operate RootSyncs.
    pub async fn command(&self, arguments: &[&str]) -> Output {
        Program::root()
            .access(&self.cluster.admin())
            .args(arguments)
            .args(["--namespace", &self.home])
            .output()
            .await
    }

    /// Those of `requests` that are not for the engine's own bookkeeping, as `verb resource/name`.
    pub fn on_objects(&self, requests: Vec<Request>) -> Vec<String> {
        let outside = requests
            .into_iter()
            .filter(|request| request.namespace != self.home);
        outside
            .map(|request| format!("{} {}/{}", request.verb, request.resource, request.name))
            .collect()
    }
}
