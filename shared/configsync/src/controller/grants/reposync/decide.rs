//! Decides which RepoSyncs are served, and what is granted for each. Everything here is pure.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use serde_json::{Value, json};
use tandem_manifest::{Object, Owner};

use super::grant::{Grant, Version};
use crate::{
    controller::{
        TENANT_ENGINE,
        deletion::RBAC,
        grants::objects::{grant, service_account},
    },
    rootsync::{self, Reference, RootSync, reposync, role_refs::Permissions},
};

/// Any more in one namespace get no grant, and so no status either.
pub const MAX_PER_NAMESPACE: usize = 100;
/// Config Sync binds every RepoSync's account to this ClusterRole, which only reads CRDs.
const CONFIG_SYNC_ROLE: &str = "configsync.gke.io:ns-reconciler:cluster-scope";
const READ: [&str; 3] = ["get", "list", "watch"];

/// Where the engines are.
#[derive(Clone, Copy)]
pub struct Platform<'a> {
    pub root_namespace: &'a str,
    pub tenant_namespace: &'a str,
    pub cluster_name: Option<&'a str>,
}

/// What one RepoSync gets.
#[derive(Debug, PartialEq)]
pub struct Decision {
    pub grant: Grant,
    /// The Secrets and ConfigMaps that its account may read whatever else is bound to it.
    pub readable: Vec<Reference>,
}

#[derive(Debug, thiserror::Error)]
enum Refusal<'a> {
    #[error("{0} is an engine's namespace, where no RepoSync is served; use a RootSync")]
    EngineNamespace(&'a str),
    #[error(
        "a RepoSync in another namespace has the same account, {0}; give this one another name"
    )]
    SharedAccount(String),
    #[error(
        "the ClusterRoleBinding {binding} gives its account, {account}, permissions in all \
         namespaces; replace that with a RoleBinding"
    )]
    ClusterWide { binding: &'a str, account: String },
}

