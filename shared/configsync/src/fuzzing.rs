//! Mutated platform repositories and RootSyncs.

use std::collections::HashSet;

use serde_json::json;
use tandem_manifest::{Object, read};

use crate::{desired::Draft, rootsync::Config};

#[test]
fn a_fuzzed_repository_is_refused_or_declares_each_object_once() {
    let object = |api_version: &str, kind: &str, metadata, spec| {
        json!({
            "apiVersion": api_version,
            "kind": kind,
            "metadata": metadata,
            "spec": spec,
        })
    };
    let tenant = json!({
        "namespaces": ["shop"],
        "repos": ["https://example.com/shop.git"],
        "quota": {"requests.cpu": "8", "limits.memory": "16Gi"},
        "members": [{"group": "devs", "role": "edit"}],
        "apps": [{"name": "web", "path": "apps/web"}],
    });
    let expression = json!({"key": "tier", "operator": "In", "values": ["a"]});
    let selector = json!({"selector": {"matchExpressions": [expression]}});
    let annotations = json!({
        "configmanagement.gke.io/namespace-selector": "tiers",
        "configsync.gke.io/cluster-name-selector": "edge, hub",
        "config.kubernetes.io/depends-on": "/Namespace/other",
    });
    let items = [
        object(
            "tandem.gitops/v1alpha1",
            "Tenant",
            json!({"name": "shop"}),
            tenant,
        ),
        object(
            "configmanagement.gke.io/v1",
            "NamespaceSelector",
            json!({"name": "tiers"}),
            selector,
        ),
        object(
            "v1",
            "Namespace",
            json!({"name": "other", "labels": {"tier": "a"}}),
            json!({}),
        ),
        object(
            "v1",
            "ResourceQuota",
            json!({"name": "quota", "annotations": annotations}),
            json!({}),
        ),
    ];
    tandem_fuzz::values(&[json!(items)], |items| {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
        let declared = Draft::new("root-sync", read::file("all.json", list.as_bytes()))
            .expand("root-sync", Some("hub"));
        let Ok(desired) = declared.and_then(|declared| declared.resolve(&declared.known_scopes()))
        else {
            return false;
        };
        let ids: HashSet<_> = desired.targets.iter().map(|target| &target.id).collect();
        assert_eq!(ids.len(), desired.targets.len());
        true
    });
}

#[test]
fn fuzzed_root_syncs_are_read_or_refused() {
    let git = json!({
        "repo": "https://example.com/a.git",
        "dir": "a/b",
        "period": "1m30.5s",
        "auth": "token",
        "secretRef": {"name": "a"},
    });
    let spec =
        json!({"sourceFormat": "unstructured", "git": git, "override": {"reconcileTimeout": "5m"}});
    let helm = json!({
        "repo": "oci://example.com/charts",
        "chart": "db",
        "auth": "none",
        "version": "^1.2",
        "values": {"a": {"b": null}},
    });
    let oci = json!({"image": "example.com/a:v1", "auth": "gcenode", "period": "1m"});
    let specs = [
        spec,
        json!({"sourceType": "helm", "helm": helm}),
        json!({"sourceType": "oci", "oci": oci}),
    ];
    tandem_fuzz::values(&specs, |spec| {
        let source = Config::of(&Object(json!({"spec": spec}))).source;
        source.is_ok_and(|source| {
            source.location();
            source.upstream(&[]).ok();
            true
        })
    });
}
