//! The example platform, brought up by the documented steps: `init`, a push and `bootstrap`.
//!
//! The simulated node runs no containers, so each engine then runs as a local process in place of
//! its Pod.

use std::{fs, path::Path};

use anyhow::{Context, Result, bail};
use serde_json::Value;
use tandem_manifest::Object;

use crate::{
    git::{GitServer, Repo},
    sandbox::{Engine, Program, Sandbox, TIMEOUT, within},
};

/// The root engine's namespace.
pub const ROOT_NAMESPACE: &str = "config-management-system";
/// The tenant engine's namespace.
pub const TENANT_NAMESPACE: &str = "argocd";

/// The top folder of the project's checkout.
pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("this crate is in a workspace")
}

/// The example repositories, on a Git server.
pub struct Repos {
    /// The server.
    pub server: GitServer,
    /// What `init` writes, with its Tenants pointed at this server.
    pub platform: Repo,
    /// The payments team's repository.
    pub payments: Repo,
    /// The storefront team's repository.
    pub storefront: Repo,
}

impl Repos {
    /// Fills and commits all three.
    pub async fn publish() -> Result<Self> {
        let server = GitServer::start();
        let platform = server.repo("platform");
        Program::root()
            .arg("init")
            .arg(platform.path())
            .args(["--image", "localhost/tandem:1"])
            .succeeds()
            .await;
        replace(&platform, "root-sync.yaml", "period: 15s", "period: 1s")?;
        let tenant = |name: &str| {
            let repo = server.repo(name);
            repo.copy(checkout().join("tenant-repos").join(name), "")
                .commit("Add the team's workloads");
            let example = format!("https://git.example.com/{name}.git");
            replace(
                &platform,
                &format!("tenants/{name}.yaml"),
                &example,
                &repo.url(),
            )
            .map(|()| repo)
        };
        let payments = tenant("payments")?;
        let storefront = tenant("storefront")?;
        platform.commit("Start the platform");
        Ok(Self {
            server,
            platform,
            payments,
            storefront,
        })
    }

    /// Publishes the bookshop's repository, and writes its Tenant and its set into the platform's,
    /// with no commit.
    pub fn add_bookshop(&self) -> Result<Repo> {
        let repo = self.server.repo("bookshop");
        let example = checkout().join("tenant-repos/bookshop");
        repo.copy(&example, "").commit("Add the team's workloads");
        self.platform.write(
            "tenants/bookshop.yaml",
            fs::read(example.join("platform.yaml"))?,
        );
        replace(
            &self.platform,
            "tenants/bookshop.yaml",
            "https://git.example.com/bookshop.git",
            &repo.url(),
        )?;
        Ok(repo)
    }