impl Platform<'_> {
    /// The platform's own RepoSyncs come first and then the oldest, so that nobody can displace one
    /// by creating another.
    pub fn decide(
        self,
        syncs: &[Arc<Object>],
        root_syncs: &[Arc<Object>],
        cluster_bindings: &[Arc<Object>],
    ) -> Vec<Decision> {
        let platform_owners = Self::platform_owners(root_syncs);
        let mut ranked: Vec<_> = syncs
            .iter()
            .map(|sync| {
                let owner = Owner::of(sync);
                (sync, owner.is_some_and(|it| platform_owners.contains(&it)))
            })
            .collect();
        ranked.sort_by_cached_key(|&(sync, is_platforms)| {
            let created_at = sync.text("/metadata/creationTimestamp");
            (!is_platforms, created_at, sync.namespace(), sync.name())
        });
        let bound = self.bound_cluster_wide(cluster_bindings);
        let mut counts = HashMap::<&str, usize>::new();
        let mut accounts = BTreeSet::new();
        let mut decisions = Vec::new();
        for (sync, is_platforms) in ranked {
            let namespace = sync.namespace();
            let count = counts.entry(namespace).or_default();
            *count += 1;
            if *count > MAX_PER_NAMESPACE {
                continue;
            }
            let account = reposync::account(namespace, sync.name());
            let refusal = if [self.root_namespace, self.tenant_namespace].contains(&namespace) {
                Some(Refusal::EngineNamespace(namespace))
            } else if !accounts.insert(account.clone()) {
                Some(Refusal::SharedAccount(account))
            } else if let Some(binding) = bound.get(&Some(account.as_str())).or(bound.get(&None)) {
                let (binding, account) = (*binding, account.clone());
                Some(Refusal::ClusterWide { binding, account })
            } else {
                None
            };
            // Anyone else could name a Secret that they may not read, and have it sent to them.
            let readable = if is_platforms && refusal.is_none() {
                let source = reposync::config(sync).source;
                source.map(|source| source.references()).unwrap_or_default()
            } else {
                Vec::new()
            };
            let grant = Grant {
                version: Version::One,
                namespace: namespace.into(),
                name: sync.name().into(),
                uid: sync.uid().into(),
                account_namespace: self.root_namespace.into(),
                cluster_name: self.cluster_name.map(String::from),
                refusal: refusal.map(|refusal| refusal.to_string()),
            };
            decisions.push(Decision { grant, readable });
        }
        decisions
    }

    /// The RootSyncs that do not ask to be confined.
    fn platform_owners(root_syncs: &[Arc<Object>]) -> BTreeSet<Owner> {
        let settings = root_syncs.iter().map(|sync| RootSync::of(sync).settings);
        settings
            .filter(|it| {
                matches!(
                    it.permissions,
                    Permissions::ClusterAdmin | Permissions::Unchanged
                )
            })
            .map(|it| it.owner)
            .collect()
    }

    /// For each account in the root engine's namespace that has a ClusterRoleBinding, the name of
    /// one. `None` stands for all of those accounts.
    fn bound_cluster_wide(self, bindings: &[Arc<Object>]) -> HashMap<Option<&str>, &str> {
        let user_prefix = format!("system:serviceaccount:{}:", self.root_namespace);
        let group = format!("system:serviceaccounts:{}", self.root_namespace);
        let mut bound = HashMap::new();
        for binding in bindings {
            if binding.text("/roleRef/name") == CONFIG_SYNC_ROLE {
                continue;
            }
            for subject in binding.list("/subjects") {
                let name = subject["name"].as_str().unwrap_or_default();
                let account = match subject["kind"].as_str() {
                    Some("ServiceAccount") if subject["namespace"] == self.root_namespace => {
                        Some(name)
                    }
                    Some("User") if name.starts_with(&user_prefix) => {
                        name.strip_prefix(&user_prefix)
                    }
                    Some("Group") if name == group => None,
                    _ => continue,
                };
                bound.insert(account, binding.name());
            }
        }
        bound
    }

    /// The objects that carry out a decision. The ConfigMap is last, so that the tenant engine has
    /// its permissions when it learns of the RepoSync.
    pub fn objects(self, decision: &Decision) -> Vec<Object> {
        let Grant {
            namespace, name, ..
        } = &decision.grant;
        let engine = service_account(self.tenant_namespace, TENANT_ENGINE);
        let mut objects = Vec::from(grant(
            namespace,
            &format!("tandem:reposync:{name}"),
            reporting_rules(name),
            &engine,
        ));
        let account = decision.grant.account();
        if decision.grant.refusal.is_none() {
            let rule = named_rule("", &["serviceaccounts"], &account, &["impersonate"]);
            let role = format!("tandem:reposync:{namespace}:{name}");
            objects.extend(grant(self.root_namespace, &role, vec![rule], &engine));
        }
        let mut rules = Vec::new();
        for Reference { kind, name } in &decision.readable {
            let resource = format!("{}s", kind.to_lowercase());
            rules.push(named_rule("", &[&resource], name, &READ));
        }
        if !rules.is_empty() {
            let subject = service_account(self.root_namespace, &account);
            let role = format!("tandem:reposync:{name}:inputs");
            objects.extend(grant(namespace, &role, rules, &subject));
        }
        objects.push(decision.grant.config_map(self.tenant_namespace));
        objects
    }
}

/// What the tenant engine does as itself in a RepoSync's namespace: it follows that RepoSync,
/// writes its status, finalizer and Events, and reads root's claims.
fn reporting_rules(name: &str) -> Vec<Value> {
    let resources = ["reposyncs", "reposyncs/status"];
    let verbs = ["get", "list", "watch", "patch"];
    vec![
        named_rule(rootsync::GROUP, &resources, name, &verbs),
        json!({"apiGroups": ["events.k8s.io"], "resources": ["events"], "verbs": ["create"]}),
        json!({"apiGroups": [RBAC], "resources": ["roles"], "verbs": READ}),
    ]
}

fn named_rule(group: &str, resources: &[&str], name: &str, verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "resourceNames": [name], "verbs": verbs})
}
