//! `engine-root status` for several clusters.

use std::{fs, net::TcpListener};

use anyhow::Result;
use serde_json::json;
use tandem_manifest::yaml;
use tandem_tests::{
    root::Root,
    sandbox::{Mock, Program, Reply, Sandbox},
};

use crate::review::fixture::{items, text};

#[tokio::test]
async fn each_context_gets_its_rows_or_the_reason_why_it_has_none() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    root.condition("Healthy", "True").await?;
    let [bare, refusing] = [404, 401].map(|status| {
        let mock = Mock::start();
        mock.answer(move |_| Reply::status(status));
        mock
    });
    // It accepts connections, and never answers.
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let silent_url = format!("http://{}", silent.local_addr()?);

    let mut config = yaml::parse("kubeconfig", &fs::read(root.access.kubeconfig())?)?;
    for (name, server) in [
        ("bare", bare.url("")),
        ("refusing", refusing.url("")),
        ("silent-a", silent_url.clone()),
        ("silent-b", silent_url),
    ] {
        let mut add = |list: &str, entry| config[list].as_array_mut().unwrap().push(entry);
        add(
            "clusters",
            json!({"name": name, "cluster": {"server": server}}),
        );
        add(
            "contexts",
            json!({"name": name, "context": {"cluster": name}}),
        );
    }
    root.repo.write(".git/kubeconfig", config.to_string());
    let status = |flags: &str| {
        Program::root()
            .env("KUBECONFIG", root.repo.path().join(".git/kubeconfig"))
            .args(["status", "--namespace", &root.home])
            .args(flags.split(' '))
    };

    let output = status("--all-contexts --timeout 3s -o json")
        .output()
        .await
        .exits(2);
    assert!(
        output.stderr.contains("could not read 3 of 5 clusters"),
        "{output}"
    );
    let report = output.json();
    let clusters = items(&report["clusters"]);
    let expected = [
        ("bare", "no RootSync kind"),
        ("refusing", "cannot list RootSyncs"),
        ("sandbox", ""),
        ("silent-a", "no answer within 3s"),
        ("silent-b", "no answer within 3s"),
    ];
    assert_eq!(clusters.len(), expected.len());
    for (cluster, (context, cause)) in clusters.iter().zip(expected) {
        assert!(
            cluster["context"] == context && text(&cluster["error"]).contains(cause),
            "{cluster}"
        );
    }
    assert_eq!(
        clusters[2]["rootSyncs"][0]["lastSyncedCommit"],
        root.repo.head()
    );

    status("--contexts sandbox").output().await.exits(0);
    let table = status("--contexts sandbox,bare")
        .output()
        .await
        .exits(1)
        .stdout;
    let rows: Vec<Vec<_>> = table
        .lines()
        .map(|line| line.split_whitespace().collect())
        .collect();
    assert_eq!(rows[1][..3], ["bare", "-", "Missing"]);
    let commit = &root.repo.head()[..8];
    assert_eq!(
        rows[2],
        ["sandbox", &root.name, "Synced,", "healthy", commit, "1"]
    );
    Ok(())
}
