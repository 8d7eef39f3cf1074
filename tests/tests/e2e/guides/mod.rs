//! The commands in the two guides, run as written.

use std::fs;

use anyhow::Result;
use tandem_tests::{
    git::GitServer,
    manual::Reader,
    platform::{checkout, start_when_deployed},
    sandbox::{Sandbox, scratch},
};

const NAMESPACE: &str = "tenant-payments";

#[tokio::test]
async fn a_platform_engineer_onboards_a_team_that_deploys_and_is_offboarded() -> Result<()> {
    let cluster = Sandbox::private().await;
    let server = GitServer::start();
    let workspace = scratch("desk");
    let platform = server.repo("platform");
    let team = server.repo("payments");
    team.copy(checkout().join("tenant-repos/payments"), "")
        .commit("Add the workloads");
    let platform_url = platform.url();
    let team_url = team.url();
    let variables = [
        ("IMAGE", "localhost/tandem:1"),
        ("PLATFORM_REPO", &platform_url),
        ("TEAM_REPO", &team_url),
    ];
    let [ours, theirs] = ["platform", "team"].map(|name| workspace.path().join(name));
    [&ours, &theirs].into_iter().try_for_each(fs::create_dir)?;

    let mut engineer = Reader::open("guides/platform-guide.md", &cluster.admin(), &variables);
    let (_, engines) = tokio::join!(
        engineer.follow("Start the platform", &ours),
        start_when_deployed(&cluster)
    );
    let _engines = engines?;
    let onboarded = engineer.follow("Onboard a team", &ours).await;
    assert!(onboarded.stdout.contains("default-deny"), "{onboarded}");
    assert_eq!(
        cluster.get("Deployment", NAMESPACE, "api").await?.0["status"]["readyReplicas"],
        2
    );

    let mut developer = Reader::open(
        "guides/developer-guide.md",
        &cluster.user("ana", &["payments-devs"]),
        &variables,
    );
    let seen = developer.follow("See your app", &theirs).await;
    assert!(
        seen.stdout.contains("Healthy") && seen.stdout.contains("simulated log"),
        "{seen}"
    );
    let checked = developer.follow("Check a change", &theirs).await;
    assert!(checked.stdout.contains("Payments are closed"), "{checked}");
    developer.follow("Deploy it", &theirs).await;
    assert_eq!(
        cluster
            .get("ConfigMap", NAMESPACE, "api")
            .await?
            .text("/data/index.html"),
        "Payments are closed."
    );
    developer.follow("Undo it", &theirs).await;
    assert_eq!(
        cluster
            .get("ConfigMap", NAMESPACE, "api")
            .await?
            .text("/data/index.html"),
        "Payments are open."
    );
    let refused = developer.follow("What you cannot deploy", &theirs).await;
    assert!(refused.stdout.contains("NetworkPolicy"), "{refused}");
    developer.finish();

    let explained = engineer
        .follow("See what happens to a change by hand", &ours)
        .await;
    assert!(
        explained.stdout.contains("tenants/payments.yaml"),
        "{explained}"
    );
    engineer.follow("Handle an emergency", &ours).await;
    assert_eq!(
        cluster
            .get("ResourceQuota", NAMESPACE, "tenant")
            .await?
            .text("/spec/hard/requests.cpu"),
        "16"
    );
    engineer.follow("Offboard a team", &ours).await;
    engineer.finish();
    cluster.wait_gone("Namespace", "", NAMESPACE).await
}
