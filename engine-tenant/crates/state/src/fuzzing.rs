//! Mutated resources and settings: whatever a tenant or the platform can store, the engine reads or
//! refuses.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tandem_manifest::Object;
use tenant_model::{
    application::Application,
    appproject::AppProject,
    cluster, ignore,
    project::{DestinationRef, Project},
    repo_url::RepoUrl,
    rules::{directives::Directives, options::SyncOptions, retry, settings::AppSettings},
};

use crate::{health::Checks, source};

const PLACE: DestinationRef = DestinationRef {
    server: "https://kubernetes.default.svc",
    cluster: "in-cluster",
    namespace: "shop",
};

fn object(kind: &str, name: &str, field: &str, value: &Value) -> Object {
    Object(json!({"kind": kind, "metadata": {"namespace": "argocd", "name": name}, field: value}))
}

#[test]
fn fuzzed_projects_are_read_or_refused() {
    let window = json!({
        "kind": "deny",
        "schedule": "*/15 1-5 * JAN,dec MON-FRI",
        "duration": "1h30m",
        "timeZone": "UTC",
        "applications": ["w*"],
    });
    let spec = json!({
        "sourceRepos": ["https://example.com/{shop,web}/**", "!git@example.com:shop/[a-c]?.git"],
        "destinations": [{"server": "https://*", "namespace": "!kube-*"}],
        "sourceNamespaces": ["/^team-(a|b)+$/"],
        "clusterResourceWhitelist": [{"group": "*.k8s.io", "kind": "*"}],
        "syncWindows": [window],
        "roles": [
            {
                "name": "ci",
                "policies": ["p, proj:shop:ci, applications, sync, shop/*, allow"],
                "groups": ["user:ada"],
            },
        ],
    });
    tandem_fuzz::values(&[spec, json!({"syncWindows": [window]})], |spec| {
        let Ok(project) = Project::parse(
            &AppProject::new(object("AppProject", "shop", "spec", spec)),
            "argocd",
        ) else {
            return false;
        };
        let now = Timestamp::from_second(1_772_452_800).unwrap();
        assert!(
            project
                .check_sync_windows("web", PLACE, false, now)
                .next_change
                .is_none_or(|edge| edge > now)
        );
        project.permits_app_namespace("team-a").ok();
        project.warnings();
        true
    });
}

#[test]
fn fuzzed_applications_are_read_or_refused() {
    let project = object("AppProject", "shop", "spec", &json!({"sourceRepos": ["*"]}));
    let project = Project::parse(&AppProject::new(project), "argocd").unwrap();
    let helm = json!({
        "valueFiles": ["$values/a.yaml"],
        "values": "a: 1",
        "parameters": [{"name": "a.b[0]", "value": "1"}],
    });
    let spec = json!({
        "project": "shop",
        "destination": {"name": "in-cluster", "namespace": "shop"},
        "sources": [
            {
                "repoURL": "https://charts.example.com",
                "chart": "web",
                "targetRevision": "^1.2",
                "helm": helm,
            },
            {"repoURL": "git@example.com:shop/web.git", "ref": "values"},
            {
                "repoURL": "https://example.com/a",
                "path": "a/b",
                "directory": {"include": "{*.yaml,a/*}"},
            },
            {
                "repoURL": "https://example.com/a",
                "path": "c",
                "kustomize": {"images": ["a=b:1@sha256:00"]},
            },
        ],
        "syncPolicy": {
            "syncOptions": ["Prune=confirm"],
            "retry": {"limit": 3, "backoff": {"duration": "5s", "factor": 2, "maxDuration": "3m"}},
        },
        "ignoreDifferences": [
            {
                "group": "*",
                "kind": "Deployment",
                "jsonPointers": ["/spec/a~1b/0"],
                "jqPathExpressions": [".spec.a[]"],
            },
        ],
    });
    tandem_fuzz::values(&[spec], |spec| {
        let app = Application::new(object("Application", "web", "spec", spec));
        app.outline();
        let Ok(settings) = AppSettings::of(&app) else {
            return false;
        };
        settings.ignored.rules([("apps", "Deployment")]);
        if let Some(policy) = &settings.spec.sync_policy.retry {
            [0, 1, 70, u32::MAX]
                .into_iter()
                .for_each(|count| drop(retry::delay(policy, count)));
        }
        source::parse(&settings.spec.from, &project).is_ok()
    });
    let resources = json!([{"group": "apps", "kind": "Deployment", "name": "web"}]);
    let operation = json!({
        "sync": {"revision": "main", "prune": true, "resources": resources},
        "initiatedBy": {"username": "ada"},
    });
    tandem_fuzz::values(&[operation], |operation| {
        let app = Application::new(object("Application", "web", "operation", operation));
        app.operation().is_some_and(|operation| operation.is_ok())
    });
}

