//! `POST /api/webhook`, on engines that never poll.

use anyhow::{Result, ensure};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::json;
use sha2::Sha256;
use tandem_tests::{
    git::Repo,
    sandbox::{Engine, eventually, eventually_eq},
    tenant::{PROJECT, Tenant, config_map},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use crate::delivery::{NO_POLLING, apply_secret, wait_value};

const SECRET: &str = "shared secret";

type Headers = Vec<(&'static str, String)>;

fn signature(secret: &str, body: &str) -> String {
    hex::encode(
        Hmac::<Sha256>::new_from_slice(secret.as_bytes())
            .unwrap()
            .chain_update(body)
            .finalize()
            .into_bytes(),
    )
}

fn github(event: &str, secret: &str, body: &str) -> Headers {
    vec![
        ("X-GitHub-Event", event.into()),
        (
            "X-Hub-Signature-256",
            format!("sha256={}", signature(secret, body)),
        ),
    ]
}

fn gitea(secret: &str, body: &str) -> Headers {
    vec![
        ("X-GitHub-Event", "push".into()),
        ("X-Gitea-Event", "push".into()),
        ("X-Gitea-Signature", signature(secret, body)),
    ]
}

fn gitlab(secret: &str) -> Headers {
    vec![
        ("X-Gitlab-Event", "Push Hook".into()),
        ("X-Gitlab-Token", secret.into()),
    ]
}

fn push_to(repo: &Repo) -> String {
    json!({
        "ref": "refs/heads/main",
        "repository": {"clone_url": repo.url(), "default_branch": "main"},
    })
    .to_string()
}

async fn post(engine: &Engine, headers: Headers, body: &str) -> Result<u16> {
    tandem_service::cli::install_tls_provider();
    let request = reqwest::Client::builder()
        .no_proxy()
        .build()?
        .post(engine.url("/api/webhook"))
        .body(body.to_owned());
    let request = headers.into_iter().fold(request, |request, (name, value)| {
        request.header(name, value)
    });
    Ok(request.send().await?.status().as_u16())
}

async fn announce(engine: &Engine, repo: &Repo) -> Result<()> {
    let body = push_to(repo);
    assert_eq!(
        post(engine, github("push", SECRET, &body), &body).await?,
        200
    );
    Ok(())
}

/// Gives each sender a secret of its own, and waits until the engine has them.
async fn share_secrets(tenant: &Tenant) -> Result<()> {
    let secrets = json!({
        "webhook.github.secret": SECRET,
        "webhook.gitlab.secret": "lab",
        "webhook.gogs.secret": "tea",
    });
    apply_secret(tenant, "argocd-secret", "", secrets).await?;
    eventually_eq("the secret is read", 200, async || {
        post(&tenant.engine, github("ping", SECRET, "{}"), "{}").await
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn each_git_servers_push_refreshes_the_applications_that_follow_it() -> Result<()> {
    let tenant = Tenant::start_with(&NO_POLLING).await?;
    share_secrets(&tenant).await?;
    let other = tenant.git.repo("other");
    let idle = other
        .write("idle/all.yaml", config_map("idle", "1").to_string())
        .commit("Add");
    tenant
        .project(
            PROJECT,
            json!({"sourceRepos": [tenant.repo.url(), other.url()]}),
        )
        .await?;
    tenant
        .app("idle", json!({"source": {"repoURL": other.url()}}))
        .await?;
    let first = tenant.push("web", &[config_map("web", "first")]);
    tenant.app("web", json!({})).await?;
    tenant.wait_synced("web", &first).await?;
    tenant.wait_synced("idle", &idle).await?;
    let polls = other.polls();

    let body = push_to(&tenant.repo);
    let form = url::form_urlencoded::Serializer::new(String::new())
        .append_pair("payload", &body)
        .finish();
    let project = json!({"git_ssh_url": "git@127.0.0.1:team.git", "default_branch": "main"});
    let lab = json!({"ref": "refs/heads/main", "project": project, "repository": {}}).to_string();
    for (name, headers, body) in [
        ("GitHub", github("push", SECRET, &body), &body),
        ("GitHub as a form", github("push", SECRET, &form), &form),
        ("GitLab", gitlab("lab"), &lab),
        ("Gitea", gitea("tea", &body), &body),
    ] {
        let commit = tenant.push("web", &[config_map("web", name)]);
        assert_eq!(post(&tenant.engine, headers, body).await?, 200, "{name}");
        tenant.wait_synced("web", &commit).await?;
    }
    assert_eq!(other.polls(), polls);
    Ok(())
}

#[tokio::test]
async fn an_unauthenticated_request_changes_nothing() -> Result<()> {
    let tenant = Tenant::start_with(&NO_POLLING).await?;
    let commit = tenant.push("web", &[config_map("web", "1")]);
    tenant.app("web", json!({})).await?;
    tenant.wait_synced("web", &commit).await?;
    let body = push_to(&tenant.repo);
    let polls = tenant.repo.polls();
    assert_eq!(
        post(&tenant.engine, github("push", "", &body), &body).await?,
        403
    );

    share_secrets(&tenant).await?;
    for (headers, body, status) in [
        (github("push", "guess", &body), &*body, 401),
        (github("push", SECRET, "{}"), &body, 401),
        (github("push", SECRET, &body)[..1].to_vec(), &body, 401),
        (gitea(SECRET, &body), &body, 401),
        (gitlab(""), &body, 401),
        (gitlab("la"), &body, 401),
        (vec![], &body, 400),
        (github("push", SECRET, "<"), "<", 400),
        (github("issues", SECRET, &body), &body, 200),
    ] {
        assert_eq!(
            post(&tenant.engine, headers.clone(), body).await?,
            status,
            "{headers:?}"
        );
    }

    let mut stream = BufReader::new(TcpStream::connect(tenant.engine.address()).await?);
    let head = "POST /api/webhook HTTP/1.1\r\nHost: x\r\nX-GitHub-Event: push\r\nContent-Length: \
     26214401\r\n\r\n";
    stream.write_all(head.as_bytes()).await?;
    assert_eq!(
        stream.lines().next_line().await?.as_deref(),
        Some("HTTP/1.1 413 Payload Too Large")
    );

    tenant.refresh("web").await?;
    assert_eq!(tenant.repo.polls(), polls + 1);
    Ok(())
}

#[tokio::test]
async fn a_standby_passes_a_push_on_to_the_leaders_applications() -> Result<()> {
    let tenant = Tenant::start_with(&NO_POLLING).await?;
    share_secrets(&tenant).await?;
    let first = tenant.push("web", &[config_map("web", "1")]);
    tenant.app("web", json!({})).await?;
    tenant.wait_synced("web", &first).await?;

    let standby = Engine::tenant(&tenant.access, &["--namespace", &tenant.home]).await?;
    tenant.push("web", &[config_map("web", "2")]);
    announce(&standby, &tenant.repo).await?;
    wait_value(&tenant, "web", "2").await?;
    assert_eq!(standby.metric("tandem_leader", &[]).await?, 0.0);
    Ok(())
}

#[tokio::test]
async fn a_push_that_arrives_during_a_refresh_is_not_lost() -> Result<()> {
    let tenant = Tenant::start_with(&NO_POLLING).await?;
    share_secrets(&tenant).await?;
    let slow = tenant.git.repo("slow");
    slow.commit("Start");
    tenant
        .project(
            PROJECT,
            json!({"sourceRepos": [tenant.repo.url(), slow.url()]}),
        )
        .await?;
    tenant.push("web", &[config_map("web", "1")]);
    let sources = json!([
        {"repoURL": tenant.repo.url(), "path": "web"},
        {"repoURL": slow.url(), "ref": "slow"},
    ]);
    tenant
        .app("web", json!({"source": null, "sources": sources}))
        .await?;
    tenant.wait_operation("web", "Succeeded", "").await?;

    // A standby cannot mark the leader's mirror as stale.
    let standby = Engine::tenant(&tenant.access, &["--namespace", &tenant.home]).await?;
    let polls = slow.polls();
    slow.hang();
    announce(&standby, &tenant.repo).await?;
    eventually("the refresh has passed the first source", async || {
        ensure!(slow.polls() > polls);
        Ok(())
    })
    .await;
    tenant.push("web", &[config_map("web", "2")]);
    announce(&standby, &tenant.repo).await?;
    slow.recover();
    wait_value(&tenant, "web", "2").await
}
