//! `bootstrap` and `uninstall`.

use std::fs;

use anyhow::Result;
use serde_json::json;
use tandem_manifest::{Object, Owner};
use tandem_tests::{
    git::{GitServer, Repo, SshKey, SshServer},
    platform::{
        ROOT_NAMESPACE, Repos, replace, start_root, start_tenant, wait_refusal, wait_synced,
    },
    sandbox::{Mock, Program, Sandbox, scratch},
};

const TOKEN: &str = "hunter2-token";
const ROOT_ACCOUNT: &str = "system:serviceaccount:config-management-system:engine-root";

async fn root_sync(cluster: &Sandbox) -> Result<Object> {
    Ok(cluster.get("RootSync", ROOT_NAMESPACE, "root-sync").await?)
}

#[tokio::test]
async fn a_mistake_leaves_the_cluster_untouched_and_a_weak_guard_is_reported() -> Result<()> {
    let repos = Repos::publish().await?;
    let cluster = Sandbox::bare().await;
    let audit = cluster.audit();
    let bootstrap = repos.bootstrap(&cluster);
    for (flags, code, cause) in [
        (["--branch", "nope"], 2, "nope"),
        (["--dir", "nowhere"], 1, "nowhere"),
        (["--token-file", TOKEN], 2, "cannot read --token-file"),
        (["--token-file", "/dev/null"], 2, "--token-file is empty"),
        (["--auth", "gcpserviceaccount"], 2, "--gcp-service-account"),
    ] {
        let output = bootstrap.clone().args(flags).output().await.exits(code);
        assert!(
            output.stderr.contains(cause) && !output.stderr.contains(TOKEN),
            "{output}"
        );
    }
    let url = repos
        .platform
        .url()
        .replace("://", &format!("://me:{TOKEN}@"));
    let output = Program::root()
        .access(&cluster.admin())
        .args(["bootstrap", "--repo", &url])
        .output()
        .await
        .exits(2);
    assert!(
        output.stderr.contains("--token-file") && !output.stderr.contains(TOKEN),
        "{output}"
    );

    // A token alone in that place looks like a user name.
    repos.payments.require_token(TOKEN);
    let url = repos.payments.url().replace("://", &format!("://{TOKEN}@"));
    let output = Program::root()
        .access(&cluster.admin())
        .args(["bootstrap", "--repo", &url])
        .output()
        .await
        .exits(2);
    assert!(
        output.stderr.contains("--token-file") && !(output.stdout + &output.stderr).contains(TOKEN)
    );

    replace(
        &repos.platform,
        "root-sync.yaml",
        "local-config: \"true\"",
        "local-config: \"false\"",
    )?;
    repos
        .platform
        .commit("Manage a RootSync that leads elsewhere");
    assert!(
        bootstrap
            .output()
            .await
            .exits(2)
            .stderr
            .contains("make it and the flags agree")
    );
    replace(&repos.platform, "tenants/payments.yaml", "quota:", "qouta:")?;
    repos.platform.commit("Misspell the quota");
    assert!(
        bootstrap
            .output()
            .await
            .exits(1)
            .stderr
            .contains("tenants/payments.yaml:1")
    );
    assert!(audit.writes(cluster.admin().user()).is_empty());
    super::guard_check::only_a_working_guard_passes_and_nothing_is_stored(&cluster).await
}

