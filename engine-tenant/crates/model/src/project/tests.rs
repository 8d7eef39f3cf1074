//! The project's rules, as tables.

use serde_json::{Value, json};
use tandem_manifest::{Object, ObjectId};

use super::*;
use crate::repo_url::RepoUrl;

const SERVER: &str = "https://kubernetes.default.svc";

fn parse(spec: Value) -> Result<Project, Vec<Problem>> {
    Project::parse(
        &AppProject::new(Object(
            json!({"kind": "AppProject", "metadata": {"name": "shop"}, "spec": spec}),
        )),
        "argocd",
    )
}

pub fn project(spec: Value) -> Project {
    parse(spec).unwrap()
}

pub(super) fn at(namespace: &str) -> DestinationRef<'_> {
    DestinationRef {
        server: SERVER,
        cluster: "in-cluster",
        namespace,
    }
}

#[test]
fn repositories_follow_globs_and_negations() {
    for (patterns, url, expected) in [
        (json!([]), "https://example.com/shop/web", false),
        (json!(["*"]), "https://example.com/shop/web", true),
        (
            json!(["https://Example.com/shop/web.git"]),
            "https://example.com/Shop/web",
            true,
        ),
        (
            json!(["https://example.com/shop/*"]),
            "https://example.com/shop/web.git",
            true,
        ),
        (
            json!(["https://example.com/*"]),
            "https://example.com/shop/web",
            false,
        ),
        (
            json!(["https://example.com/**"]),
            "https://example.com/shop/web",
            true,
        ),
        (
            json!(["https://example.com/**/web"]),
            "https://example.com/web",
            false,
        ),
        (
            json!(["https://example.com*/web"]),
            "https://example.com@example.org/web",
            false,
        ),
        (
            json!(["git@example.com:shop/*"]),
            "ssh://git@example.com/shop/web",
            true,
        ),
        (
            json!(["example.com/charts"]),
            "oci://example.com/charts",
            true,
        ),
        (
            json!(["!https://example.com/hr/*"]),
            "https://example.com/shop/web",
            true,
        ),
        (
            json!(["*", "!https://example.com/hr/*"]),
            "https://ci@example.com:443/HR/pay.git/",
            false,
        ),
        (json!(["*"]), "/srv/web", false),
        (
            json!(["/srv/*", "!https://example.com/*"]),
            "file:///srv/web",
            false,
        ),
        (json!(["example.com/charts"]), "example.com/charts", false),
        (json!(["file:///srv/web"]), "/srv/web", true),
    ] {
        let verdict =
            project(json!({"sourceRepos": patterns})).permits_repo(&RepoUrl::parse(url).unwrap());
        assert_eq!(
            verdict.is_ok(),
            expected,
            "{patterns} on {url}: {verdict:?}"
        );
    }
}

#[test]
fn destinations_follow_globs_and_negations() {
    let anywhere = json!({"server": "*", "namespace": "*"});
    for (entries, namespace, expected) in [
        (json!([]), "shop", false),
        (
            json!([{"server": SERVER, "namespace": "shop-*"}]),
            "shop-dev",
            true,
        ),
        (
            json!([{"server": SERVER, "namespace": "shop-*"}]),
            "kube-system",
            false,
        ),
        (
            json!([{"server": "https://other.example.com", "namespace": "*"}]),
            "shop",
            false,
        ),
        (json!([{"name": "in-*", "namespace": "shop"}]), "shop", true),
        (json!([{"namespace": "shop"}]), "shop", false),
        (
            json!([{"server": "*", "namespace": "!kube-*"}]),
            "shop",
            true,
        ),
        (
            json!([anywhere, {"server": "*", "namespace": "!kube-*"}]),
            "kube-system",
            false,
        ),
        (
            json!([anywhere, {"name": "in-cluster", "namespace": "!kube-*"}]),
            "kube-system",
            false,
        ),
        (
            json!([anywhere, {"name": "other", "namespace": "!kube-*"}]),
            "kube-system",
            true,
        ),
        (
            json!([anywhere, {"name": "!in-cluster", "namespace": "hr"}]),
            "shop",
            false,
        ),
        (
            json!([anywhere, {"server": format!("!{SERVER}"), "namespace": "hr"}]),
            "shop",
            true,
        ),
        (
            json!([anywhere, {"server": format!("!{SERVER}"), "namespace": "hr"}]),
            "hr",
            false,
        ),
        (
            json!([anywhere, {"server": format!("!{SERVER}/"), "namespace": "hr"}]),
            "hr",
            false,
        ),
        (
            json!([{"server": format!("{SERVER}/"), "namespace": "shop"}]),
            "shop",
            true,
        ),
    ] {
        let verdict = project(json!({"destinations": entries})).permits_destination(at(namespace));
        assert_eq!(
            verdict.is_ok(),
            expected,
            "{entries} on {namespace}: {verdict:?}"
        );
    }
}