    /// The example tenants' Applications, each with its repository.
    pub fn apps(&self) -> [(&'static str, &Repo); 3] {
        [
            ("payments-api", &self.payments),
            ("payments-ledger", &self.payments),
            ("storefront-web", &self.storefront),
        ]
    }

    /// The `bootstrap` command for the platform repository, as the cluster's admin.
    pub fn bootstrap(&self, cluster: &Sandbox) -> Program {
        Program::root()
            .access(&cluster.admin())
            .args(["bootstrap", "--repo", &self.platform.url()])
    }
}

/// Replaces some text, which must be there, in one of a repository's files.
pub fn replace(repo: &Repo, path: &str, old: &str, new: &str) -> Result<()> {
    let text = fs::read_to_string(repo.path().join(path)).context(path.to_owned())?;
    if !text.contains(old) {
        bail!("{path} does not hold {old:?}");
    }
    repo.write(path, text.replace(old, new));
    Ok(())
}

/// Starts the root engine as its Deployment describes it.
pub async fn start_root(cluster: &Sandbox) -> Result<Engine> {
    Engine::start(as_deployed(cluster, ROOT_NAMESPACE, "engine-root").await?).await
}

/// Starts the tenant engine as its Deployment describes it, but quicker to notice a commit.
pub async fn start_tenant(cluster: &Sandbox) -> Result<Engine> {
    Engine::start(
        as_deployed(cluster, TENANT_NAMESPACE, "engine-tenant")
            .await?
            .arg("--poll=2s"),
    )
    .await
}

/// Starts each engine once its Deployment exists, as a kubelet would. Run it beside
/// `bootstrap --wait`.
pub async fn start_when_deployed(cluster: &Sandbox) -> Result<[Engine; 2]> {
    cluster
        .wait("Deployment", ROOT_NAMESPACE, "engine-root", |_| true)
        .await?;
    cluster
        .wait("ClusterRoleBinding", "", "tandem:engine-root", |_| true)
        .await?;
    let root = start_root(cluster).await?;
    cluster
        .wait("Deployment", TENANT_NAMESPACE, "engine-tenant", |_| true)
        .await?;
    Ok([root, start_tenant(cluster).await?])
}

/// A live Deployment's command, arguments, variables and ServiceAccount. [`Engine::start`] replaces
/// the ports and the cache folder, since those are this machine's.
pub async fn as_deployed(cluster: &Sandbox, namespace: &str, name: &str) -> Result<Program> {
    let pod = Object(
        cluster.get("Deployment", namespace, name).await?.0["spec"]["template"]["spec"].take(),
    );
    let mut program = match pod.text("/containers/0/command/0") {
        "engine-root" => Program::root(),
        "engine-tenant" => Program::tenant(),
        other => bail!("the Deployment {name} runs {other:?}, which is not an engine"),
    };
    for variable in pod.list("/containers/0/env").iter().cloned().map(Object) {
        let value = match variable.text("/valueFrom/configMapKeyRef/name") {
            "" => variable.text("/value").to_owned(),
            source => {
                let key = format!("/data/{}", variable.text("/valueFrom/configMapKeyRef/key"));
                cluster
                    .get("ConfigMap", namespace, source)
                    .await?
                    .text(&key)
                    .to_owned()
            }
        };
        program = program.env(variable.text("/name"), value);
    }
    let args = pod
        .list("/containers/0/args")
        .iter()
        .filter_map(Value::as_str);
    let args = args.filter(|arg| !arg.starts_with("--listen=") && !arg.starts_with("--cache-dir="));
    Ok(program.args(args).access(
        &cluster
            .service_account(namespace, pod.text("/serviceAccountName"))
            .await?,
    ))
}

/// Waits until an Application is synced to a commit, and healthy.
pub async fn wait_delivered(cluster: &Sandbox, app: &str, commit: &str) -> Result<Object> {
    let is_delivered = |app: &Object| {
        let state = [
            "sync/status",
            "sync/revision",
            "health/status",
            "operationState/phase",
        ];
        state.map(|field| app.text(&format!("/status/{field}")))
            == ["Synced", commit, "Healthy", "Succeeded"]
    };
    cluster
        .wait("Application", TENANT_NAMESPACE, app, is_delivered)
        .await
}

/// Waits until the platform's RootSync has synced a commit.
pub async fn wait_synced(cluster: &Sandbox, commit: &str) -> Result<Object> {
    cluster
        .wait_for(
            "RootSync",
            ROOT_NAMESPACE,
            "root-sync",
            "/status/lastSyncedCommit",
            commit,
        )
        .await
}

/// Waits until an Application's conditions or last operation give a message that holds `text`, and
/// returns the message.
pub async fn wait_refusal(cluster: &Sandbox, app: &str, text: &str) -> Result<String> {
    within(TIMEOUT, &format!("{app} reports {text:?}"), async || {
        let app = cluster.get("Application", TENANT_NAMESPACE, app).await?;
        let conditions = app
            .list("/status/conditions")
            .iter()
            .filter_map(|condition| condition["message"].as_str());
        let mut messages = [app.text("/status/operationState/message")]
            .into_iter()
            .chain(conditions);
        messages
            .find(|message| message.contains(text))
            .map(Into::into)
            .with_context(|| app.0["status"].to_string())
    })
    .await
}

/// Waits for the Event that reports the repair of an object, and returns it.
pub async fn wait_reverted(cluster: &Sandbox, name: &str) -> Result<Object> {
    within(
        TIMEOUT,
        &format!("an Event reports the repair of {name}"),
        async || {
            let is_about = |event: &Object| {
                event.text("/involvedObject/name") == name || event.text("/message").contains(name)
            };
            let mut events = cluster.list("Event", "").await?.into_iter();
            events
                .find(|event| event.text("/reason") == "DriftReverted" && is_about(event))
                .context("there is none")
        },
    )
    .await
}
