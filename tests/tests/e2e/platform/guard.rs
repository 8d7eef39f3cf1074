//! The guard, against each confined identity. No engine runs here, so nothing that gets through is
//! repaired unseen.
//!
//! Each identity is given the RBAC permissions to do what it tries, and each refusal must come from
//! the guard.

use std::sync::Arc;

use anyhow::{Result, ensure};
use http::Method;
use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_tests::{
    platform::{ROOT_NAMESPACE, Repos, TENANT_NAMESPACE},
    sandbox::{ApiError, Client, Sandbox, SharedFixture, eventually, unique},
};

use super::authorizer;

const NS: &str = "tenant-payments";
const OWNED: &str = "the platform repository owns this object";

const PLATFORMS_OBJECTS: &str = "
{apiVersion: v1, kind: ConfigMap, metadata: {name: ca, namespace: tenant-payments, \
    labels: {set: platform}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: absent, namespace: tenant-payments}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: for-admins, namespace: tenant-payments}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: unclaimed, namespace: tools}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: tools}}
---
{apiVersion: v1, kind: Service, metadata: {name: agent, namespace: tenant-payments}, \
    spec: {ports: [{port: 80}]}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: rollouts.argoproj.io}
spec:
  group: argoproj.io
  scope: Namespaced
  names: {kind: Rollout, plural: rollouts}
  versions:
    - {name: v1alpha1, served: true, storage: true,
       schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
---
";

fn deployment(name: &str) -> String {
    format!(
        "apiVersion: apps/v1
kind: Deployment
metadata: {{name: {name}, namespace: {NS}}}
spec:
  selector: {{matchLabels: {{app: {name}}}}}
  template:
    metadata: {{labels: {{app: {name}}}}}
    spec:
      securityContext: {{runAsNonRoot: true, seccompProfile: {{type: RuntimeDefault}}}}
      containers:
        - {{name: main, image: main, securityContext: {{allowPrivilegeEscalation: false, \
            capabilities: {{drop: [ALL]}}}}}}
"
    )
}

fn binding(namespace: &str, role: &str, subject: &str) -> String {
    format!(
        "{{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, \
         metadata: {{name: {}, namespace: {namespace}}},
          roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: '{role}'}}, \
              subjects: [{{{subject}}}]}}",
        unique("grant")
    )
}

fn config_map(mut metadata: Value) -> Object {
    metadata["namespace"] = NS.into();
    Object(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}))
}

fn touch() -> Value {
    json!({"metadata": {"labels": {"touched": unique("at")}}})
}

async fn install(cluster: Sandbox) -> Result<Sandbox> {
    let repos = Repos::publish().await?;
    repos
        .platform
        .write(
            "extra.yaml",
            PLATFORMS_OBJECTS.to_owned() + &deployment("agent"),
        )
        .commit("Add an agent");
    repos.bootstrap(&cluster).succeeds().await;
    cluster.delete("ConfigMap", NS, "absent").await?;
    for (namespace, account) in [(TENANT_NAMESPACE, "engine-tenant"), (NS, "worker")] {
        let subject = format!("kind: ServiceAccount, namespace: {namespace}, name: {account}");
        cluster
            .apply(&binding(NS, "tandem:tenant-deployer", &subject))
            .await?;
    }
    for (who, client) in confined(&cluster).await? {
        eventually("the guard is loaded", async || {
            refused(
                who,
                OWNED,
                client.merge("ConfigMap", NS, "for-admins", touch()).await,
            )
        })
        .await;
    }
    Ok(cluster)
}

async fn guarded() -> Result<Arc<Sandbox>> {
    static CLUSTER: SharedFixture<Sandbox> = SharedFixture::new();
    CLUSTER
        .get(async { install(Sandbox::private().await).await })
        .await
}

async fn engine(cluster: &Sandbox) -> Result<Client> {
    Ok(cluster
        .service_account(TENANT_NAMESPACE, "engine-tenant")
        .await?
        .client())
}

async fn deployer(cluster: &Sandbox) -> Result<Client> {
    Ok(cluster
        .service_account(TENANT_NAMESPACE, "tenant-payments")
        .await?
        .client())
}

fn member(cluster: &Sandbox) -> Client {
    cluster.user("ana", &["payments-devs"]).client()
}