#[test]
fn fuzzed_annotations_durations_and_paths_are_read_or_refused() {
    let annotations = json!({
        "argocd.argoproj.io/hook": "PreSync,PostSync",
        "argocd.argoproj.io/hook-delete-policy": "HookSucceeded",
        "argocd.argoproj.io/sync-wave": "-5",
        "argocd.argoproj.io/sync-options": "Prune=false, Replace=true",
    });
    tandem_fuzz::values(
        &[
            annotations,
            json!({"helm.sh/hook": "pre-install", "helm.sh/hook-weight": "3"}),
        ],
        |annotations| {
            Directives::of(
                &Object(json!({"metadata": {"annotations": annotations}})),
                SyncOptions::default(),
            )
            .is_ok()
        },
    );
    tandem_fuzz::text(&["1h30m", "1.5s", "250ms", "30"], |text| {
        tandem_service::time::duration(text).is_ok()
    });
    let expressions = [
        r#".spec.containers[] | select(.name == "a") | .image"#,
        r#".data["a.b"]"#,
        ".webhooks[]?.x[0]",
    ];
    tandem_fuzz::text(&expressions, |text| {
        ignore::Expressions::default().read(text).is_ok()
    });
}

#[test]
fn a_fuzzed_repository_url_hides_no_user_in_its_host() {
    tandem_fuzz::text(
        &[
            "https://Example.com:443/shop/web.git/",
            "git@example.com:shop/web",
            "ssh://git@example.com:22/a",
        ],
        |text| {
            let Ok(url) = RepoUrl::parse(text) else {
                return false;
            };
            assert!(
                url.is_local() || !url.location().0.contains(['/', '@']),
                "{:?}",
                url.location()
            );
            true
        },
    );
}

#[test]
fn fuzzed_settings_are_read_or_refused() {
    let config = r#"{"bearerToken": "hush", "tlsClientConfig": {"insecure": true}}"#;
    let cluster = json!({
        "name": "edge",
        "server": "https://edge.example.com:6443/",
        "namespaces": "a, b",
        "config": config,
    });
    tandem_fuzz::values(&[cluster], |data| {
        let list = cluster::registered([&object("Secret", "edge", "stringData", data)]);
        list.iter().any(|cluster| cluster.server.contains("edge"))
    });
    let checks = json!({
        "resource.customizations.health.example.com_Widget":
            "return {status = 'Healthy', message = obj.kind}",
        "resource.customizations":
            "'*.example.com/*':\n  health.lua: |\n    return {status = 'Degraded'}\n",
    });
    tandem_fuzz::values(&[checks], |data| {
        Checks::parse(&object("ConfigMap", "argocd-cm", "data", data))
            .1
            .is_empty()
    });
    let policy = json!({
        "policy.csv":
            "# note\np, role:dev, applications, \"get\", shop/*, allow\ng, devs, role:dev\n",
        "policy.default": "role:dev",
    });
    tandem_fuzz::values(&[policy], |data| {
        tenant_model::rbac::RbacPolicy::of_platform(&[Arc::new(object(
            "ConfigMap",
            "argocd-rbac-cm",
            "data",
            data,
        ))])
        .1
        .is_empty()
    });
}
