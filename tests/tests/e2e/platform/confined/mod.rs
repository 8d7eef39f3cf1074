//! RepoSyncs and `roleRefs`, on the example platform: both engines run under their own accounts,
//! and the guard is installed.

mod chart;
mod reposync;
mod role_refs;

use std::fmt::Debug;

use anyhow::{Result, ensure};
use http::Method;
use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_tests::{
    git::Repo,
    platform::{Repos, start_root, start_tenant, wait_synced},
    sandbox::{ApiError, Engine, Sandbox, eventually},
};

/// A Tenant's namespace.
const NS: &str = "tenant-payments";

const TENANT: &str = "
apiVersion: tandem.gitops/v1alpha1
kind: Tenant
metadata: {name: payments}
spec:
  namespaces: [tenant-payments]
  repos: [https://git.example.com/payments.git]
  quota: {pods: 5}
  members: [{group: payments-devs, role: edit}]
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: ca, namespace: tenant-payments}}
";

struct Platform {
    root: Engine,
    tenant: Engine,
    repos: Repos,
    cluster: Sandbox,
}

/// The scenarios commit to the same repositories, so they run one after another.
#[tokio::test]
async fn reposyncs_and_role_refs_stay_within_their_permissions() -> Result<()> {
    let mut platform = Platform::start().await?;
    reposync::scenarios(&platform).await?;
    chart::it_is_installed_outlasts_a_restart_and_is_deleted(&mut platform).await?;
    role_refs::scenarios(&mut platform).await
}

impl Platform {
    async fn start() -> Result<Self> {
        let repos = Repos::publish().await?;
        repos
            .platform
            .remove("tenants/storefront.yaml")
            .write("tenants/payments.yaml", TENANT)
            .commit("Keep one tenant");
        let cluster = Sandbox::private().await;
        let bootstrap = repos.bootstrap(&cluster).args(["--cluster-name", "east"]);
        bootstrap.succeeds().await;
        Ok(Self {
            root: start_root(&cluster).await?,
            tenant: start_tenant(&cluster).await?,
            repos,
            cluster,
        })
    }

    /// Commits files to the platform repository, and waits until they are synced.
    async fn merge(&self, files: &[(&str, &str)]) -> Result<()> {
        wait_synced(&self.cluster, &push(&self.repos.platform, files)).await?;
        Ok(())
    }

    /// Whether a ServiceAccount, written `namespace:name`, has a permission.
    async fn allows(&self, account: &str, attributes: Value) -> Result<bool> {
        let user = format!("system:serviceaccount:{account}");
        let review = json!({"spec": {"user": user, "resourceAttributes": attributes}});
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        let answer = self.cluster.request(Method::POST, path, Some(&review));
        Ok(answer.await?.0["status"]["allowed"] == true)
    }

    /// Waits until no object of these kinds is left that was written for `owner`.
    async fn wait_no_grants(&self, owner: &str, kinds: &[&str]) {
        eventually(&format!("nothing is left of {owner}"), async || {
            for kind in kinds {
                for object in self.cluster.list(kind, "").await? {
                    let owners = ["tandem.gitops/granted-for", "tandem.gitops/inventory-of"]
                        .map(|key| object.annotation(key));
                    ensure!(!owners.contains(&Some(owner)), "{}", object.id());
                }
            }
            Ok(())
        })
        .await;
    }
}

/// A RootSync or RepoSync.
struct Resource<'a> {
    cluster: &'a Sandbox,
    kind: &'static str,
    namespace: &'static str,
    name: &'static str,
}

impl Resource<'_> {
    async fn wait(&self, condition: impl Fn(&Object) -> bool) -> Result<Object> {
        self.cluster
            .wait(self.kind, self.namespace, self.name, condition)
            .await
    }

    async fn synced(&self, commit: &str) -> Result<Object> {
        self.wait(|sync| sync.text("/status/lastSyncedCommit") == commit)
            .await
    }

    /// Waits until the status has each of these texts.
    async fn reports(&self, texts: &[&str]) -> Result<Object> {
        self.wait(|sync| {
            let status = sync.0["status"].to_string();
            texts.iter().all(|text| status.contains(text))
        })
        .await
    }

    /// Merges `spec` into the resource's, and waits until the engine has seen it.
    async fn configure(&self, spec: Value) -> Result<Object> {
        let patch = json!({"spec": spec});
        let changed = self
            .cluster
            .merge(self.kind, self.namespace, self.name, patch)
            .await?;
        let generation = &changed.0["metadata"]["generation"];
        self.wait(|sync| sync.0["status"]["observedGeneration"] == *generation)
            .await
    }
}

/// Commits files; one with no text is removed.
fn push(repo: &Repo, files: &[(&str, &str)]) -> String {
    for (path, text) in files {
        if text.is_empty() {
            repo.remove(path)
        } else {
            repo.write(path, text)
        };
    }
    repo.commit("Change the manifests")
}

/// An empty namespace is the default one.
fn config_map(namespace: &str, name: &str) -> String {
    format!(
        "---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, \
         namespace: '{namespace}'}}, data: {{from: git}}}}\n"
    )
}

fn git(repo: &Repo) -> Value {
    json!({"repo": repo.url(), "branch": "main", "auth": "none", "period": "1s"})
}

/// Changes a ConfigMap of [`config_map`] as the cluster's admin.
async fn change(cluster: &Sandbox, namespace: &str, name: &str) -> Result<()> {
    let patch = json!({"data": {"from": "a person"}});
    cluster.merge("ConfigMap", namespace, name, patch).await?;
    Ok(())
}

async fn wait_as_in_git(cluster: &Sandbox, namespace: &str, name: &str) -> Result<Object> {
    cluster
        .wait_for("ConfigMap", namespace, name, "/data/from", "git")
        .await
}

#[track_caller]
fn assert_refused<T: Debug>(answer: Result<T, ApiError>, cause: &str) {
    let error = answer.expect_err(cause);
    assert!(
        error.code == 403 && error.message.contains(cause),
        "{error}"
    );
}
