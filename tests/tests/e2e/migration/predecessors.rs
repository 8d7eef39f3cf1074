//! A cluster as Config Sync and Argo CD leave it: their CRDs, workloads, ownership markers, field
//! managers and status.

use anyhow::Result;
use serde_json::{Value, json};
use tandem_manifest::{Object, ownership::resource_id, yaml};
use tandem_tests::{
    git::{GitServer, Repo},
    platform::{ROOT_NAMESPACE, TENANT_NAMESPACE},
    sandbox::Sandbox,
};

const NAMESPACES: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: config-management-system}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: argocd}}";

const NAMESPACE_POLICIES: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: agents}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: deny, namespace: shop}, \
    spec: {podSelector: {}}}";

const REST_OF_SHOP: &str = "
{apiVersion: v1, kind: Service, metadata: {name: web, namespace: shop}, \
    spec: {selector: {app: web}, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Secret, metadata: {name: web, namespace: shop}, \
    stringData: {password: sesame}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: migrate, namespace: shop, annotations: {argocd.argoproj.io/hook: PreSync}}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: migrate, image: migrate}]}}}";

const STALL: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: stall, namespace: shop}, \
    data: {open: daily}}";

/// The repositories that the two tools were syncing.
pub struct Synced {
    pub platform: Repo,
    pub shop: Repo,
}

/// A workload with one container and nothing that can be left out.
pub fn plain(kind: &str, namespace: &str, name: &str) -> Object {
    let labels = json!({"app": name});
    let template = json!({
        "metadata": {"labels": labels},
        "spec": {"containers": [{"name": "main", "image": "main:1"}]},
    });
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    Object(json!({
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": namespace},
        "spec": spec,
    }))
}

/// A [`plain`] Deployment with a label, a probe and a sidecar. The server adds defaults to the last
/// two.
fn detailed(namespace: &str, name: &str) -> Object {
    let mut deployment = plain("Deployment", namespace, name);
    deployment.set_label("tier", "gold");
    deployment.0["spec"]["template"]["spec"]["containers"] = json!([
        {"name": "main", "image": "main:1", "readinessProbe": {"httpGet": {"port": 80}}},
        {"name": "sidecar", "image": "sidecar:1"},
    ]);
    deployment
}

fn objects(text: &str) -> Vec<Object> {
    yaml::documents("fixture", text.as_bytes())
        .unwrap()
        .into_iter()
        .map(|document| Object(document.value))
        .collect()
}

pub fn write(repo: &Repo, object: &Object) {
    repo.write(
        &format!("{}-{}.yaml", object.kind(), object.name()),
        yaml::to_string(&object.0),
    );
}

fn crd(group: &str, kind: &str, names: &[&str], schema: &Value, subresources: &Value) -> Object {
    let plural = format!("{}s", kind.to_lowercase());
    let version = |name: &&str| {
        json!({
            "name": name,
            "served": true,
            "storage": Some(name) == names.last(),
            "subresources": subresources,
            "schema": {"openAPIV3Schema": {"type": "object", "properties": schema}},
        })
    };
    Object(json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": names.iter().map(version).collect::<Value>(),
        },
    }))
}

/// Config Sync's schema knows none of Tandem's own fields, so the server drops them until the CRD
/// is replaced.
async fn install_tools(cluster: &Sandbox) -> Result<()> {
    let any = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let text = json!({"type": "string"});
    let only = |properties: Value| json!({"type": "object", "properties": properties});
    let git = only(json!({
        "repo": text,
        "branch": text,
        "revision": text,
        "dir": text,
        "auth": text,
        "period": text,
    }));
    let rootsync = json!({
        "spec": only(json!({
            "sourceFormat": text,
            "sourceType": {"type": "string", "default": "git"},
            "git": git,
            "override": any,
        })),
        "status": only(json!({
            "lastSyncedCommit": text,
            "reconciler": text,
            "observedGeneration": {"type": "integer"},
            "source": any,
            "rendering": any,
            "sync": any,
            "conditions": {"type": "array", "items": any},
        })),
    });
    let argo = json!({"spec": any, "status": any, "operation": any});
    let status = json!({"status": {}});
    let kubectl = cluster.manager("kubectl");
    for object in objects(NAMESPACES).into_iter().chain([
        crd(
            "configsync.gke.io",
            "RootSync",
            &["v1alpha1", "v1beta1"],
            &rootsync,
            &status,
        ),
        crd(
            "argoproj.io",
            "Application",
            &["v1alpha1"],
            &argo,
            &json!({}),
        ),
        crd(
            "argoproj.io",
            "AppProject",
            &["v1alpha1"],
            &argo,
            &json!({}),
        ),
        crd(
            "argoproj.io",
            "ApplicationSet",
            &["v1alpha1"],
            &argo,
            &status,
        ),
        plain("Deployment", ROOT_NAMESPACE, "reconciler-manager"),
        plain("Deployment", ROOT_NAMESPACE, "root-reconciler"),
        plain(
            "StatefulSet",
            TENANT_NAMESPACE,
            "argocd-application-controller",
        ),
    ]) {
        kubectl.apply_object(&object).await?;
    }
    Ok(())
}