#[tokio::test]
async fn a_private_repository_is_bootstrapped_repaired_and_handed_over_with_no_second_write()
-> Result<()> {
    let repos = Repos::publish().await?;
    let cluster = Sandbox::private().await;
    let bootstrap = repos.bootstrap(&cluster);
    let folder = scratch("token");
    repos.platform.require_token(TOKEN);
    bootstrap.output().await.exits(2);
    let file = folder.path().join("token");
    fs::write(&file, format!("\u{feff}{TOKEN}\r\n"))?;
    let first = bootstrap
        .clone()
        .args(["--cluster-name", "east", "--token-file"])
        .arg(&file)
        .output()
        .await
        .exits(0);
    assert!(
        first.stdout.contains(&repos.platform.head()) && !first.to_string().contains(TOKEN),
        "{first}"
    );
    let sync = root_sync(&cluster).await?;
    assert_eq!(
        (sync.text("/spec/git/branch"), sync.text("/spec/git/period")),
        ("main", "1s")
    );

    // The status still says synced, and no engine runs to say otherwise. The stored flags need not
    // be repeated.
    cluster
        .delete("Deployment", ROOT_NAMESPACE, "engine-root")
        .await?;
    bootstrap.succeeds().await;
    cluster
        .get("Deployment", ROOT_NAMESPACE, "engine-root")
        .await?;
    assert_eq!(root_sync(&cluster).await?.0["spec"], sync.0["spec"]);
    assert!(
        bootstrap
            .clone()
            .args(["--cluster-name", "west"])
            .output()
            .await
            .exits(2)
            .stderr
            .contains("named \"east\"")
    );
    let elsewhere = Program::root().access(&cluster.admin()).args([
        "bootstrap",
        "--repo",
        &repos.payments.url(),
    ]);
    assert!(
        elsewhere
            .output()
            .await
            .exits(2)
            .stderr
            .contains("--switch-repo")
    );
    let alone = bootstrap
        .clone()
        .args(["--wait", "--timeout", "1ms"])
        .output()
        .await;
    assert!(alone.exits(2).stderr.contains("in time"));

    let audit = cluster.audit();
    let wait = bootstrap.clone().arg("--wait");
    let (waited, engine) = tokio::join!(wait.output(), async {
        let request = "tandem.gitops/sync-requested";
        let earlier = root_sync(&cluster)
            .await?
            .annotation(request)
            .map(str::to_owned);
        cluster
            .wait("RootSync", ROOT_NAMESPACE, "root-sync", |it| {
                it.annotation(request) != earlier.as_deref()
            })
            .await?;
        start_root(&cluster).await
    });
    let waited = waited.exits(0);
    let _engine = engine?;
    let lease = cluster.get("Lease", ROOT_NAMESPACE, "engine-root").await?;
    assert!(
        waited
            .stdout
            .ends_with(&format!("{} leads\n", lease.text("/spec/holderIdentity"))),
        "{waited}"
    );
    assert!(
        !bootstrap
            .output()
            .await
            .exits(0)
            .stderr
            .contains("No engine leads")
    );
    let mut writes = audit.writes(ROOT_ACCOUNT);
    writes.retain(|write| {
        write.resource != "rootsyncs" && write.resource != "secrets" && !write.dry_run
    });
    assert!(writes.is_empty(), "{writes:#?}");
    assert_eq!(
        cluster
            .get("Deployment", ROOT_NAMESPACE, "engine-root")
            .await?
            .0["metadata"]["generation"],
        1
    );
    Ok(())
}

#[tokio::test]
async fn a_keyless_cluster_stores_no_token() -> Result<()> {
    let repos = Repos::publish().await?;
    let cluster = Sandbox::bare().await;
    let metadata = Mock::start();
    replace(
        &repos.platform,
        "root-sync.yaml",
        "auth: none",
        "sendGoogleTokenToAnyHost: true",
    )?;
    repos
        .platform
        .remove("tenants")
        .require_token(TOKEN)
        .commit("Trust this server with Google's token");
    let bootstrap = repos
        .bootstrap(&cluster)
        .env("GCE_METADATA_HOST", metadata.url("").replace("http://", ""));
    bootstrap
        .args(["--auth", "gcenode", "--token-file", "/dev/stdin"])
        .stdin(TOKEN)
        .succeeds()
        .await;
    assert_eq!(root_sync(&cluster).await?.text("/spec/git/auth"), "gcenode");
    assert_eq!(
        cluster
            .select("Secret", ROOT_NAMESPACE, "!tandem.gitops/inventory")
            .await?,
        []
    );
    Ok(())
}

#[tokio::test]
async fn each_kind_of_login_and_a_kustomization_give_a_rootsync_that_syncs() -> Result<()> {
    let cluster = Sandbox::bare().await;
    let git = GitServer::start_https();
    let key = SshKey::generate();
    let folder = scratch("keys");
    let ssh = SshServer::start(&[&key]);
    let repo = git.repo("platform");
    repo.write(
        "tools.yaml",
        "{apiVersion: v1, kind: Namespace, metadata: {name: tools}}",
    )
    .commit("Add tools");
    for (file, text) in [
        ("key", key.private()),
        ("hosts", ssh.known_hosts()),
        ("ca", git.ca().into()),
    ] {
        fs::write(folder.path().join(file), text.replace('\n', "\r\n"))?;
    }
    let bootstrap = Program::root()
        .access(&cluster.admin())
        .current_dir(folder.path())
        .args(["bootstrap", "--repo"]);
    for (url, flags) in [
        (
            ssh.url(&repo),
            "--ssh-key-file key --known-hosts-file hosts",
        ),
        (repo.url(), "--ca-file ca --switch-repo"),
    ] {
        let first = bootstrap
            .clone()
            .arg(&url)
            .args(flags.split(' '))
            .output()
            .await
            .exits(0);
        assert!(
            first
                .stderr
                .contains("no Deployment config-management-system/engine-root"),
            "{first}"
        );
        let commit = repo.commit("Move on");
        assert!(
            bootstrap
                .clone()
                .arg(&url)
                .succeeds()
                .await
                .contains(&commit)
        );
    }
    a_user_name_in_the_address_is_used_and_not_shown(&cluster, &repo, &bootstrap).await?;
    a_kustomization_drops_no_field_of_the_rootsync(&cluster, &repo, &bootstrap).await
}