#[test]
fn the_engines_namespace_must_be_named_without_a_wildcard() {
    for (pattern, expected) in [
        ("*", false),
        ("argo*", false),
        ("!shop", false),
        ("{argocd}", false),
        ("argocd", true),
    ] {
        let project = project(json!({
            "destinations": [
                {"server": "*", "namespace": pattern},
                {"name": "other", "namespace": "argocd"},
            ],
            "clusterResourceWhitelist": [{"group": "*", "kind": "*", "name": "*"}],
        }));
        assert_eq!(
            project.permits_destination(at("argocd")).is_ok(),
            expected,
            "{pattern}"
        );
        for id in [
            ObjectId::new("", "Secret", "argocd", "x"),
            ObjectId::of_namespace("argocd"),
        ] {
            assert_eq!(
                project.permits_object(at("shop"), &id).is_ok(),
                expected,
                "{pattern} on {id}"
            );
        }
    }
}

#[test]
fn the_four_kind_lists_decide_by_scope() {
    let policy = ObjectId::new("networking.k8s.io", "NetworkPolicy", "shop", "open");
    let role = ObjectId::new(
        "rbac.authorization.k8s.io",
        "ClusterRole",
        "",
        "shop-reader",
    );
    let all = json!([{"group": "*", "kind": "*"}]);
    let named =
        json!([{"group": "*", "kind": "NetworkPolicy"}, {"group": "*", "kind": "ClusterRole"}]);
    for (mut spec, expected) in [
        (json!({}), (true, false)),
        (json!({"namespaceResourceWhitelist": null}), (true, false)),
        (
            json!({"namespaceResourceWhitelist": [], "clusterResourceWhitelist": []}),
            (false, false),
        ),
        (
            json!({"namespaceResourceWhitelist": [{"group": "", "kind": "*"}]}),
            (false, false),
        ),
        (json!({"clusterResourceWhitelist": all}), (true, true)),
        (
            json!({"clusterResourceWhitelist": [{"group": "*", "kind": "*", "name": "shop-*"}]}),
            (true, true),
        ),
        (
            json!({"clusterResourceWhitelist": [{"group": "*", "kind": "*", "name": "hr-*"}]}),
            (true, false),
        ),
        (
            json!({"clusterResourceWhitelist": all, "clusterResourceBlacklist": all}),
            (true, false),
        ),
        (
            json!({"clusterResourceWhitelist": all, "namespaceResourceBlacklist": all}),
            (false, true),
        ),
        (
            json!({"clusterResourceWhitelist": all, "clusterResourceBlacklist": named}),
            (false, false),
        ),
        (
            json!({"clusterResourceWhitelist": all, "namespaceResourceBlacklist": named}),
            (false, false),
        ),
    ] {
        spec["destinations"] = json!([{"server": "*", "namespace": "shop"}]);
        let project = project(spec.clone());
        let permits = |id| project.permits_object(at("shop"), id).is_ok();
        assert_eq!((permits(&policy), permits(&role)), expected, "{spec}");
    }
}

#[test]
fn an_object_or_a_namespace_outside_the_destinations_is_refused() {
    let project = project(json!({
        "destinations": [{"server": "*", "namespace": "shop-*"}],
        "clusterResourceWhitelist": [
            {"kind": "Namespace"},
            {"kind": "Namespace", "name": "preview-*"},
        ],
    }));
    let refusal = |id: ObjectId| {
        project
            .permits_object(at("shop-dev"), &id)
            .err()
            .map(|problem| problem.code)
    };
    assert_eq!(refusal(ObjectId::of_namespace("shop-qa")), None);
    assert_eq!(refusal(ObjectId::of_namespace("preview-1")), None);
    assert_eq!(
        refusal(ObjectId::of_namespace("kube-system")),
        Some(code::DESTINATION_NOT_PERMITTED)
    );
    assert_eq!(
        refusal(ObjectId::new("", "Secret", "hr", "pay")),
        Some(code::DESTINATION_NOT_PERMITTED)
    );
}

#[test]
fn applications_come_from_the_engines_namespace_or_a_listed_one() {
    let project = project(json!({"sourceNamespaces": ["shop-*", "/^team-[0-9]+$/"]}));
    for (namespace, expected) in [
        ("argocd", true),
        ("shop-ci", true),
        ("team-7", true),
        ("team-x", false),
    ] {
        assert_eq!(
            project.permits_app_namespace(namespace).is_ok(),
            expected,
            "{namespace}"
        );
    }
}

