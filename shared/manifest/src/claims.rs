//! The names that root reserves in a namespace, whether or not the objects exist yet.
//!
//! Ownership markers on an object cannot stop a write to its `/scale`, or a create that happens
//! before root's. So root also publishes claims as RBAC: Roles that grant the verb `own` on each
//! name, bound to a ServiceAccount that nobody uses. The guard checks with the API server's
//! authorizer whether that account "may own" a name. The tenant engine reads the Roles directly.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::{Digest, Object, Owner};

/// The label selector that finds the Roles and RoleBindings that hold claims. The value is the
/// format's version.
pub const SELECTOR: &str = "tandem.gitops/claims=v1";

const LABEL: &str = "tandem.gitops/claims";
const FORMAT: &str = "v1";
/// Annotation: the RootSync whose claims a Role holds.
const CLAIMANT: &str = "tandem.gitops/claimant";
const VERB: &str = "own";
const RBAC: &str = "rbac.authorization.k8s.io";
/// The ServiceAccount that the Roles are bound to. The guard refers to it by name, so it is the
/// same wherever the root engine runs. It need not exist.
const ACCOUNT_NAME: &str = "claims";
const ACCOUNT_NAMESPACE: &str = "config-management-system";
/// Keeps a Role under a fifth of etcd's object size limit, even with names of the maximum length.
const NAMES_PER_ROLE: usize = 1000;

/// One reserved name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Claim {
    /// The namespace.
    pub namespace: String,
    /// The API group; empty for the core group.
    pub group: String,
    /// The kind's plural name, such as `deployments`.
    pub resource: String,
    /// The object's name.
    pub name: String,
}

impl Claim {
    /// Names a claim.
    pub fn new(namespace: &str, group: &str, resource: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            group: group.into(),
            resource: resource.into(),
            name: name.into(),
        }
    }
}

/// The Roles and RoleBindings that publish one RootSync's claims, and claim themselves too.
pub fn publish(sync: &str, claims: impl IntoIterator<Item = Claim>) -> Vec<Object> {
    let mut by_namespace = BTreeMap::<String, BTreeSet<Claim>>::new();
    for claim in claims {
        by_namespace
            .entry(claim.namespace.clone())
            .or_default()
            .insert(claim);
    }
    let mut objects = Vec::new();
    for (namespace, claims) in &by_namespace {
        for (index, shard) in shards(claims) {
            objects.extend(role_and_binding(
                sync,
                namespace,
                &format!("tandem:claims:{sync}:{index}"),
                &shard,
            ));
        }
    }
    objects
}

/// Splits claims into groups that each fit a Role. It splits by hash rather than by position, so
/// that adding a name rewrites one Role and moves no other name.
fn shards(claims: &BTreeSet<Claim>) -> BTreeMap<usize, Vec<&Claim>> {
    let hash = |claim: &Claim| {
        let digest = Digest::of(&(&claim.group, &claim.resource, &claim.name)).to_string();
        digest.bytes().fold(0u32, |hash, byte| {
            hash.wrapping_mul(31).wrapping_add(byte.into())
        }) as usize
    };
    let mut count = 1;
    loop {
        let mut shards = BTreeMap::<usize, Vec<&Claim>>::new();
        for claim in claims {
            shards.entry(hash(claim) % count).or_default().push(claim);
        }
        if shards.values().all(|shard| shard.len() <= NAMES_PER_ROLE) {
            return shards;
        }
        count *= 2;
    }
}

fn role_and_binding(sync: &str, namespace: &str, name: &str, claims: &[&Claim]) -> [Object; 2] {
    let mut names = BTreeMap::<(&str, &str), BTreeSet<&str>>::new();
    for claim in claims {
        let resource = (claim.group.as_str(), claim.resource.as_str());
        names.entry(resource).or_default().insert(&claim.name);
    }
    // The Role and the RoleBinding claim their own name too.
    for resource in ["roles", "rolebindings"] {
        names.entry((RBAC, resource)).or_default().insert(name);
    }
    let mut rules = Vec::new();
    for ((group, resource), names) in names {
        rules.push(json!({
            "apiGroups": [group],
            "resources": [resource],
            "resourceNames": names,
            "verbs": [VERB],
        }));
    }
    let metadata = json!({
        "name": name,
        "namespace": namespace,
        "labels": {LABEL: FORMAT},
        "annotations": {CLAIMANT: sync},
    });
    let api_version = format!("{RBAC}/v1");
    let role = json!({
        "apiVersion": api_version,
        "kind": "Role",
        "metadata": metadata,
        "rules": rules,
    });
    let binding = json!({
        "apiVersion": api_version,
        "kind": "RoleBinding",
        "metadata": metadata,
        "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": name},
        "subjects": [
            {"kind": "ServiceAccount", "namespace": ACCOUNT_NAMESPACE, "name": ACCOUNT_NAME},
        ],
    });
    [Object(role), Object(binding)]
}