async fn confined(cluster: &Sandbox) -> Result<[(&'static str, Client); 4]> {
    Ok([
        ("the tenant engine", engine(cluster).await?),
        ("the tenant's account", deployer(cluster).await?),
        ("a member", member(cluster)),
        (
            "a workload",
            cluster.service_account(NS, "worker").await?.client(),
        ),
    ])
}

fn refused<T>(who: &str, cause: &str, answer: Result<T, ApiError>) -> Result<()> {
    let error = answer.err();
    let is_expected = error
        .as_ref()
        .is_some_and(|error| error.code == 403 && error.message.contains(cause));
    ensure!(
        is_expected,
        "{who} should have been told {cause:?}, but got {error:?}"
    );
    Ok(())
}

async fn delete_all(client: &Client, label: &str) -> Result<Object, ApiError> {
    client
        .request(
            Method::DELETE,
            &format!("/api/v1/namespaces/{NS}/configmaps?labelSelector={label}"),
            None,
        )
        .await
}

async fn scale(client: &Client, name: &str) -> Result<Object, ApiError> {
    client
        .merge(
            "Deployment",
            NS,
            &format!("{name}/scale"),
            json!({"spec": {"replicas": 0}}),
        )
        .await
}

async fn autoscale(client: &Client, name: &str) -> Result<Object, ApiError> {
    let autoscaler = json!({
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": unique("scaler"), "namespace": NS},
        "spec": {
            "maxReplicas": 9,
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
        },
    });
    client.create(&Object(autoscaler)).await
}

async fn assert_platform_is_out_of_reach(cluster: &Sandbox) -> Result<()> {
    let before = cluster.get("ConfigMap", NS, "ca").await?;
    for (who, client) in confined(cluster).await? {
        refused(
            who,
            OWNED,
            client
                .merge("ConfigMap", NS, "ca", json!({"data": {"a": "b"}}))
                .await,
        )?;
        refused(
            who,
            OWNED,
            client
                .merge(
                    "ConfigMap",
                    NS,
                    "ca",
                    json!({"metadata": {"annotations": null}}),
                )
                .await,
        )?;
        refused(
            who,
            OWNED,
            client.replace(&config_map(json!({"name": "ca"}))).await,
        )?;
        refused(who, OWNED, client.delete("ConfigMap", NS, "ca").await)?;
        refused(who, OWNED, delete_all(&client, "set%3Dplatform").await)?;
        refused(who, OWNED, scale(&client, "agent").await)?;
        refused(
            who,
            OWNED,
            client.create(&config_map(json!({"name": "absent"}))).await,
        )?;
        refused(
            who,
            OWNED,
            client
                .apply_object(&config_map(json!({"name": "absent"})))
                .await,
        )?;
        refused(
            who,
            "this autoscaler's target",
            autoscale(&client, "agent").await,
        )?;
    }
    assert_eq!(cluster.get("ConfigMap", NS, "ca").await?.0, before.0);
    Ok(())
}

#[tokio::test]
async fn no_confined_identity_updates_deletes_scales_or_pre_empts_roots_objects() -> Result<()> {
    let cluster = &*guarded().await?;
    assert_platform_is_out_of_reach(cluster).await
}

#[tokio::test]
async fn each_confined_identity_does_all_that_to_its_own_objects() -> Result<()> {
    let cluster = &*guarded().await?;
    for (_, client) in confined(cluster).await? {
        let name = unique("own");
        let labels = json!({&name: "", "tandem.gitops/engine": "tenant"});
        client.create(&config_map(json!({"name": name}))).await?;
        client.merge("ConfigMap", NS, &name, touch()).await?;
        client.delete("ConfigMap", NS, &name).await?;
        client
            .create(&config_map(
                json!({"generateName": "own-", "labels": labels}),
            ))
            .await?;
        assert_eq!(delete_all(&client, &name).await?.list("/items").len(), 1);
        client.apply(&deployment(&name)).await?;
        scale(&client, &name).await?;
        autoscale(&client, &name).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_rollout_may_name_only_the_tenants_own_deployment_and_services() -> Result<()> {
    let specs = |last: &str| {
        let ping_pong = json!({"pingService": "c", "pongService": last});
        [
            json!({"workloadRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": last}}),
            json!({"strategy": {"blueGreen": {"activeService": last}}}),
            json!({"strategy": {"blueGreen": {"activeService": "a", "previewService": last}}}),
            json!({"strategy": {"canary": {"stableService": last}}}),
            json!({"strategy": {"canary": {"stableService": "a", "canaryService": last}}}),
            json!({"strategy": {"canary": {"pingPong": {"pingService": last}}}}),
            json!({
                "strategy": {
                    "canary": {"stableService": "a", "canaryService": "b", "pingPong": ping_pong},
                },
            }),
        ]
    };
    let rollout = |spec: Value| {
        let metadata = json!({"name": unique("rollout"), "namespace": NS});
        Object(json!({
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "Rollout",
            "metadata": metadata,
            "spec": spec,
        }))
    };
    let cluster = &*guarded().await?;
    for (who, client) in confined(cluster).await? {
        for (own, roots) in specs("own").into_iter().zip(specs("agent")) {
            client.create(&rollout(own)).await?;
            refused(
                who,
                "that this Rollout names",
                client.create(&rollout(roots)).await,
            )?;
        }
    }
    Ok(())
}

fn service(name: &str, addresses: &[&str]) -> Object {
    let spec = json!({"ports": [{"port": 80}], "externalIPs": addresses});
    Object(json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "namespace": NS},
        "spec": spec,
    }))
}

