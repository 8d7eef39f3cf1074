use std::sync::Arc;

use serde_json::{Value, json};
use tandem_manifest::{Object, Owner};

use super::{
    Grant,
    decide::{Decision, MAX_PER_NAMESPACE, Platform},
};

const PLATFORM: Platform = Platform {
    root_namespace: "root",
    tenant_namespace: "argocd",
    cluster_name: Some("east"),
};

/// A RepoSync that was created in `year`, and that the RootSync `owner` declares unless it is
/// empty.
fn reposync(namespace: &str, name: &str, year: u32, owner: &str) -> Arc<Object> {
    let mut sync = Object(json!({
        "apiVersion": "configsync.gke.io/v1beta1",
        "kind": "RepoSync",
        "metadata": {"namespace": namespace, "name": name, "creationTimestamp": year.to_string()},
        "spec": {"git": {"auth": "token", "secretRef": {"name": "login"}}},
    }));
    if !owner.is_empty() {
        Owner::Root(owner.into()).set_ownership_markers(&mut sync, "");
    }
    sync.into()
}

fn decide(syncs: &[Arc<Object>], bindings: &[Arc<Object>]) -> Vec<Decision> {
    let root_sync = |name: &str, overrides: Value| {
        let git = json!({"repo": "https://git.example.com/a.git", "auth": "none"});
        let spec = json!({"git": git, "override": overrides});
        Arc::new(Object(json!({"metadata": {"name": name}, "spec": spec})))
    };
    let roles = json!({"roleRefs": [{"kind": "ClusterRole", "name": "edit"}]});
    let root_syncs = [root_sync("platform", json!({})), root_sync("addon", roles)];
    PLATFORM.decide(syncs, &root_syncs, bindings)
}

/// The namespaces of the RepoSyncs whose accounts the tenant engine may impersonate.
fn served(decisions: &[Decision]) -> Vec<&str> {
    let impersonates = |decision: &&Decision| {
        let objects = PLATFORM.objects(decision);
        objects
            .iter()
            .any(|it| it.text("/rules/0/verbs/0") == "impersonate")
    };
    let served = decisions.iter().filter(impersonates);
    served.map(|it| it.grant.namespace.as_str()).collect()
}

#[test]
fn a_shared_account_goes_to_the_platforms_reposync_and_otherwise_to_the_older() {
    let old = reposync("shop", "web", 2020, "");
    for (owner, expected) in [("", "shop"), ("addon", "shop"), ("platform", "shop-web-3")] {
        let new = reposync("shop-web-3", "repo-sync", 2021, owner);
        assert_eq!(served(&decide(&[new, old.clone()], &[])), [expected]);
    }
}

#[test]
fn an_account_with_a_cluster_role_binding_or_in_an_engines_namespace_is_not_served() {
    let syncs = ["shop", "root", "argocd"].map(|it| reposync(it, "repo-sync", 2020, "platform"));
    let account =
        json!({"kind": "ServiceAccount", "namespace": "root", "name": "ns-reconciler-shop"});
    let user = json!({"kind": "User", "name": "system:serviceaccount:root:ns-reconciler-shop"});
    let group = json!({"kind": "Group", "name": "system:serviceaccounts:root"});
    let everyone = json!({"kind": "Group", "name": "system:authenticated"});
    for (role, subject, count) in [
        ("view", &account, 0),
        ("view", &user, 0),
        ("view", &group, 0),
        ("view", &everyone, 1),
        ("configsync.gke.io:ns-reconciler:cluster-scope", &account, 1),
    ] {
        let binding = Object(json!({"roleRef": {"name": role}, "subjects": [subject]}));
        let decisions = decide(&syncs, &[binding.into()]);
        assert_eq!(served(&decisions), ["shop"].repeat(count), "{subject}");
    }
}

#[test]
fn only_the_platform_can_open_a_secret_by_naming_it() {
    for (owner, count) in [("platform", 1), ("addon", 0), ("deleted", 0), ("", 0)] {
        let decisions = decide(&[reposync("shop", "web", 2020, owner)], &[]);
        assert_eq!(decisions[0].readable.len(), count, "{owner}");
    }
}

#[test]
fn many_reposyncs_in_one_namespace_leave_room_for_the_platforms_and_for_others() {
    let mut syncs: Vec<_> = (0..2 * MAX_PER_NAMESPACE)
        .map(|index| reposync("shop", &index.to_string(), 2020, ""))
        .collect();
    syncs.push(reposync("shop", "web", 2021, "platform"));
    syncs.push(reposync("bank", "web", 2021, ""));
    let decisions = decide(&syncs, &[]);
    assert_eq!(decisions.len(), MAX_PER_NAMESPACE + 1);
    assert_eq!(decisions[0].grant.name, "web");
    let grant = &decisions[MAX_PER_NAMESPACE].grant;
    assert_eq!(grant.namespace, "bank");
    assert_eq!(&Grant::read(&grant.config_map("argocd")).unwrap(), grant);
}