/// Config Sync applies on the server side.
async fn sync_as_config_sync(cluster: &Sandbox, repo: &Repo, declared: Vec<Object>) -> Result<()> {
    declared.iter().for_each(|object| write(repo, object));
    let commit = repo.commit("Declare the platform");
    let sync = json!({
        "apiVersion": "configsync.gke.io/v1beta1",
        "kind": "RootSync",
        "metadata": {
            "name": "root-sync",
            "namespace": ROOT_NAMESPACE,
            "finalizers": ["configsync.gke.io/reconciler"],
        },
        "spec": {
            "sourceFormat": "unstructured",
            "git": {"repo": repo.url(), "branch": "main", "auth": "none"},
        },
    });
    cluster
        .manager("kubectl-client-side-apply")
        .create(&Object(sync))
        .await?;
    let reconciler = cluster.manager("configsync.gke.io");
    for mut object in declared {
        let id = resource_id(&object.id());
        let path = format!("{}-{}.yaml", object.kind(), object.name());
        object.set_label("app.kubernetes.io/managed-by", "configmanagement.gke.io");
        object.set_label("applyset.kubernetes.io/part-of", "applyset-0-v1");
        object.set_annotation("configmanagement.gke.io/managed", "enabled");
        object.set_annotation("configmanagement.gke.io/token", &commit);
        object.set_annotation("configmanagement.gke.io/source-path", &path);
        object.set_annotation("configsync.gke.io/manager", ":root");
        object.set_annotation("configsync.gke.io/resource-id", &id);
        object.set_annotation(
            "config.k8s.io/owning-inventory",
            "config-management-system_root-sync",
        );
        reconciler.apply_object(&object).await?;
    }
    let stage = json!({"commit": commit, "errorSummary": {}, "lastUpdate": "2026-01-01T00:00:00Z"});
    let status = json!({"status": {
        "observedGeneration": 1,
        "reconciler": "root-reconciler",
        "lastSyncedCommit": commit,
        "source": stage,
        "sync": stage,
        "conditions": [{
            "type": "Syncing",
            "status": "False",
            "reason": "Sync",
            "commit": commit,
            "errorSummary": {},
        }],
    }});
    reconciler
        .merge("RootSync", ROOT_NAMESPACE, "root-sync/status", status)
        .await?;
    Ok(())
}

/// Argo CD applies on the client side, which makes it the manager of the server's defaults too.
async fn sync_as_argo_cd(
    cluster: &Sandbox,
    declared: Vec<Object>,
    source: &Value,
    commit: &str,
) -> Result<()> {
    let controller = cluster.manager("argocd-controller");
    for mut object in declared {
        let tracking = format!(
            "shop:{}/{}:shop/{}",
            object.group(),
            object.kind(),
            object.name()
        );
        object.set_annotation("argocd.argoproj.io/tracking-id", &tracking);
        let applied = object.0.to_string();
        object.set_annotation("kubectl.kubernetes.io/last-applied-configuration", &applied);
        controller.create(&object).await?;
    }
    let then = "2026-01-01T00:00:00Z";
    let by = json!({"automated": true});
    let hook = json!({
        "group": "batch",
        "version": "v1",
        "kind": "Job",
        "namespace": "shop",
        "name": "migrate",
        "hookType": "PreSync",
        "hookPhase": "Succeeded",
        "syncPhase": "PreSync",
        "message": "done",
    });
    let status = json!({"status": {
        "sync": {
            "status": "Synced",
            "revision": commit,
            "comparedTo": {"source": source, "destination": {}},
        },
        "health": {"status": "Healthy", "lastTransitionTime": then},
        "resources": [{
            "version": "v1",
            "kind": "Service",
            "namespace": "shop",
            "name": "web",
            "status": "Synced",
        }],
        "history": [{
            "id": 7,
            "revision": commit,
            "source": source,
            "deployedAt": then,
            "initiatedBy": by,
        }],
        "operationState": {
            "operation": {
                "sync": {"revision": commit, "prune": true},
                "initiatedBy": by,
                "retry": {"limit": 5},
            },
            "phase": "Succeeded",
            "message": "successfully synced",
            "startedAt": then,
            "finishedAt": then,
            "syncResult": {"revision": commit, "source": source, "resources": [hook]},
        },
        "reconciledAt": then,
        "sourceType": "Directory",
        "resourceHealthSource": "appTree",
        "sourceHydrator": {},
    }});
    cluster
        .manager("argocd-application-controller")
        .merge("Application", TENANT_NAMESPACE, "shop", status)
        .await?;
    Ok(())
}