#[tokio::test]
async fn no_confined_identity_takes_the_traffic_for_an_address_or_for_roots_service() -> Result<()>
{
    const ADDRESSES: [&str; 2] = ["192.0.2.1", "192.0.2.2"];
    let cluster = &*guarded().await?;
    let rules = "[{apiGroups: ['', discovery.k8s.io], resources: [services/status, endpoints, \
     endpointslices], verbs: ['*']}]";
    let role =
        "apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: traffic}";
    cluster
        .apply(&format!("{{{role}, rules: {rules}}}"))
        .await?;
    cluster
        .apply(&binding(
            NS,
            "traffic",
            "kind: Group, name: 'system:authenticated'",
        ))
        .await?;
    let room =
        json!({"spec": {"hard": {"services.loadbalancers": "4", "services.nodeports": "4"}}});
    cluster.merge("ResourceQuota", NS, "tenant", room).await?;
    let slice = |service: &str| {
        let metadata = json!({
            "name": unique("slice"),
            "namespace": NS,
            "labels": {"kubernetes.io/service-name": service},
        });
        Object(json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": metadata,
            "addressType": "IPv4",
        }))
    };
    let endpoints = |name: &str| {
        Object(json!({
            "apiVersion": "v1",
            "kind": "Endpoints",
            "metadata": {"name": name, "namespace": NS},
        }))
    };
    for (who, client) in confined(cluster).await? {
        let name = &unique("own");
        eventually("the binding takes effect", async || {
            Ok(client.create(&slice(name)).await?)
        })
        .await;
        client.create(&endpoints(name)).await?;
        refused(
            who,
            "owns the Service",
            client.create(&slice("agent")).await,
        )?;
        refused(
            who,
            "owns the Service",
            client.create(&endpoints("agent")).await,
        )?;

        refused(
            who,
            "externalIPs",
            client.create(&service(name, &ADDRESSES)).await,
        )?;
        client.create(&service(name, &[])).await?;
        let change = async |spec| {
            client
                .merge("Service", NS, name, json!({"spec": spec}))
                .await
        };
        refused(
            who,
            "externalIPs",
            change(json!({"externalIPs": ADDRESSES})).await,
        )?;
        // What an admin has set may be kept or removed, but not moved to another port.
        cluster
            .merge(
                "Service",
                NS,
                name,
                json!({"spec": {"externalIPs": ADDRESSES}}),
            )
            .await?;
        client.merge("Service", NS, name, touch()).await?;
        refused(
            who,
            "externalIPs",
            change(json!({"ports": [{"port": 53}]})).await,
        )?;
        change(json!({"externalIPs": null})).await?;

        let balancer = json!({"type": "LoadBalancer"});
        eventually("the quota has room", async || {
            Ok(change(balancer.clone()).await?)
        })
        .await;
        let status = format!("{name}/status");
        let balanced = json!({"status": {"loadBalancer": {"ingress": [{"ip": ADDRESSES[0]}]}}});
        refused(
            who,
            "status.loadBalancer",
            client.merge("Service", NS, &status, balanced.clone()).await,
        )?;
        cluster.merge("Service", NS, &status, balanced).await?;
        client.merge("Service", NS, name, touch()).await?;
        client.delete("Service", NS, name).await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_account_with_another_role_passes_it_on_only_where_the_pods_are_not_confined()
-> Result<()> {
    let cluster = &*guarded().await?;
    let add_ons = cluster.namespace("add-ons").await?;
    for role in ["admin", "cluster-admin"] {
        let client = cluster
            .service_account(TENANT_NAMESPACE, role)
            .await?
            .client();
        let everywhere = binding(
            "''",
            role,
            &format!("kind: ServiceAccount, namespace: argocd, name: {role}"),
        );
        cluster
            .apply(&everywhere.replace("kind: RoleBinding", "kind: ClusterRoleBinding"))
            .await?;
        let grant = async |namespace| {
            client
                .apply(&binding(namespace, "view", "kind: User, name: eve"))
                .await
        };
        eventually("the binding takes effect", async || {
            Ok(grant(&add_ons).await?)
        })
        .await;
        refused(role, "may bind only", grant(NS).await)?;
        let mut exposed = service(&unique("exposed"), &["192.0.2.1"]);
        refused(role, "externalIPs", client.create(&exposed).await)?;
        exposed.set_namespace(&add_ons);
        assert_eq!(
            client.create(&exposed).await.is_ok(),
            role == "cluster-admin"
        );
    }
    Ok(())
}

#[tokio::test]
async fn no_confined_identity_forges_roots_ownership_markers() -> Result<()> {
    let cluster = &*guarded().await?;
    for (who, client) in confined(cluster).await? {
        let name = client
            .create(&config_map(json!({"name": unique("own")})))
            .await?
            .name()
            .to_owned();
        for (map, key, value) in [
            ("annotations", "configmanagement.gke.io/managed", "enabled"),
            (
                "annotations",
                "configsync.gke.io/resource-id",
                &format!("_configmap_{NS}_{name}"),
            ),
            ("annotations", "configsync.gke.io/manager", ":root"),
            ("labels", "tandem.gitops/engine", "root"),
            ("labels", "tandem.gitops/claims", "v1"),
        ] {
            let forged = config_map(json!({"name": unique("forged"), map: {key: value}}));
            refused(who, "ownership marks", client.create(&forged).await)?;
            let patch = json!({"metadata": {map: {key: value}}});
            refused(
                who,
                "ownership marks",
                client.merge("ConfigMap", NS, &name, patch).await,
            )?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_tenant_cannot_unconfine_itself_drop_the_claims_or_grant_outsiders_access() -> Result<()>
{
    let who = "the tenant's account";
    let cluster = &*guarded().await?;
    let client = deployer(cluster).await?;
    for (kind, name) in [
        ("RoleBinding", "tandem:tenant-confined"),
        ("RoleBinding", "tandem:claims:root-sync:0"),
        ("Role", "tandem:claims:root-sync:0"),
    ] {
        refused(who, OWNED, client.delete(kind, NS, name).await)?;
    }
    for outsider in [
        "kind: User, name: eve",
        "kind: Group, name: 'system:authenticated'",
        "kind: ServiceAccount, namespace: tenant-storefront, name: default",
    ] {
        refused(
            who,
            "may bind only",
            client
                .apply(&binding(NS, "tandem:tenant-view", outsider))
                .await,
        )?;
    }
    client
        .apply(&binding(
            NS,
            "tandem:tenant-view",
            "kind: ServiceAccount, name: reader",
        ))
        .await?;
    Ok(())
}

#[tokio::test]
async fn ownership_markers_alone_stop_a_tenant_engine_that_was_given_too_much() -> Result<()> {
    let cluster = &*guarded().await?;
    let who = "the tenant engine";
    let client = engine(cluster).await?;
    assert_eq!(cluster.list("Role", "tools").await?, []);
    cluster
        .apply(&binding(
            "tools",
            "cluster-admin",
            "kind: ServiceAccount, namespace: argocd, name: engine-tenant",
        ))
        .await?;
    eventually("the binding takes effect", async || {
        Ok(client.get("Namespace", "", "tools").await?)
    })
    .await;
    refused(
        who,
        OWNED,
        client.delete("ConfigMap", "tools", "unclaimed").await,
    )?;
    refused(
        who,
        OWNED,
        client.merge("Namespace", "", "tools", touch()).await,
    )?;

    let mut copy = cluster.get("ConfigMap", "tools", "unclaimed").await?;
    copy.0["metadata"] = json!({
        "name": "copy",
        "namespace": "tools",
        "annotations": copy.0["metadata"]["annotations"],
    });
    cluster.create(&copy).await?;
    client.merge("ConfigMap", "tools", "copy", touch()).await?;
    Ok(())
}

#[tokio::test]
async fn the_tenant_engine_reports_on_roots_applications_but_cannot_redefine_them() -> Result<()> {
    let who = "the tenant engine";
    let cluster = &*guarded().await?;
    let client = engine(cluster).await?;
    let patch = async |patch: Value| {
        client
            .merge("Application", TENANT_NAMESPACE, "payments-api", patch)
            .await
    };
    let annotate = |key: &str, value: Value| json!({"metadata": {"annotations": {key: value}}});
    patch(json!({"status": {"sync": {"status": "Synced"}}})).await?;
    patch(json!({"operation": {"sync": {"revision": "main"}}})).await?;
    patch(json!({"operation": null})).await?;
    patch(json!({"metadata": {"finalizers": null}})).await?;
    patch(annotate("argocd.argoproj.io/refresh", "hard".into())).await?;
    patch(annotate("argocd.argoproj.io/refresh", Value::Null)).await?;
    for change in [
        json!({"spec": {"project": "storefront"}}),
        touch(),
        annotate("client.lifecycle.config.k8s.io/deletion", "detach".into()),
        annotate("configmanagement.gke.io/managed", Value::Null),
        json!({
            "metadata": {
                "ownerReferences": [{
                    "apiVersion": "v1",
                    "kind": "Secret",
                    "name": "gone",
                    "uid": "1",
                }],
            },
        }),
    ] {
        refused(who, OWNED, patch(change).await)?;
    }
    refused(
        who,
        OWNED,
        client
            .delete("Application", TENANT_NAMESPACE, "payments-api")
            .await,
    )?;
    let widen = json!({"spec": {"sourceRepos": ["*"]}});
    refused(
        who,
        OWNED,
        client
            .merge("AppProject", TENANT_NAMESPACE, "payments", widen)
            .await,
    )
}

#[tokio::test]
async fn rbac_keeps_a_tenant_from_its_own_bounds_and_from_its_neighbours() -> Result<()> {
    let cluster = &*guarded().await?;
    let open = "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: open}, \
        spec: {ingress: [{}]}}";
    for (who, client) in confined(cluster).await? {
        refused(who, "cannot patch", client.apply_in(NS, open).await)?;
        refused(
            who,
            "cannot delete",
            client.delete("ResourceQuota", NS, "tenant").await,
        )?;
        refused(
            who,
            "cannot patch",
            client.merge("Namespace", "", NS, touch()).await,
        )?;
        refused(
            who,
            "cannot list",
            client.list("Secret", "tenant-storefront").await,
        )?;
    }
    let who = "a member";
    let client = member(cluster);
    client
        .get("Application", TENANT_NAMESPACE, "payments-api")
        .await?;
    refused(
        who,
        "cannot patch",
        client
            .merge("Application", TENANT_NAMESPACE, "payments-api", touch())
            .await,
    )?;
    refused(
        who,
        "cannot get",
        client
            .get("Application", TENANT_NAMESPACE, "storefront-web")
            .await,
    )?;
    let auditor = cluster.user("bo", &["auditors"]).client();
    auditor.list("Pod", NS).await?;
    refused(
        "an auditor",
        "cannot list",
        auditor.list("Secret", NS).await,
    )
}

#[tokio::test]
async fn admins_and_the_control_plane_are_not_hindered() -> Result<()> {
    let cluster = &*guarded().await?;
    let root = cluster
        .service_account(ROOT_NAMESPACE, "engine-root")
        .await?;
    let admin_and_member = cluster.user("cy", &["system:masters", "payments-devs"]);
    for access in [root, admin_and_member, cluster.cluster_admin().await?] {
        access
            .client()
            .merge("ConfigMap", NS, "for-admins", touch())
            .await?;
    }
    cluster
        .wait_for("Deployment", NS, "agent", "/status/availableReplicas", 1)
        .await?;
    cluster
        .wait_for(
            "ResourceQuota",
            NS,
            "tenant",
            "/status/hard/requests.cpu",
            "8",
        )
        .await?;
    Ok(())
}

#[tokio::test]
async fn the_guard_outlasts_a_restart_a_namespaces_deletion_and_a_hanging_authorizer() -> Result<()>
{
    let authorizer = authorizer::without_opinion();
    let cluster = install(Sandbox::with_authorizer(&authorizer).await?).await?;
    cluster.delete("Namespace", "", "tenant-storefront").await?;
    cluster
        .wait_gone("Namespace", "", "tenant-storefront")
        .await?;
    let admin = cluster.cluster_admin().await?;
    cluster.restart_api_server().await?;
    admin
        .client()
        .merge("ConfigMap", NS, "for-admins", touch())
        .await?;
    assert_platform_is_out_of_reach(&cluster).await?;
    authorizer::no_tenant_passes_as_the_control_plane(&cluster).await?;
    authorizer::a_hanging_one_stalls_neither_the_control_plane_nor_a_node(&cluster, &authorizer)
        .await
}
