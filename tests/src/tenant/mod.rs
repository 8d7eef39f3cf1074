//! A confined tenant engine in a namespace of its own, with the permissions that the example
//! platform gives it, and one team: a repository, a namespace, an account to deploy as, and the
//! project [`PROJECT`].

mod manifests;

use std::fs;

use anyhow::Result;
pub use manifests::{
    annotated, claim, config_map, database, deletable, deployment, job, stateful_set,
};
use serde_json::{Value, json};
use tandem_manifest::{Object, ownership::CASCADE};

use crate::{
    git::{GitServer, Repo},
    platform::checkout,
    sandbox::{Access, Engine, Program, Sandbox},
};

/// The team's project.
pub const PROJECT: &str = "team";
/// The address of the engine's own cluster.
pub const SERVER: &str = "https://kubernetes.default.svc";
/// The account that the engine deploys the team's objects as, in the engine's namespace.
pub const ACCOUNT: &str = "tenant-team";

const RBAC: &str = "rbac.authorization.k8s.io/v1";

const DATABASES: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: databases.operator.example.com}
spec:
  group: operator.example.com
  scope: Namespaced
  names: {kind: Database, plural: databases}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
";

/// One engine and one team, on the shared cluster.
pub struct Tenant {
    /// The cluster, as its admin.
    pub cluster: &'static Sandbox,
    /// The engine's namespace.
    pub home: String,
    /// The team's namespace.
    pub namespace: String,
    /// The engine's account.
    pub access: Access,
    /// The engine.
    pub engine: Engine,
    /// The team's repository, which starts with no commit.
    pub repo: Repo,
    /// Its server.
    pub git: GitServer,
}

/// Makes a claim that `owner` owns, as an operator does.
pub async fn provision(cluster: &Sandbox, owner: &Object, name: &str) -> Result<Object> {
    let mut claim = claim(name);
    claim["metadata"] = json!({"namespace": owner.namespace(), "name": name});
    Ok(cluster
        .manager("operator")
        .create(&owned_by(owner, claim))
        .await?)
}

/// `object` with an owner reference.
pub fn owned_by(owner: &Object, mut object: Value) -> Object {
    let reference = json!({
        "apiVersion": owner.api_version(),
        "kind": owner.kind(),
        "name": owner.name(),
        "uid": owner.uid(),
    });
    object["metadata"]["ownerReferences"] = json!([reference]);
    Object(object)
}

/// Installs the tenant engine's CRDs, the example platform's ClusterRoles, and the kind of
/// [`database`].
pub async fn install(cluster: &Sandbox) -> Result<()> {
    cluster.apply(DATABASES).await?;
    cluster
        .apply(&Program::tenant().arg("crds").succeeds().await)
        .await?;
    cluster
        .apply(&fs::read_to_string(
            checkout().join("platform-repo/guard/roles.yaml"),
        )?)
        .await?;
    Ok(())
}

/// [`Sandbox::shared`], after one [`install`].
pub async fn shared_cluster() -> Result<&'static Sandbox> {
    let cluster = Sandbox::shared().await;
    let setup = async {
        install(cluster).await?;
        // The garbage collector must know Applications before one can be deleted in the foreground.
        cluster.restart_controllers()
    };
    cluster.once("tenant engine's kinds", setup).await?;
    Ok(cluster)
}

/// Gives a new namespace the engine's account and Role, and returns the namespace and that account.
pub async fn home(cluster: &Sandbox) -> Result<(String, Access)> {
    let home = cluster.namespace("engine").await?;
    let account = fs::read_to_string(checkout().join("platform-repo/engines/tenant/account.yaml"))?;
    cluster
        .apply(&account.replace(": argocd", &format!(": {home}")))
        .await?;
    let access = cluster.service_account(&home, "engine-tenant").await?;
    Ok((home, access))
}

impl Tenant {
    /// Starts an engine that polls every second.
    pub async fn start() -> Result<Self> {
        Self::start_with(&["--poll", "1s"]).await
    }

    /// Starts an engine with these flags besides `--namespace`.
    pub async fn start_with(flags: &[&str]) -> Result<Self> {
        let cluster = shared_cluster().await?;
        let (home, access) = home(cluster).await?;
        let engine = Engine::tenant(&access, &[&["--namespace", &home], flags].concat()).await?;
        let git = GitServer::start();
        let namespace = cluster.namespace("team").await?;
        let tenant = Self {
            cluster,
            home,
            namespace,
            access,
            engine,
            repo: git.repo("team"),
            git,
        };
        let rule = json!({
            "apiGroups": [""],
            "resources": ["serviceaccounts"],
            "resourceNames": [ACCOUNT],
            "verbs": ["impersonate"],
        });
        tenant
            .grant(&tenant.home, "engine-tenant", json!([rule]))
            .await?;
        tenant.open(&tenant.namespace).await?;
        tenant.project(PROJECT, json!({})).await?;
        Ok(tenant)
    }

