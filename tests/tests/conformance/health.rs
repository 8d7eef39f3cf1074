//! `engine-tenant health` against saved objects whose health Argo CD's own tests state.

use std::fs;

use anyhow::{Context, Result};
use tandem_manifest::{Object, yaml};
use tandem_tests::sandbox::Program;

/// The API groups of the projects that the strictest target is about. `*.` stands for the groups
/// within one.
const PROJECTS: &str = "batch policy gateway.networking.k8s.io argoproj.io cert-manager.io \
 certmanager.k8s.io external-secrets.io bitnami.com *.crossplane.io *.upbound.io \
 *.cnrm.cloud.google.com cluster.x-k8s.io *.cluster.x-k8s.io *.knative.dev keda.sh karpenter.sh \
 karpenter.k8s.aws kyverno.io *.kyverno.io flagger.app monitoring.coreos.com \
 snapshot.storage.k8s.io *.strimzi.io *.cnpg.io rabbitmq.com *.k8s.elastic.co";

/// A saved object, with the status that it should have and the one that the engine gives it.
struct Sample {
    file: String,
    group: String,
    expected: String,
    found: String,
}

impl Sample {
    /// Whether a sync wave would move on from it.
    fn passes(&self) -> bool {
        matches!(self.found.as_str(), "Healthy" | "None")
    }

    fn has_exact_rule(&self) -> bool {
        PROJECTS.split(' ').any(|name| {
            name.strip_prefix('*')
                .map_or(self.group == name, |end| self.group.ends_with(end))
        })
    }
}

async fn assess(folder: &str) -> Result<Vec<Sample>> {
    let folder = crate::input(folder);
    let mut samples = Vec::new();
    for line in fs::read_to_string(folder.join("expected.tsv"))?.lines() {
        let (file, expected) = line
            .split_once('\t')
            .context("a row is a file and a status")?;
        let object = Object(yaml::parse(file, &fs::read(folder.join(file))?)?);
        let printed = Program::tenant()
            .arg("health")
            .arg(folder.join(file))
            .succeeds()
            .await;
        let found = printed.lines().next().unwrap_or_default().into();
        samples.push(Sample {
            file: file.into(),
            group: object.group().into(),
            expected: expected.into(),
            found,
        });
    }
    assert!(!samples.is_empty());
    Ok(samples)
}

/// Prints and returns the percentage of the chosen samples that pass as healthy.
fn percent_passing(what: &str, samples: &[Sample], is_chosen: impl Fn(&Sample) -> bool) -> f64 {
    let chosen: Vec<_> = samples.iter().filter(|sample| is_chosen(sample)).collect();
    let passing = chosen.iter().filter(|sample| sample.passes()).count();
    println!("{what}: {passing} of {} pass", chosen.len());
    100.0 * passing as f64 / chosen.len() as f64
}

#[tokio::test]
#[ignore = "needs TANDEM_INPUTS"]
async fn saved_objects_have_the_health_that_argo_cd_gives_them() -> Result<()> {
    let samples = assess("health").await?;
    let wrong = samples
        .iter()
        .filter(|sample| sample.found != sample.expected);
    let wrong: Vec<_> = wrong
        .map(|s| format!("{} is {}, not {}", s.file, s.found, s.expected))
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs TANDEM_INPUTS"]
async fn operators_failed_objects_hold_a_wave_and_their_healthy_ones_do_not() -> Result<()> {
    let samples = assess("health-operators").await?;
    let has_failed = |sample: &Sample| sample.expected == "Degraded";
    let exact = percent_passing("failed, with exact rules", &samples, |s| {
        has_failed(s) && s.has_exact_rule()
    });
    let failed = percent_passing("failed", &samples, has_failed);
    let healthy = percent_passing("healthy", &samples, |sample| sample.expected == "Healthy");
    assert!(exact <= 3.0 && failed <= 25.0 && healthy >= 90.0);
    Ok(())
}