/// The set `stalls` has made the Application `stall-one`, which has the ConfigMap `shop/stall`.
async fn generate_as_argo_cd(cluster: &Sandbox, template: &Value) -> Result<()> {
    let set = cluster
        .get("ApplicationSet", TENANT_NAMESPACE, "stalls")
        .await?;
    let owner = json!({
        "apiVersion": set.api_version(),
        "kind": set.kind(),
        "name": set.name(),
        "uid": set.uid(),
        "controller": true,
        "blockOwnerDeletion": true,
    });
    let metadata = json!({
        "name": "stall-one",
        "namespace": TENANT_NAMESPACE,
        "ownerReferences": [owner],
        "finalizers": ["resources-finalizer.argocd.argoproj.io"],
    });
    let app = json!({
        "apiVersion": set.api_version(),
        "kind": "Application",
        "metadata": metadata,
        "spec": template,
    });
    cluster
        .manager("argocd-applicationset-controller")
        .create(&Object(app))
        .await?;
    let mut stall = objects(STALL).remove(0);
    stall.set_annotation(
        "argocd.argoproj.io/tracking-id",
        "stall-one:/ConfigMap:shop/stall",
    );
    cluster.manager("argocd-controller").create(&stall).await?;
    Ok(())
}

/// Config Sync manages the Deployment `agents/agent` and the Application `shop`, which has the
/// Deployment `shop/web`.
pub async fn settle(cluster: &Sandbox) -> Result<Synced> {
    install_tools(cluster).await?;
    let server = GitServer::start();
    let platform = server.repo("platform");
    let shop = server.repo("shop");
    let workloads = [objects(REST_OF_SHOP), vec![detailed("shop", "web")]].concat();
    workloads.iter().for_each(|object| write(&shop, object));
    let commit = shop.write("stall/all.yaml", STALL).commit("Open the shop");

    let source = json!({"repoURL": shop.url(), "path": ".", "targetRevision": "HEAD"});
    let destination = json!({"server": "https://kubernetes.default.svc", "namespace": "shop"});
    let argo = |kind: &str, finalizers: &[&str], spec: Value| {
        let metadata =
            json!({"name": "shop", "namespace": TENANT_NAMESPACE, "finalizers": finalizers});
        Object(json!({
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": kind,
            "metadata": metadata,
            "spec": spec,
        }))
    };
    let policy = json!({"automated": {"prune": true}});
    let app = json!({
        "project": "shop",
        "source": source,
        "destination": destination,
        "syncPolicy": policy,
    });
    let mut stall = app.clone();
    stall["source"]["path"] = json!("stall");
    let template = json!({"metadata": {"name": "stall-{{name}}"}, "spec": stall});
    let generators = json!([{"list": {"elements": [{"name": "one"}]}}]);
    let mut set = argo(
        "ApplicationSet",
        &[],
        json!({"generators": generators, "template": template}),
    );
    set.0["metadata"]["name"] = json!("stalls");
    let delivery = vec![
        set,
        argo(
            "AppProject",
            &[],
            json!({"sourceRepos": [shop.url()], "destinations": [destination]}),
        ),
        argo(
            "Application",
            &["resources-finalizer.argocd.argoproj.io"],
            app,
        ),
    ];
    sync_as_config_sync(
        cluster,
        &platform,
        [
            objects(NAMESPACE_POLICIES),
            vec![detailed("agents", "agent")],
            delivery,
        ]
        .concat(),
    )
    .await?;
    sync_as_argo_cd(cluster, workloads, &source, &commit).await?;
    generate_as_argo_cd(cluster, &stall).await?;
    cluster
        .wait_for("Job", "shop", "migrate", "/status/succeeded", 1)
        .await?;
    for (namespace, name) in [("agents", "agent"), ("shop", "web")] {
        let variable = json!([{
            "op": "add",
            "path": "/spec/template/spec/containers/0/env",
            "value": [{"name": "BY_HAND"}],
        }]);
        cluster
            .manager("kubectl-set")
            .json_patch("Deployment", namespace, name, variable)
            .await?;
        let status = ["rollout", "status", "deployment", name, "-n", namespace];
        cluster.admin().kubectl().args(status).succeeds().await;
    }
    Ok(Synced { platform, shop })
}
