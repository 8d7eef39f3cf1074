//! Each way to log in, from a RootSync's fields and Secrets through the running engine.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_tests::{
    git::{GitServer, GpgKey, MetadataServer, Proxy, Repo, SshKey, SshServer},
    sandbox::{Engine, Mock, Program, Sandbox, eventually, unique},
};

/// A root engine in a namespace of its own, with a mock metadata server.
struct Root {
    cluster: &'static Sandbox,
    namespace: String,
    /// The RootSync's name. Ownership markers hold only the name, so a RootSync with a shared name
    /// would find other tests' objects.
    name: String,
    metadata: MetadataServer,
    engine: Engine,
}

impl Root {
    async fn start() -> Result<Self> {
        let cluster = Sandbox::shared().await;
        tandem_tests::root::install(cluster).await?;
        let namespace = cluster.namespace("git").await?;
        let metadata = MetadataServer::start(3600);
        let program = Program::root()
            .access(&cluster.admin())
            .env("GCE_METADATA_HOST", metadata.host());
        let engine = Engine::start(program.args(["run", "--namespace", &namespace])).await?;
        Ok(Self {
            cluster,
            namespace,
            name: unique("sync"),
            metadata,
            engine,
        })
    }

    async fn apply(&self, mut object: Value, name: &str) -> Result<()> {
        object["metadata"] = json!({"name": name, "namespace": self.namespace});
        self.cluster.apply_object(&Object(object)).await?;
        Ok(())
    }

    async fn secret(&self, name: &str, data: Value) -> Result<()> {
        self.apply(
            json!({"apiVersion": "v1", "kind": "Secret", "stringData": data}),
            name,
        )
        .await
    }

    async fn follow(&self, git: &Value) -> Result<()> {
        let mut spec = json!({"sourceFormat": "unstructured", "git": git});
        spec["git"]["period"] = "300ms".into();
        self.apply(
            json!({"apiVersion": "configsync.gke.io/v1beta1", "kind": "RootSync", "spec": spec}),
            &self.name,
        )
        .await
    }

    fn declare<'a>(&self, repo: &'a Repo, value: &str) -> &'a Repo {
        let metadata = json!({"name": "settings", "namespace": self.namespace});
        let object = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": metadata,
            "data": {"value": value},
        });
        repo.write("settings.json", object.to_string())
    }

    async fn value(&self) -> Result<Option<String>> {
        let settings = self
            .cluster
            .find("ConfigMap", &self.namespace, "settings")
            .await?;
        Ok(settings.map(|settings| settings.text("/data/value").into()))
    }

    async fn synced(&self, commit: &str, value: &str) -> Result<()> {
        self.cluster
            .wait_for(
                "RootSync",
                &self.namespace,
                &self.name,
                "/status/lastSyncedCommit",
                commit,
            )
            .await?;
        assert_eq!(self.value().await?.as_deref(), Some(value));
        Ok(())
    }

    /// Waits for a status that holds `words`, and returns it as text.
    async fn reports(&self, words: &str) -> Result<String> {
        let status = |sync: &Object| sync.0["status"].to_string();
        Ok(status(
            &self
                .cluster
                .wait("RootSync", &self.namespace, &self.name, |sync| {
                    status(sync).contains(words)
                })
                .await?,
        ))
    }
}

#[tokio::test]
async fn a_token_and_a_custom_ca_work_once_their_secrets_are_right_and_are_never_shown()
-> Result<()> {
    let root = Root::start().await?;
    let server = GitServer::start_https();
    let repo = server.repo("platform");
    let first = root
        .declare(repo.require_token("first-s3cret"), "one")
        .commit("First");
    let mut git = json!({
        "repo": repo.url(),
        "branch": "main",
        "auth": "token",
        "secretRef": {"name": "login"},
    });
    root.follow(&git).await?;
    root.reports("Secret login, which does not exist").await?;
    root.secret(
        "login",
        json!({"username": "me", "token": "first-s3cret\n"}),
    )
    .await?;
    root.reports("certificate is not trusted").await?;
    root.secret("ca", json!({"cert": server.ca()})).await?;
    git["caCertSecretRef"] = json!({"name": "ca"});
    root.follow(&git).await?;
    root.synced(&first, "one").await?;

    let second = root
        .declare(repo.require_token("second-s3cret"), "two")
        .commit("Second");
    let status = root.reports("401 Unauthorized").await?;
    assert_eq!(root.value().await?.as_deref(), Some("one"));
    root.secret("login", json!({"username": "me", "token": "second-s3cret"}))
        .await?;
    root.synced(&second, "two").await?;
    assert!(!status.contains("s3cret") && !root.engine.log().contains("s3cret"));
    Ok(())
}

