//! The guard on a cluster with a webhook authorizer, as GKE has. `guard.rs` runs these scenarios.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use tandem_tests::sandbox::{Mock, Reply, Sandbox, TIMEOUT, eventually, within};
use tokio::time::timeout;

const NS: &str = "tenant-payments";
/// Less than the 30 s after which the API server gives up on a webhook.
const PROMPTLY: Duration = Duration::from_secs(20);

/// An authorizer that neither allows nor denies anything.
pub fn without_opinion() -> Mock {
    let authorizer = Mock::start();
    authorizer.answer(|_| no_opinion());
    authorizer
}

fn no_opinion() -> Reply {
    Reply::json(&json!({
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SubjectAccessReview",
        "status": {"allowed": false},
    }))
}

/// The users that the guard has asked about.
fn asked_about(authorizer: &Mock) -> Vec<String> {
    let reviews = authorizer.received().into_iter().map(|it| it.json());
    reviews
        .filter(|review| review["spec"]["resourceAttributes"]["resource"] == "guard")
        .filter_map(|review| review["spec"]["user"].as_str().map(Into::into))
        .collect()
}

/// An identity provider may let people choose their names, but their team's group remains.
pub async fn no_tenant_passes_as_the_control_plane(cluster: &Sandbox) -> Result<()> {
    let change = json!({"data": {"a": "b"}});
    for (user, groups) in [
        ("system:kube-scheduler", &["payments-devs"][..]),
        ("system:node:a", &["system:nodes", "payments-devs"]),
        ("system:serviceaccount:kube-system:a", &["payments-devs"]),
        ("ana", &["system:nodes", "payments-devs"]),
    ] {
        let client = cluster.user(user, groups).client();
        let answer = client.merge("ConfigMap", NS, "ca", change.clone()).await;
        let error = answer
            .err()
            .with_context(|| format!("{user} got through"))?;
        ensure!(error.message.contains("'tandem-guard'"), "{user}: {error}");
    }
    Ok(())
}

pub async fn a_hanging_one_stalls_neither_the_control_plane_nor_a_node(
    cluster: &Sandbox,
    authorizer: &Mock,
) -> Result<()> {
    // An add-on whose writes all three policies match. Without `bind`, RBAC itself would call the
    // webhook before it stored a RoleBinding.
    cluster
        .apply(&format!(
            "{{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, \
             metadata: {{name: add-on}}, rules: [{{apiGroups: ['', rbac.authorization.k8s.io], \
             resources: [services, rolebindings, clusterroles], verbs: ['*']}}]}}\n---\n\
             {{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, \
             metadata: {{name: add-on, namespace: {NS}}}, \
             roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: add-on}}, \
             subjects: [{{kind: ServiceAccount, namespace: kube-system, name: add-on}}]}}"
        ))
        .await?;
    let add_on = cluster.service_account("kube-system", "add-on").await?;
    let add_on = add_on.client();
    eventually("the binding takes effect", async || {
        Ok(add_on.list("Service", NS).await?)
    })
    .await;
    let scheduler = cluster.user("system:kube-scheduler", &[]).client();
    let node = cluster.user("system:node:a", &["system:nodes"]).client();
    let object = |api_version: &str, kind: &str, metadata: &str, rest: &str| {
        let text = format!(
            "{{apiVersion: {api_version}, kind: {kind}, metadata: {{{metadata}}}, {rest}}}"
        );
        let mut manifests = tandem_manifest::read::file("object.yaml", text.as_bytes()).unwrap();
        manifests.remove(0).object
    };
    let lease = |metadata| object("coordination.k8s.io/v1", "Lease", metadata, "");
    let own = format!("name: add-on-own, namespace: {NS}");
    let view = "roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}";
    let writes = [
        (
            &scheduler,
            lease("name: kube-scheduler, namespace: kube-system"),
        ),
        (&node, lease("name: a, namespace: kube-node-lease")),
        (
            &node,
            object("v1", "Node", "name: a", "spec: {unschedulable: true}"),
        ),
        (
            &add_on,
            object("v1", "Service", &own, "spec: {ports: [{port: 80}]}"),
        ),
        (
            &add_on,
            object("rbac.authorization.k8s.io/v1", "RoleBinding", &own, view),
        ),
    ];

    authorizer.answer(|_| no_opinion().after(TIMEOUT));
    for (client, object) in writes {
        let create_and_renew = async { client.replace(&client.create(&object).await?).await };
        timeout(PROMPTLY, create_and_renew)
            .await
            .with_context(|| format!("{} is stalled", object.id()))??;
    }
    let scale = json!({"spec": {"replicas": 2}});
    cluster.merge("Deployment", NS, "agent", scale).await?;
    cluster
        .wait_for("Deployment", NS, "agent", "/status/availableReplicas", 2)
        .await?;

    // A member's write does wait for it, so the mock is in use.
    let member = cluster.user("slow", &["payments-devs"]).client();
    let settings = object("v1", "ConfigMap", &own, "");
    tokio::select! {
        answer = member.create(&settings) => bail!("the authorizer was not awaited: {answer:?}"),
        asked = within(TIMEOUT, "the guard asks about the member", async || {
            ensure!(asked_about(authorizer).contains(&"slow".into()), "it has not");
            Ok(())
        }) => asked?,
    }
    // This covers the real controller manager, from the cluster's start.
    let mut asked = asked_about(authorizer);
    asked.retain(|user| user.contains(":kube-system:") && !user.ends_with(":a"));
    assert_eq!(asked, [""; 0]);
    Ok(())
}
