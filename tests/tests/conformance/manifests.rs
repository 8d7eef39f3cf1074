//! Reading agrees with `kubectl`.

use std::{fs, process::Command, sync::Arc};

use serde_json::Value;
use tandem_manifest::yaml;
use tandem_source::render::{Caller, Folder, NoRemotes, Renderer, Settings};
use tandem_tests::tool;

use crate::input;

/// Valid YAML that `kubectl` refuses.
const ACCEPTED: [&str; 4] = [
    "block-leading-tab",
    "directive",
    "escape-slash",
    "separator-content",
];

/// Beside each `NAME.yaml` is `kubectl`'s answer: the documents in `NAME.json`, or a refusal in
/// `NAME.error`.
#[test]
#[ignore = "needs TANDEM_INPUTS"]
fn every_yaml_case_is_read_as_kubectl_reads_it() {
    let files = fs::read_dir(input("yaml"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let cases: Vec<_> = files
        .filter(|path| {
            path.extension()
                .is_some_and(|extension| extension == "yaml")
        })
        .collect();
    assert!(!cases.is_empty());
    let mut differences = Vec::new();
    for case in cases {
        let name = case.file_stem().unwrap().to_string_lossy();
        let documents = yaml::documents(&name, &fs::read(&case).unwrap());
        let found = documents.map(|all| {
            all.into_iter()
                .map(|document| document.value)
                .collect::<Value>()
        });
        let expected = fs::read(case.with_extension("json"))
            .ok()
            .map(|json| serde_json::from_slice(&json).unwrap());
        let agrees = match expected {
            Some(expected) => found == Ok(expected),
            None => found.is_ok() == ACCEPTED.contains(&&*name),
        };
        differences.extend((!agrees).then(|| format!("{name}: {found:?}")));
    }
    assert!(differences.is_empty(), "{differences:#?}");
}

#[tokio::test]
#[ignore = "needs TANDEM_INPUTS"]
async fn kube_prometheus_renders_to_the_objects_that_kubectl_reads() {
    let folder = input("kube-prometheus/manifests");
    let mut kubectl = Command::new(tool("kubectl"));
    kubectl.args([
        "patch",
        "--local",
        "--type=merge",
        "--patch={}",
        "--output=json",
        "--recursive",
        "--filename",
    ]);
    let output = kubectl
        .arg(&folder)
        .env("KUBECONFIG", "/dev/null")
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let expected: Vec<Value> = serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter()
        .map(Result::unwrap)
        .collect();

    let renderer = Renderer::new(Settings::default());
    let caller = Caller::new("root", Arc::new(NoRemotes));
    let manifests = renderer
        .root(Arc::new(Folder::new(folder)), "", &caller)
        .await
        .unwrap();
    assert!(
        manifests.len() == expected.len() && !expected.is_empty(),
        "{} of {}",
        manifests.len(),
        expected.len()
    );
    for (manifest, expected) in manifests.iter().zip(expected) {
        assert!(manifest.object.0 == expected, "{} differs", manifest.origin);
        assert!(
            yaml::parse("written", yaml::to_string(&expected).as_bytes()) == Ok(expected),
            "{}",
            manifest.origin
        );
    }
}