#[tokio::test]
async fn ssh_syncs_only_from_a_known_host() -> Result<()> {
    let root = Root::start().await?;
    let repo = GitServer::start().repo("platform");
    let key = SshKey::generate();
    let server = SshServer::start(&[&key]);
    let commit = root.declare(&repo, "one").commit("First");
    root.secret("key", json!({"ssh": key.private()})).await?;
    root.follow(&json!({"repo": server.url(&repo), "auth": "ssh", "secretRef": {"name": "key"}}))
        .await?;
    root.reports("known_hosts of the Secret key is missing")
        .await?;
    assert_eq!(root.value().await?, None);
    root.secret(
        "key",
        json!({"ssh": key.private(), "known_hosts": server.hashed_known_hosts()}),
    )
    .await?;
    root.synced(&commit, "one").await
}

#[tokio::test]
async fn a_proxy_carries_the_fetch() -> Result<()> {
    let root = Root::start().await?;
    let repo = GitServer::start_https().repo("platform");
    let proxy = Proxy::start();
    let commit = root.declare(&repo, "one").commit("First");
    root.follow(
        &json!({"repo": repo.url(), "auth": "none", "proxy": proxy.url(), "noSSLVerify": true}),
    )
    .await?;
    root.synced(&commit, "one").await?;
    assert!(proxy.requests()[0].starts_with("CONNECT 127.0.0.1:"));
    Ok(())
}

#[tokio::test]
async fn gcenode_offers_a_token_to_another_host_only_when_told_to() -> Result<()> {
    let root = Root::start().await?;
    let repo = GitServer::start().repo("platform");
    let commit = root
        .declare(repo.require_token("google-token-1"), "one")
        .commit("First");
    let mut git = json!({"repo": repo.url(), "branch": "main", "auth": "gcenode"});
    root.follow(&git).await?;
    root.reports("set spec.git.sendGoogleTokenToAnyHost")
        .await?;
    assert_eq!((root.metadata.0.received().len(), repo.polls()), (0, 0));
    git["sendGoogleTokenToAnyHost"] = true.into();
    root.follow(&git).await?;
    root.synced(&commit, "one").await?;
    assert!(!root.engine.log().contains("google-token"));
    Ok(())
}

#[tokio::test]
async fn an_unsigned_commit_changes_nothing_when_signatures_are_required() -> Result<()> {
    let root = Root::start().await?;
    let repo = GitServer::start().repo("platform");
    let ssh = SshKey::generate();
    let gpg = GpgKey::generate();
    let first = ssh.commit(root.declare(&repo, "one"), "First");
    root.follow(&json!({"repo": repo.url(), "auth": "none", "signingKey": [ssh.public()]}))
        .await?;
    root.reports("signingKey").await?;
    root.follow(
        &json!({"repo": repo.url(), "auth": "none", "signingKeys": [ssh.public(), gpg.public()]}),
    )
    .await?;
    root.synced(&first, "one").await?;
    let unsigned = root.declare(&repo, "two").commit("Second");
    root.reports(&format!("{unsigned} is not signed")).await?;
    assert_eq!(root.value().await?.as_deref(), Some("one"));
    root.synced(&gpg.commit(root.declare(&repo, "three"), "Third"), "three")
        .await
}