#[test]
fn the_first_matching_account_counts_and_there_is_no_fallback() {
    assert_eq!(project(json!({})).service_account(at("shop")), Ok(None));
    let project = project(json!({"destinationServiceAccounts": [
        {"server": "*", "namespace": "shop", "defaultServiceAccount": "argocd:shop"},
        {"server": "*", "namespace": "{shop*,}", "defaultServiceAccount": "deployer"},
    ]}));
    assert_eq!(
        project.service_account(at("shop")),
        Ok(Some(("argocd".into(), "shop".into())))
    );
    assert_eq!(
        project.service_account(at("shop-qa")),
        Ok(Some(("shop-qa".into(), "deployer".into())))
    );
    for namespace in ["hr", ""] {
        assert_eq!(
            project.service_account(at(namespace)).unwrap_err().code,
            code::NO_DESTINATION_ACCOUNT
        );
    }
}

#[test]
fn orphans_that_are_ignored_refused_or_made_by_kubernetes_are_exempt() {
    let project = project(json!({
        "orphanedResources": {"warn": true, "ignore": [{"name": "tls-*"}]},
        "namespaceResourceBlacklist": [{"kind": "LimitRange"}],
    }));
    assert!(project.warns_of_orphans());
    for (kind, name, expected) in [
        ("Secret", "tls-web", true),
        ("LimitRange", "limits", true),
        ("ServiceAccount", "default", true),
        ("ConfigMap", "kube-root-ca.crt", true),
        ("Service", "kubernetes", false),
        ("ConfigMap", "unmanaged", false),
    ] {
        assert_eq!(
            project.exempts_orphan(&ObjectId::new("", kind, "shop", name)),
            expected,
            "{kind} {name}"
        );
    }
}

#[test]
fn a_project_that_is_not_fully_understood_is_refused_by_field() {
    let window = |field: &str, value| {
        let mut window = json!({"kind": "deny", "schedule": "0 0 * * *", "duration": "1h"});
        window[field] = Value::from(value);
        json!({"syncWindows": [window]})
    };
    for (spec, field) in [
        (
            json!({"namespaceResourceBlackList": []}),
            "spec.namespaceResourceBlackList",
        ),
        (
            json!({"sourceIntegrity": {"git": {}}}),
            "spec.sourceIntegrity",
        ),
        (
            json!({"destinations": [{"namespaces": ["a"]}]}),
            "spec.destinations[0].namespaces",
        ),
        (
            json!({"destinations": [{"namespace": "!*"}]}),
            "spec.destinations[0]",
        ),
        (json!({"sourceRepos": "*"}), "spec.sourceRepos"),
        (json!({"sourceRepos": ["*", "![a"]}), "spec.sourceRepos[1]"),
        (
            json!({"namespaceResourceBlacklist": [{"group": "apps"}]}),
            "spec.namespaceResourceBlacklist[0]",
        ),
        (
            json!({"destinationServiceAccounts": [{"defaultServiceAccount": "a:b:c"}]}),
            "defaultServiceAccount",
        ),
        (
            json!({"signatureKeys": [{"keyID": "ABC"}]}),
            "spec.signatureKeys[0].keyID",
        ),
        (window("kind", "Deny"), "spec.syncWindows[0].kind"),
        (
            window("schedule", "0 0 0 * * *"),
            "spec.syncWindows[0].schedule",
        ),
        (window("duration", "1d"), "spec.syncWindows[0].duration"),
        (window("duration", "-1h"), "spec.syncWindows[0].duration"),
        (
            window("timeZone", "Europe/Roma"),
            "spec.syncWindows[0].timeZone",
        ),
    ] {
        let problems = parse(spec.clone()).unwrap_err();
        assert!(
            problems.len() == 1 && problems[0].message.contains(field),
            "{spec}: {problems:?}"
        );
    }
}

#[test]
fn settings_without_effect_are_named_and_stop_nothing() {
    let notices = project(json!({
        "roles": [{"name": "ci", "jwtTokens": [{"iat": 1}]}],
        "syncWindows": [{"kind": "deny", "schedule": "0 0 * * *", "duration": "1h"}],
    }))
    .warnings();
    assert!(
        notices[0].message.contains("spec.roles")
            && notices[1].message.contains("spec.syncWindows[0]")
    );
}

#[test]
fn the_crd_keeps_unknown_fields_and_adds_no_defaults() {
    let version = &serde_json::to_value(crd()).unwrap()["spec"]["versions"][0];
    let root = &version["schema"]["openAPIV3Schema"];
    let spec = &root["properties"]["spec"];
    for schema in [spec, &spec["properties"]["destinations"]["items"]] {
        assert_eq!(schema["x-kubernetes-preserve-unknown-fields"], true);
    }
    assert!(!spec.to_string().contains(r#""default":"#));
    assert!(version["subresources"]["status"].is_null());
}