/// `bootstrap` ends in `--repo`.
async fn a_user_name_in_the_address_is_used_and_not_shown(
    cluster: &Sandbox,
    repo: &Repo,
    bootstrap: &Program,
) -> Result<()> {
    const USER: &str = "org-or-token";
    let commit = repo.require_token(TOKEN).commit("Require a login");
    let output = bootstrap
        .clone()
        .arg(repo.url().replace("://", &format!("://{USER}@")))
        .args(["--token-file", "/dev/stdin"])
        .stdin(TOKEN)
        .output()
        .await
        .exits(0);
    let sync = root_sync(cluster).await?;
    assert_eq!(sync.text("/status/lastSyncedCommit"), commit);
    assert_eq!(repo.logins().last(), Some(&format!("{USER}:{TOKEN}")));
    let visible = format!("{}{}{}", output.stdout, output.stderr, sync.0);
    assert!(!visible.contains(USER), "{visible}");
    Ok(())
}

async fn a_kustomization_drops_no_field_of_the_rootsync(
    cluster: &Sandbox,
    repo: &Repo,
    bootstrap: &Program,
) -> Result<()> {
    let hook = Mock::start();
    let template = json!({
        "apiVersion": "configsync.gke.io/v1beta1",
        "kind": "RootSync",
        "metadata": {
            "name": "root-sync",
            "namespace": ROOT_NAMESPACE,
            "labels": {"team": "platform"},
            "annotations": {"config.kubernetes.io/local-config": "true"},
        },
        "spec": {
            "sourceFormat": "unstructured",
            "git": {"period": "41s"},
            "drift": {"mode": "report"},
            "notify": [{"url": hook.url("/hook")}],
        },
    });
    let bootstrap = bootstrap.clone().arg(repo.url());
    let expect = async |message: &str, kustomization: &str, period: &str| {
        repo.write("kustomization.yaml", kustomization)
            .commit(message);
        bootstrap.succeeds().await;
        let sync = root_sync(cluster).await?;
        assert_eq!(sync.text("/spec/git/period"), period, "{message}");
        for field in ["/spec/drift", "/spec/notify", "/metadata/labels"] {
            assert_eq!(sync.0.pointer(field), template.pointer(field), "{message}");
        }
        assert_eq!(sync.annotation("config.kubernetes.io/local-config"), None);
        anyhow::Ok(())
    };
    let unlisted = "resources: [tools.yaml]";
    let patched = "resources: [tools.yaml, root-sync.yaml]
patches: [{target: {kind: RootSync}, \
    patch: '- {op: replace, path: /spec/git/period, value: 42s}'}]";
    repo.write("root-sync.yaml", template.to_string());
    expect("Leave the template unlisted", unlisted, "41s").await?;
    expect("Patch the template", patched, "42s").await?;
    repo.remove("root-sync.yaml");
    expect("Remove the template", unlisted, "42s").await
}