#[tokio::test]
async fn with_no_branch_named_master_wins_over_the_default_branch() -> Result<()> {
    let root = Root::start().await?;
    let repo = GitServer::start().repo("platform");
    let master = root
        .declare(repo.branch("master"), "master")
        .commit("First");
    let trunk = root.declare(repo.branch("trunk"), "trunk").commit("Second");
    root.follow(&json!({"repo": repo.url(), "auth": "none"}))
        .await?;
    root.synced(&master, "master").await?;
    repo.git(&["branch", "-D", "master"]);
    root.synced(&trunk, "trunk").await
}

#[tokio::test]
async fn a_submodule_that_is_out_of_reach_deletes_nothing_and_is_tried_again() -> Result<()> {
    let root = Root::start().await?;
    let server = GitServer::start();
    let repo = server.repo("platform");
    let base = server.repo("base");
    let first = repo
        .submodule(
            "base",
            "../base.git",
            &root.declare(&base, "one").commit("One"),
        )
        .commit("First");
    root.follow(&json!({"repo": repo.url(), "branch": "main", "auth": "none"}))
        .await?;
    root.synced(&first, "one").await?;
    // The parent is pushed before the commit that it names, as often happens.
    base.git(&["checkout", "--detach"]);
    let two = root.declare(&base, "two").commit("Two");
    base.checkout("main");
    let second = repo.submodule("base", "../base.git", &two).commit("Second");
    root.reports("submodule base").await?;
    assert_eq!(root.value().await?.as_deref(), Some("one"));
    base.git(&["merge", &two]);
    root.synced(&second, "two").await
}

#[tokio::test]
async fn no_output_shows_a_planted_credential() -> Result<()> {
    /// It matches no credential pattern, so it can be recognised only because it is in the engine's
    /// Secret.
    const TOKEN: &str = "marker7Lm2Zx9Vb4Nc8Kd1Rt6";
    let root = Root::start().await?;
    let repo = GitServer::start().repo("platform");
    let receiver = Mock::start();
    let labels = json!({
        "url": "https://ci:marker-label@example.com?token=marker-query",
        "other": format!("{TOKEN}!"),
    });
    let metadata = json!({"name": "refused", "namespace": root.namespace, "labels": labels});
    let refused = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
    repo.require_token(TOKEN)
        .write("a.yaml", refused.to_string())
        .commit("First");
    root.secret("login", json!({"username": "me", "token": TOKEN}))
        .await?;
    let url = repo.url().replace("://", "://ci:marker-git@");
    let git = json!({
        "repo": url,
        "branch": "main",
        "auth": "token",
        "secretRef": {"name": "login"},
        "period": "300ms",
    });
    let spec = json!({
        "sourceFormat": "unstructured",
        "git": git,
        "notify": [{"url": receiver.url("/hook")}],
    });
    root.apply(
        json!({"apiVersion": "configsync.gke.io/v1beta1", "kind": "RootSync", "spec": spec}),
        &root.name,
    )
    .await?;
    let causes = [
        "https://********@example.com?token=********",
        "stringData has the key password:********",
    ];
    let mut statuses = root.reports(causes[0]).await?;
    receiver.wait(1).await?;
    let status = |format: &[&str]| {
        Program::root()
            .access(&root.cluster.admin())
            .args(["status", "--namespace", &root.namespace])
            .args(format)
    };
    let mut printed = status(&["-o", "yaml"]).output().await.stdout;

    let malformed =
        "apiVersion: v1\nkind: Secret\nmetadata: {name: slip}\nstringData: {password:marker-key}\n";
    repo.write("a.yaml", malformed).commit("Second");
    statuses += &root.reports(causes[1]).await?;
    printed += &status(&[]).output().await.stdout;
    assert!(
        causes.iter().all(|cause| printed.contains(cause)),
        "{printed}"
    );
    // A stall is announced once, with its first cause.
    eventually("every output names the cause", async || {
        let events = json!(root.cluster.list("Event", &root.namespace).await?).to_string();
        let sent: String = receiver
            .received()
            .into_iter()
            .map(|request| request.body)
            .collect();
        for output in [&statuses, &printed, &events, &sent, &root.engine.log()] {
            assert!(!output.contains("marker"), "{output}");
            ensure!(output.contains(causes[0]), "{output}");
        }
        Ok(())
    })
    .await;
    Ok(())
}