/// Whether an object is one of those that [`publish`] makes.
pub fn holds_claims(object: &Object) -> bool {
    object.label(LABEL) == Some(FORMAT)
}

/// Published claims, read back.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claims(BTreeMap<Claim, Owner>);

impl Claims {
    /// Reads the Roles that match [`SELECTOR`], and ignores any other object. The items of a list
    /// need no `kind`.
    pub fn read<'a>(objects: impl IntoIterator<Item = &'a Object>) -> Self {
        let mut claims = BTreeMap::<Claim, Owner>::new();
        for role in objects.into_iter().filter(|object| holds_claims(object)) {
            let Some(sync) = role.annotation(CLAIMANT) else {
                continue;
            };
            let owner = Owner::Root(sync.into());
            for claim in role
                .list("/rules")
                .iter()
                .flat_map(|rule| claims_in(role.namespace(), rule))
            {
                // Two RootSyncs can claim the same name. The result must not depend on the order in
                // which the Roles are listed.
                let first = claims.entry(claim).or_insert_with(|| owner.clone());
                if owner < *first {
                    *first = owner.clone();
                }
            }
        }
        Self(claims)
    }

    /// The RootSync that claims a name. `resource` is the kind's plural name.
    pub fn owner(
        &self,
        namespace: &str,
        group: &str,
        resource: &str,
        name: &str,
    ) -> Option<&Owner> {
        self.0.get(&Claim::new(namespace, group, resource, name))
    }
}

fn claims_in(namespace: &str, rule: &Value) -> Vec<Claim> {
    let strings = |field: &str| {
        rule[field]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
    };
    let mut claims = Vec::new();
    if strings("verbs").any(|verb| verb == VERB) {
        for group in strings("apiGroups") {
            for resource in strings("resources") {
                claims.extend(
                    strings("resourceNames")
                        .map(|name| Claim::new(namespace, group, resource, name)),
                );
            }
        }
    }
    claims
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config_maps(count: usize) -> impl Iterator<Item = Claim> {
        (0..count).map(|index| Claim::new("shop", "", "configmaps", &format!("{index:x>253}")))
    }

    #[test]
    fn a_claim_covers_one_name_of_one_resource_in_one_namespace() {
        let published = publish(
            "platform",
            [Claim::new("shop", "apps", "deployments", "agent")],
        );
        let claims = Claims::read(&published);
        assert_eq!(
            claims.owner("shop", "apps", "deployments", "agent"),
            Some(&Owner::Root("platform".into()))
        );
        assert_eq!(claims.owner("other", "apps", "deployments", "agent"), None);
        assert_eq!(claims.owner("shop", "", "deployments", "agent"), None);
        assert_eq!(claims.owner("shop", "apps", "daemonsets", "agent"), None);
        assert_eq!(claims.owner("shop", "apps", "deployments", "web"), None);
        assert_eq!(SELECTOR, format!("{LABEL}={FORMAT}"));
    }

    #[test]
    fn many_claims_fit_small_roles_that_claim_themselves() {
        let published = publish("platform", config_maps(5000));
        let claims = Claims::read(&published);
        assert!(config_maps(5000).all(|claim| claims.0.contains_key(&claim)));
        for object in &published {
            assert!(object.0.to_string().len() < 300_000);
            let resource = format!("{}s", object.kind().to_lowercase());
            assert!(
                claims
                    .owner("shop", RBAC, &resource, object.name())
                    .is_some(),
                "{object:?}"
            );
        }
    }

    #[test]
    fn one_more_claim_rewrites_one_role() {
        let before = publish("platform", config_maps(3000));
        let after = publish("platform", config_maps(3001));
        assert_eq!(
            after
                .iter()
                .filter(|object| !before.contains(object))
                .count(),
            1
        );
    }

    #[test]
    fn two_claimants_give_the_same_owner_in_any_order() {
        let mut published = [publish("b", config_maps(1)), publish("a", config_maps(1))].concat();
        let forwards = Claims::read(&published);
        published.reverse();
        assert_eq!(forwards, Claims::read(&published));
    }

    #[test]
    fn a_role_with_the_label_but_without_the_verb_claims_nothing() {
        let mut role = publish("platform", config_maps(1)).remove(0);
        role.0["rules"] = json!([{
            "apiGroups": [""],
            "resources": ["secrets"],
            "resourceNames": ["a"],
            "verbs": ["get"],
        }]);
        assert_eq!(Claims::read([&role]), Claims::default());
    }
}