#[tokio::test]
async fn examples_whose_repositories_never_answered_can_be_removed_together() -> Result<()> {
    let repos = Repos::publish().await?;
    let cluster = Sandbox::private().await;
    repos.payments.fail();
    repos.storefront.fail();
    // Only the engine in the cluster runs an add-on, so bootstrap cannot wait for what follows one.
    let addon = format!(
        "{{apiVersion: configsync.gke.io/v1beta1, kind: RootSync, metadata: {{name: addon, \
         namespace: {ROOT_NAMESPACE}}}, spec: {{git: {{repo: '{}', auth: none}}}}}}\n---\n\
         {{apiVersion: v1, kind: ConfigMap, metadata: {{name: after, annotations: \
         {{config.kubernetes.io/depends-on: \
         configsync.gke.io/namespaces/{ROOT_NAMESPACE}/RootSync/addon}}}}}}",
        repos.payments.url()
    );
    repos
        .platform
        .write("addon.yaml", addon)
        .commit("Add an add-on");
    let bootstrap = repos.bootstrap(&cluster);
    let output = bootstrap.output().await.exits(0);
    assert!(output.stdout.contains("waits for RootSync"), "{output}");
    let commit = repos
        .platform
        .remove("addon.yaml")
        .commit("Remove the add-on");
    let _engines = [start_root(&cluster).await?, start_tenant(&cluster).await?];
    wait_synced(&cluster, &commit).await?;
    wait_refusal(&cluster, "payments-api", "503").await?;
    let commit = repos
        .platform
        .remove("tenants")
        .commit("Remove the examples");
    let held = bootstrap.output().await.exits(1);
    assert!(
        held.stdout.contains(&format!("approve {commit}")) && held.stdout.contains("guard denied"),
        "{held}"
    );
    assert_eq!(cluster.list("Application", "argocd").await?.len(), 3);
    Program::root()
        .access(&cluster.admin())
        .args(["approve", &commit])
        .succeeds()
        .await;
    for namespace in ["tenant-payments", "tenant-storefront"] {
        cluster
            .wait("Namespace", "", namespace, Object::is_terminating)
            .await?;
    }
    assert_eq!(cluster.list("Application", "argocd").await?, []);
    Ok(())
}

#[tokio::test]
async fn a_repository_takes_over_its_own_rootsync_and_uninstall_leaves_all_but_the_engine()
-> Result<()> {
    let repos = Repos::publish().await?;
    let cluster = Sandbox::private().await;
    let bootstrap = repos.bootstrap(&cluster);
    let uninstall = Program::root().access(&cluster.admin()).arg("uninstall");
    bootstrap.succeeds().await;
    let mut engine = start_root(&cluster).await?;
    replace(
        &repos.platform,
        "root-sync.yaml",
        "https://git.example.com/platform.git",
        &repos.platform.url(),
    )?;
    replace(
        &repos.platform,
        "root-sync.yaml",
        "config.kubernetes.io/local-config",
        "example.com/reviewed",
    )?;
    replace(
        &repos.platform,
        "root-sync.yaml",
        "reconcileTimeout: 5m",
        "namespaceStrategy: explicit",
    )?;
    wait_synced(&cluster, &repos.platform.commit("Manage the RootSync")).await?;
    assert_eq!(
        root_sync(&cluster).await?.0["spec"]["override"],
        json!({"namespaceStrategy": "explicit"})
    );

    let policy = async |value: Option<&str>| {
        let patch = json!({
            "metadata": {"annotations": {"configsync.gke.io/deletion-propagation-policy": value}},
        });
        cluster
            .merge("RootSync", ROOT_NAMESPACE, "root-sync", patch)
            .await
    };
    policy(Some("Foreground")).await?;
    assert!(
        uninstall
            .output()
            .await
            .exits(2)
            .stderr
            .contains("would delete its objects")
    );
    policy(None).await?;

    let quota = cluster
        .get("ResourceQuota", "tenant-payments", "tenant")
        .await?;
    for is_engine_running in [true, false] {
        uninstall.succeeds().await;
        assert_eq!(
            cluster
                .find("Deployment", ROOT_NAMESPACE, "engine-root")
                .await?,
            None
        );
        assert_eq!(
            cluster
                .find("ClusterRoleBinding", "", "tandem:engine-root")
                .await?,
            None
        );
        assert_eq!(cluster.list("Secret", ROOT_NAMESPACE).await?, []);
        assert_eq!(
            cluster.select("Role", "", "tandem.gitops/claims").await?,
            []
        );
        cluster
            .wait_gone(
                "CustomResourceDefinition",
                "",
                "rootsyncs.configsync.gke.io",
            )
            .await?;
        let left = cluster
            .get("ResourceQuota", "tenant-payments", "tenant")
            .await?;
        assert_eq!((left.uid(), Owner::of(&left)), (quota.uid(), None));
        cluster.get("Deployment", "argocd", "engine-tenant").await?;
        assert!(
            !cluster
                .get("Application", "argocd", "payments-api")
                .await?
                .is_terminating()
        );
        if is_engine_running {
            engine.kill();
            bootstrap.succeeds().await;
            assert!(
                Owner::of(
                    &cluster
                        .get("ResourceQuota", "tenant-payments", "tenant")
                        .await?
                )
                .is_some()
            );
        }
    }
    assert!(uninstall.succeeds().await.contains("not installed"));
    Ok(())
}
