//! `appset generate`, with no cluster.

use std::fs;

use anyhow::Result;
use tandem_tests::{
    platform::checkout,
    sandbox::{Program, scratch},
};

use crate::fleet::fixture::names;

fn generate(example: &str) -> Program {
    let folder = checkout().join("tenant-repos").join(example);
    let stand_in = format!("--checkout=https://git.example.com/{example}.git=.");
    Program::tenant()
        .current_dir(folder)
        .args(["appset", "generate", &stand_in])
}

#[tokio::test]
async fn a_checkout_and_a_file_of_secrets_stand_in_for_the_repository_and_the_clusters()
-> Result<()> {
    let apps = generate("bookshop")
        .arg("platform.yaml")
        .output()
        .await
        .exits(0)
        .objects();
    assert_eq!(
        names(&apps),
        "bookshop-dev bookshop-prod-eu bookshop-prod-us bookshop-staging"
    );
    assert_eq!(
        (apps[1].label("stage"), apps[1].text("/spec/source/path")),
        (Some("prod"), "envs/prod-eu")
    );

    let folder = scratch("clusters");
    let secrets = folder.path().join("clusters.yaml");
    let secret = "
apiVersion: v1
kind: Secret
metadata: {name: a, labels: {argocd.argoproj.io/secret-type: cluster, fleet: baseline}}
stringData: {name: dublin-dev, server: 'https://dublin.example.com'}";
    fs::write(&secrets, secret)?;
    let output = generate("fleet")
        .args(["platform.yaml", "-o", "json", "--clusters"])
        .arg(&secrets)
        .output()
        .await;
    let apps: Vec<_> = serde_json::from_value(output.exits(0).json()["items"].take())?;
    assert_eq!(names(&apps), "dublin-dev-identity dublin-dev-ingress");
    Ok(())
}

#[tokio::test]
async fn a_fault_is_a_finding_that_names_its_place() -> Result<()> {
    let good = fs::read_to_string(checkout().join("tenant-repos/bookshop/platform.yaml"))?;
    for (old, new, code, expected) in [
        (
            "      project: bookshop\n",
            "",
            1,
            "spec.template.spec.project is missing",
        ),
        (
            "{{.path.path}}",
            "{{.path.pth}}",
            1,
            "folder envs/dev: spec.template.spec.source.path",
        ),
        (
            "- git:",
            "- scmProvider:",
            1,
            "scmProvider is not supported",
        ),
        (
            "kind: ApplicationSet",
            "kind: Other",
            2,
            "holds no ApplicationSet",
        ),
    ] {
        let output = generate("bookshop")
            .arg("-")
            .stdin(good.replace(old, new))
            .output()
            .await
            .exits(code);
        assert!(output.stderr.contains(expected), "{output}");
    }
    Ok(())
}
