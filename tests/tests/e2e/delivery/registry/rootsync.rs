//! A RootSync with `sourceType: oci`.

use anyhow::Result;
use serde_json::json;
use tandem_tests::{
    root::Root,
    sandbox::{Sandbox, scratch, unique},
};

use super::{
    PASSWORD, Registry,
    publisher::{Cosign, Publisher},
};

/// The Namespace, and a ConfigMap in it.
fn manifests(root: &Root<'_>, name: &str) -> String {
    root.fill(&format!(
        "---\n{{apiVersion: v1, kind: Namespace, metadata: {{name: $NS}}}}\n\
         ---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, namespace: $NS}}}}\n"
    ))
}

async fn config_maps(root: &Root<'_>) -> Result<Vec<String>> {
    let all = root.cluster.list("ConfigMap", &root.ns).await?;
    let managed = all
        .iter()
        .filter(|object| object.label("tandem.gitops/engine").is_some());
    Ok(managed.map(|object| object.name().into()).collect())
}

/// Waits until an image is synced, and has replaced the last one's ConfigMap with `name`.
async fn syncs(root: &Root<'_>, digest: &str, name: &str) -> Result<()> {
    root.synced(digest.trim_start_matches("sha256:")).await?;
    assert_eq!(config_maps(root).await?, [name]);
    Ok(())
}

/// Waits until a condition gives `cause`. Then checks that the RootSync `other` still syncs from
/// Git, and that the ConfigMap `kept` is still there, alone.
async fn fails(root: &Root<'_>, other: &str, cause: &str, kept: &str) -> Result<()> {
    root.mentions("conditions", cause).await?;
    let role = format!(
        "{{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {{name: $NS, \
         labels: {{run: {}}}}}}}",
        unique("run")
    );
    let commit = root.push(&[("role.yaml", &role)]);
    let pointer = "/status/lastSyncedCommit";
    root.cluster
        .wait_for("RootSync", &root.home, other, pointer, commit)
        .await?;
    assert_eq!(config_maps(root).await?, [kept], "after {cause}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs docker-registry; run .ci/registry"]
async fn only_signed_images_sync_and_no_failure_deletes_or_stops_another_rootsync() -> Result<()> {
    let storage = scratch("images");
    let open = Registry::start(storage.path(), json!({})).await?;
    let (registry, certificate) = Registry::with_passwords(storage.path()).await?;
    let publisher = Publisher::new(&open.host);
    let key = publisher.generate_key("ours").await?;
    publisher.generate_key("theirs").await?;

    let cluster = Sandbox::shared().await;
    let root = Root::idle(cluster, cluster.cluster_admin().await?).await?;
    let other = unique("git");
    root.push(&[("README.md", "Platform")]);
    root.declare(&other, &root.repo).await?;
    let first = publisher
        .push("platform:live", &manifests(&root, "first"))
        .await?;
    publisher
        .sign(Cosign::Two, "ours", "platform", &first)
        .await;
    let image = format!("{}/platform:live", registry.host);
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "registry", "namespace": root.home},
        "stringData": {"username": "reader", "password": PASSWORD, "cert": certificate},
    });
    let sync = json!({
        "apiVersion": "configsync.gke.io/v1beta1",
        "kind": "RootSync",
        "metadata": {"name": root.name, "namespace": root.home},
        "spec": {"sourceType": "oci", "sourceFormat": "unstructured", "oci": {
            "image": image,
            "period": "250ms",
            "auth": "token",
            "secretRef": {"name": "registry"},
            "caCertSecretRef": {"name": "registry"},
            "signingKeys": [key],
        }},
    });
    cluster.apply(&format!("{secret}\n{sync}")).await?;
    syncs(&root, &first, "first").await?;
    root.wait_for("/status/source/ociStatus/image", image)
        .await?;

    // The tag moves before the image is signed, as in most pipelines.
    let second = publisher
        .push("platform:live", &manifests(&root, "second"))
        .await?;
    fails(
        &root,
        &other,
        &format!("{second} has no signature"),
        "first",
    )
    .await?;
    publisher
        .sign(Cosign::Three, "ours", "platform", &second)
        .await;
    syncs(&root, &second, "second").await?;

    for (cosign, signed) in [(Cosign::Two, &first), (Cosign::Three, &second)] {
        let name = unique("forged");
        let forged = publisher
            .push("platform:live", &manifests(&root, &name))
            .await?;
        publisher.sign(cosign, "theirs", "platform", &forged).await;
        fails(
            &root,
            &other,
            &format!("{forged} is not signed by any"),
            "second",
        )
        .await?;
        publisher
            .copy_signatures(cosign, "platform", signed, &forged)
            .await;
        let cause = format!("{forged} has a signature that was made for another digest");
        fails(&root, &other, &cause, "second").await?;
    }

    drop(registry);
    fails(&root, &other, "Connection refused", "second").await?;
    cluster.delete("ConfigMap", &root.ns, "second").await?;
    cluster
        .wait_for("ConfigMap", &root.ns, "second", "/metadata/name", "second")
        .await?;
    assert!(!root.engine.log().contains(PASSWORD));
    Ok(())
}
