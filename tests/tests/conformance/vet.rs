//! `vet` reports no false positive on a large, real repository.

use tandem_tests::sandbox::Program;

use crate::input;

#[tokio::test]
#[ignore = "needs TANDEM_INPUTS"]
async fn kube_prometheus_has_no_findings_and_every_kind_in_it_is_checked() {
    let vet = Program::root()
        .arg("vet")
        .arg(input("kube-prometheus/manifests"))
        .args(["-o", "json"]);
    let report = vet.output().await.exits(0).json();
    assert_eq!(
        (&report["findings"], &report["notes"]),
        (&serde_json::json!([]), &serde_json::json!([]))
    );
}