    /// Lets the team's account deploy to a namespace, as a Tenant does.
    pub async fn open(&self, namespace: &str) -> Result<()> {
        self.bind(namespace, ACCOUNT, "ClusterRole", "tandem:tenant-deployer")
            .await
    }

    /// Lets the team declare a [`database`] anywhere that it may deploy.
    pub async fn allow_databases(&self) -> Result<()> {
        let rule = json!({
            "apiGroups": ["operator.example.com"],
            "resources": ["databases"],
            "verbs": ["*"],
        });
        self.grant("", ACCOUNT, json!([rule])).await
    }

    /// Lets the team manage everything everywhere, Applications included. Ownership markers name an
    /// Application but not its engine, so an Application that declares cluster-scoped objects needs
    /// a name that no other such Application on the cluster has.
    pub async fn trust(&self) -> Result<()> {
        self.grant(
            "",
            ACCOUNT,
            json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]),
        )
        .await?;
        let places =
            json!([{"server": "*", "namespace": "*"}, {"server": "*", "namespace": self.home}]);
        let kinds = json!([{"group": "*", "kind": "*"}]);
        self.project(
            PROJECT,
            json!({"destinations": places, "clusterResourceWhitelist": kinds}),
        )
        .await
        .map(drop)
    }

    /// Gives one of the accounts in the engine's namespace more permissions in `namespace`, or
    /// everywhere if that is empty.
    pub async fn grant(&self, namespace: &str, account: &str, rules: Value) -> Result<()> {
        let kind = if namespace.is_empty() {
            "ClusterRole"
        } else {
            "Role"
        };
        let name = crate::sandbox::unique("more");
        let role = json!({
            "apiVersion": RBAC,
            "kind": kind,
            "metadata": {"namespace": namespace, "name": name},
            "rules": rules,
        });
        self.cluster.apply_object(&Object(role)).await?;
        self.bind(namespace, account, kind, &name).await
    }

    async fn bind(&self, namespace: &str, account: &str, kind: &str, role: &str) -> Result<()> {
        let binding = json!({
            "apiVersion": RBAC,
            "kind": if namespace.is_empty() { "ClusterRoleBinding" } else { "RoleBinding" },
            "metadata": {"namespace": namespace, "name": role},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": role},
            "subjects": [{"kind": "ServiceAccount", "namespace": self.home, "name": account}],
        });
        Ok(self
            .cluster
            .apply_object(&Object(binding))
            .await
            .map(drop)?)
    }

    /// Applies a project for the team's repository, namespace and account, with a merge patch on
    /// its spec.
    pub async fn project(&self, name: &str, patch: Value) -> Result<Object> {
        let account = format!("{}:{ACCOUNT}", self.home);
        let mut spec = json!({
            "sourceRepos": [self.repo.url()],
            "destinations": [{"server": SERVER, "namespace": self.namespace}],
            "destinationServiceAccounts": [{
                "server": "*",
                "namespace": "*",
                "defaultServiceAccount": account,
            }],
        });
        json_patch::merge(&mut spec, &patch);
        Ok(self
            .cluster
            .apply_object(&self.argo("AppProject", name, spec))
            .await?)
    }

    /// An object of one of Argo CD's kinds, in the engine's namespace.
    pub fn argo(&self, kind: &str, name: &str, spec: Value) -> Object {
        let metadata = json!({"namespace": self.home, "name": name});
        Object(json!({
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": kind,
            "metadata": metadata,
            "spec": spec,
        }))
    }

    /// An Application that syncs, prunes and heals the folder `name`, with a merge patch on its
    /// spec.
    pub fn application(&self, name: &str, patch: Value) -> Object {
        let mut spec = json!({
            "project": PROJECT,
            "source": {"repoURL": self.repo.url(), "path": name},
            "destination": {"server": SERVER, "namespace": self.namespace},
            "syncPolicy": {"automated": {"prune": true, "selfHeal": true}},
        });
        json_patch::merge(&mut spec, &patch);
        self.argo("Application", name, spec)
    }

    /// The same with the finalizer that deletes its objects along with it.
    pub fn cascading(&self, name: &str, patch: Value) -> Object {
        let mut app = self.application(name, patch);
        app.metadata_mut()
            .insert("finalizers".into(), json!([CASCADE]));
        app
    }

    /// Applies [`Tenant::application`].
    pub async fn app(&self, name: &str, patch: Value) -> Result<Object> {
        Ok(self
            .cluster
            .apply_object(&self.application(name, patch))
            .await?)
    }

    /// Makes `objects` all that the folder `name` holds, and returns the commit.
    pub fn push(&self, name: &str, objects: &[Value]) -> String {
        self.stage(name, objects).commit("Change the manifests")
    }

    /// The same without the commit.
    pub fn stage(&self, name: &str, objects: &[Value]) -> &Repo {
        let documents: Vec<_> = objects
            .iter()
            .map(|object| format!("---\n{object}\n"))
            .collect();
        self.repo
            .write(&format!("{name}/all.yaml"), documents.concat())
    }

    /// Sends an Application a merge patch.
    pub async fn patch(&self, name: &str, patch: Value) -> Result<Object> {
        Ok(self
            .cluster
            .merge("Application", &self.home, name, patch)
            .await?)
    }

    /// Waits until an Application meets a condition.
    pub async fn wait(&self, name: &str, condition: impl Fn(&Object) -> bool) -> Result<Object> {
        self.cluster
            .wait("Application", &self.home, name, condition)
            .await
    }

    /// Waits until an Application has `expected` at a JSON pointer.
    pub async fn wait_for(
        &self,
        name: &str,
        pointer: &str,
        expected: impl Into<Value>,
    ) -> Result<Object> {
        self.cluster
            .wait_for("Application", &self.home, name, pointer, expected)
            .await
    }

    /// Waits until an Application is Synced at a commit and Healthy, with no operation running.
    pub async fn wait_synced(&self, name: &str, commit: &str) -> Result<Object> {
        let state = |app: &Object| {
            ["sync/status", "sync/revision", "health/status"]
                .map(|it| app.text(&format!("/status/{it}")).to_owned())
        };
        self.wait(name, |app| {
            state(app) == ["Synced", commit, "Healthy"] && app.0["operation"].is_null()
        })
        .await
    }

    /// Waits for a condition of a type whose message holds `text`.
    pub async fn wait_condition(&self, name: &str, kind: &str, text: &str) -> Result<Object> {
        let is_it = |it: &Value| {
            it["type"] == kind
                && it["message"]
                    .as_str()
                    .is_some_and(|message| message.contains(text))
        };
        self.wait(name, |app| app.list("/status/conditions").iter().any(is_it))
            .await
    }

    /// Waits until the latest operation is in a phase, with a message that holds `text`.
    pub async fn wait_operation(&self, name: &str, phase: &str, text: &str) -> Result<Object> {
        let field = |app: &Object, field: &str| {
            app.text(&format!("/status/operationState/{field}"))
                .to_owned()
        };
        self.wait(name, |app| {
            field(app, "phase") == phase && field(app, "message").contains(text)
        })
        .await
    }

    /// Requests a sync with this `operation.sync`, waits for it to end, and returns its state.
    pub async fn sync(&self, name: &str, request: Value) -> Result<Object> {
        self.wait_for(name, "/operation", Value::Null).await?;
        self.patch(
            name,
            json!({"operation": {"sync": request, "initiatedBy": {"username": "ada"}}}),
        )
        .await?;
        let mut app = self.wait_for(name, "/operation", Value::Null).await?;
        Ok(Object(app.0["status"]["operationState"].take()))
    }

    /// Sets the refresh annotation, and waits until the engine has answered it.
    pub async fn refresh(&self, name: &str) -> Result<Object> {
        self.patch(
            name,
            json!({"metadata": {"annotations": {"argocd.argoproj.io/refresh": "normal"}}}),
        )
        .await?;
        self.wait(name, |app| {
            app.annotation("argocd.argoproj.io/refresh").is_none()
        })
        .await
    }

    /// `engine-tenant COMMAND`, as the cluster's admin.
    pub fn cli(&self, command: &str) -> Program {
        Program::tenant()
            .access(&self.cluster.admin())
            .args(command.split(' '))
            .args(["--namespace", &self.home])
    }

    /// The retained objects, each as `APPLICATION KIND/NAME`, in order.
    pub async fn retained(&self) -> Result<Vec<String>> {
        let listed = Object(
            json!({"items": self.cli("app retained -o json").output().await.exits(0).json()}),
        );
        let line = |it: &Value| {
            let it = Object(it.clone());
            format!(
                "{} {}/{}",
                it.text("/application"),
                it.text("/kind"),
                it.text("/name")
            )
        };
        let mut lines: Vec<_> = listed.list("/items").iter().map(line).collect();
        lines.sort();
        Ok(lines)
    }

    /// Waits until an Application holds the deletion of just these objects, each as `KIND/NAME`.
    pub async fn wait_held(&self, name: &str, expected: &[&str]) -> Result<Object> {
        let held = |app: &Object| {
            let objects = app
                .list("/status/heldDeletions/objects")
                .iter()
                .cloned()
                .map(Object);
            Vec::from_iter(objects.map(|it| format!("{}/{}", it.text("/kind"), it.text("/name"))))
        };
        self.wait(name, |app| {
            held(app) == expected && app.0["operation"].is_null()
        })
        .await
    }

    /// An object in the team's namespace, if it exists.
    pub async fn find(&self, kind: &str, name: &str) -> Result<Option<Object>> {
        Ok(self.cluster.find(kind, &self.namespace, name).await?)
    }

    /// An object in the team's namespace.
    pub async fn get(&self, kind: &str, name: &str) -> Result<Object> {
        Ok(self.cluster.get(kind, &self.namespace, name).await?)
    }
}
