//! Who may read which repository, whom the engine trusts, and whose commits it accepts.

use anyhow::Result;
use serde_json::json;
use tandem_tests::{
    git::{GitServer, GpgKey, SshKey, SshServer},
    tenant::{PROJECT, Tenant, config_map},
};

use crate::delivery::{NO_POLLING, apply_secret, configure, wait_value};

const TOKEN: &str = "marker-token";
const DENIED: &str = "TDM2003";
const UNTRUSTED: &str = "TDM2004";

#[tokio::test]
async fn a_projects_credential_and_what_it_fetched_serve_no_other_project() -> Result<()> {
    let tenant = Tenant::start_with(&NO_POLLING).await?;
    tenant.repo.require_token(TOKEN);
    tenant.stage("theirs", &[config_map("theirs", "1")]);
    let commit = tenant.push("ours", &[config_map("ours", "1")]);
    tenant.app("ours", json!({})).await?;
    tenant
        .wait_condition("ours", "ComparisonError", DENIED)
        .await?;

    let secret = json!({
        "url": tenant.repo.url(),
        "project": PROJECT,
        "username": "ci",
        "password": format!("{TOKEN}\n"),
    });
    apply_secret(&tenant, "repo", "repository", secret).await?;
    tenant.wait_synced("ours", &commit).await?;

    // A commit's id needs no request, so only the mirrors' separation keeps this one out.
    tenant.project("other", json!({})).await?;
    tenant
        .app(
            "theirs",
            json!({"project": "other", "source": {"targetRevision": commit}}),
        )
        .await?;
    tenant
        .wait_condition("theirs", "ComparisonError", DENIED)
        .await?;
    assert_eq!(tenant.find("ConfigMap", "theirs").await?, None);

    apply_secret(
        &tenant,
        "all",
        "repo-creds",
        json!({"url": tenant.git.url(), "bearerToken": TOKEN}),
    )
    .await?;
    tenant.wait_synced("theirs", &commit).await?;

    tenant.cluster.delete("Secret", &tenant.home, "all").await?;
    tenant
        .wait_condition("theirs", "ComparisonError", DENIED)
        .await?;
    tenant.get("ConfigMap", "theirs").await?;
    let mut shown = tenant.engine.log();
    for kind in ["Application", "Event"] {
        shown.extend(
            tenant
                .cluster
                .list(kind, &tenant.home)
                .await?
                .iter()
                .map(|object| object.0.to_string()),
        );
    }
    assert!(!shown.contains(TOKEN), "{shown}");
    Ok(())
}

#[tokio::test]
async fn repo_add_shares_a_credential_with_all_projects_only_if_told_to() -> Result<()> {
    let tenant = Tenant::start_with(&NO_POLLING).await?;
    tenant.repo.require_token(TOKEN);
    let commit = tenant.push("web", &[config_map("web", "1")]);
    let add = tenant
        .cli(&format!("repo add {} --password-stdin", tenant.repo.url()))
        .stdin(TOKEN);
    for (flags, words) in [
        (&[][..], "--all-projects"),
        (&["--project", ""], "--project"),
        (&["--project", " "], "either project or allProjects"),
        (
            &["--project", PROJECT, "--all-projects"],
            "cannot be used with",
        ),
    ] {
        let refusal = add.clone().args(flags).output().await.exits(2).stderr;
        assert!(refusal.contains(words), "{refusal}");
    }
    assert!(
        !tenant
            .cli("repo list")
            .succeeds()
            .await
            .contains(&tenant.repo.url())
    );

    add.arg("--all-projects").succeeds().await;
    assert!(tenant.cli("repo list").succeeds().await.contains("(all)"));
    tenant.app("web", json!({})).await?;
    tenant.wait_synced("web", &commit).await.map(drop)
}

#[tokio::test]
async fn a_server_is_trusted_once_its_certificate_or_host_key_is_configured() -> Result<()> {
    let tenant = Tenant::start_with(&NO_POLLING).await?;
    let key = SshKey::generate();
    let https = GitServer::start_https();
    let sshd = SshServer::start(&[&key]);
    let repo = https.repo("secure");
    for name in ["tls", "ssh"] {
        repo.write(
            &format!("{name}/all.yaml"),
            config_map(name, "1").to_string(),
        )
        .commit("Add");
    }
    tenant
        .project(PROJECT, json!({"sourceRepos": ["*"]}))
        .await?;
    apply_secret(
        &tenant,
        "key",
        "repository",
        json!({"url": sshd.url(&repo), "sshPrivateKey": key.private()}),
    )
    .await?;
    for (name, url) in [("tls", repo.url()), ("ssh", sshd.url(&repo))] {
        tenant
            .app(name, json!({"source": {"repoURL": url}}))
            .await?;
    }
    tenant
        .wait_condition("tls", "ComparisonError", UNTRUSTED)
        .await?;
    tenant
        .wait_condition("ssh", "ComparisonError", "known_hosts")
        .await?;

    configure(
        &tenant,
        "argocd-tls-certs-cm",
        json!({"127.0.0.1": https.ca()}),
    )
    .await?;
    configure(
        &tenant,
        "argocd-ssh-known-hosts-cm",
        json!({"ssh_known_hosts": sshd.known_hosts()}),
    )
    .await?;
    wait_value(&tenant, "tls", "1").await?;
    wait_value(&tenant, "ssh", "1").await
}

#[tokio::test]
async fn only_commits_that_a_projects_key_signed_are_deployed() -> Result<()> {
    let tenant = Tenant::start().await?;
    let trusted = GpgKey::generate();
    let untrusted = GpgKey::generate();
    let stage = |value| tenant.stage("web", &[config_map("web", value)]);
    tenant
        .project(PROJECT, json!({"signatureKeys": [{"keyID": trusted.id()}]}))
        .await?;
    let signed = trusted.commit(stage("signed"), "Add");
    tenant.app("web", json!({})).await?;
    tenant
        .wait_condition(
            "web",
            "ComparisonError",
            "argocd-gpg-keys-cm has no such public key",
        )
        .await?;
    configure(
        &tenant,
        "argocd-gpg-keys-cm",
        json!({trusted.id(): trusted.public(), untrusted.id(): untrusted.public()}),
    )
    .await?;
    tenant.wait_synced("web", &signed).await?;

    let unsigned = stage("unsigned").commit("Change");
    tenant
        .wait_condition(
            "web",
            "ComparisonError",
            &format!("{unsigned} is not signed"),
        )
        .await?;
    let foreign = untrusted.commit(stage("foreign"), "Change");
    tenant
        .wait_condition("web", "ComparisonError", &foreign)
        .await?;
    let pinned = tenant.sync("web", json!({"revision": unsigned})).await?;
    assert!(
        pinned.text("/message").contains("is not signed"),
        "{}",
        pinned.0
    );
    assert_eq!(
        tenant.get("ConfigMap", "web").await?.text("/data/key"),
        "signed"
    );

    trusted.commit(stage("signed again"), "Change");
    wait_value(&tenant, "web", "signed again").await
}
