//! A Tenant's `spec.network`, as the API server and `diff` see it. No traffic is sent.

use anyhow::Result;
use tandem_tests::{
    git::GitServer,
    sandbox::{Program, Sandbox},
};

const NETWORK: &str = "
    ingress: [{namespace: edge, podLabels: {app: proxy}, ports: [8080]}, {cidr: 35.191.0.0/16}]
    egress:
      - {cidr: 0.0.0.0/0, except: [10.0.0.0/8], ports: [443]}
      - {cidr: '::/0', ports: [5000-5100/UDP]}
    workloadIdentity: gke";

fn tenant(name: &str, network: &str) -> String {
    format!(
        "---\napiVersion: tandem.gitops/v1alpha1\nkind: Tenant\nmetadata: {{name: {name}}}\n\
         spec:\n  namespaces: [{name}]\n  network: {network}\n"
    )
}

#[tokio::test]
async fn the_api_server_stores_the_policies_and_diff_names_what_they_allow() -> Result<()> {
    let server = GitServer::start();
    let repo = server.repo("platform");
    let root = Program::root().current_dir(repo.path());
    let diff = root
        .clone()
        .args(["diff", ".", "--base", "HEAD", "-o", "json"]);
    let widenings = async || {
        let report = diff.output().await.exits(1).json();
        let findings = report["findings"].as_array().into_iter().flatten();
        let messages = findings.filter_map(|finding| finding["message"].as_str());
        Vec::from_iter(
            messages
                .filter(|it| it.contains("traffic"))
                .map(str::to_owned),
        )
    };
    repo.write("old.yaml", tenant("old", "{}")).commit("Start");
    repo.write("old.yaml", tenant("old", NETWORK))
        .write("new.yaml", tenant("new", NETWORK));
    let found = widenings().await;
    for expected in [
        "namespace edge on port 8080/TCP, 35.191.0.0/16 on every port",
        "0.0.0.0/0 on port 443/TCP, ::/0 on ports 5000-5100/UDP",
        "169.254.169.254/32 on port 80/TCP",
    ] {
        let count = found.iter().filter(|it| it.contains(expected)).count();
        assert_eq!(count, 2, "{expected}: {found:#?}");
    }
    assert_eq!(found.len(), 6, "{found:#?}");

    let cluster = Sandbox::shared().await;
    let namespace = cluster.namespace("network").await?;
    let rendered = root.clone().args(["render", "new.yaml"]).output().await;
    let mut policies = rendered.exits(0).objects();
    policies.retain(|object| object.kind() == "NetworkPolicy");
    assert_eq!(policies.len(), 6);
    for mut policy in policies {
        policy.set_namespace(&namespace);
        assert_eq!(cluster.create(&policy).await?.0["spec"], policy.0["spec"]);
    }

    repo.commit("Allow traffic");
    let wider = NETWORK.replace("except: [10.0.0.0/8], ", "");
    repo.write("old.yaml", tenant("old", "{}"))
        .write("new.yaml", tenant("new", &wider));
    let found = widenings().await;
    assert!(found.len() == 1 && !found[0].contains("::/0"), "{found:#?}");
    Ok(())
}
