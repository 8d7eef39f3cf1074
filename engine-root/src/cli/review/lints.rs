//! Settings that a cluster accepts, and that confine tenants less than they seem to. Everything
//! here is pure.

use std::collections::BTreeSet;

use serde_json::Value;
use tandem_manifest::{Code, GroupKind, Manifest, Object, Problem, code};
use tandem_review::rbac;

use super::{ARGO, LOCAL_SERVER, application_set, destinations, is, may_match};
use crate::{platform::TENANT_LABEL, rootsync};

/// The tenant engine's namespace and account, unless the projects say otherwise.
const ENGINE: (&str, &str) = ("argocd", "engine-tenant");

/// The traps in what a cluster gets. `all` is the repository as written, whose RootSyncs tell its
/// address.
pub fn find(
    written: &[Manifest],
    all: &[Manifest],
    is_namespaced: &dyn Fn(&GroupKind) -> Option<bool>,
) -> Vec<Problem> {
    let syncs = all
        .iter()
        .filter(|it| is(&it.object, "configsync.gke.io", rootsync::KIND));
    let trusted: Vec<_> = syncs
        .map(|sync| sync.object.text("/spec/git/repo"))
        .collect();
    let accounts = engine_accounts(written);
    let mut problems = Vec::new();
    for manifest @ Manifest { object, .. } in written {
        let found = match (object.group(), object.kind()) {
            (ARGO, "AppProject") => [
                open(object),
                negations(object),
                wrong_lists(object, is_namespaced),
            ]
            .concat(),
            (ARGO, "ApplicationSet") => application_set::by_tenants(object, &trusted),
            (rbac::GROUP, "ClusterRoleBinding") => cluster_wide(object, &accounts),
            _ => Vec::new(),
        };
        problems.extend(
            found
                .into_iter()
                .map(|(code, message)| Problem::new(code, message).in_manifest(manifest)),
        );
    }
    problems
}

type Traps = Vec<(Code, String)>;

fn open(project: &Object) -> Traps {
    let position = |list: &str, is_open: fn(&Value) -> bool| {
        project
            .list(&format!("/spec/{list}"))
            .iter()
            .position(is_open)
            .map(|index| format!("spec.{list}[{index}]"))
    };
    let openings = [
        (position("sourceRepos", |entry| entry == "*"), "repository"),
        (
            position("destinations", |entry| entry["namespace"] == "*"),
            "namespace",
        ),
        (
            position("clusterResourceWhitelist", |it| {
                it["group"] == "*" && it["kind"] == "*"
            }),
            "cluster-scoped kind",
        ),
    ];
    let trap = |(path, what): (Option<String>, &str)| {
        Some((
            code::OPEN_PROJECT,
            format!(
                "{} opens the project to every {what}; list those that it needs",
                path?
            ),
        ))
    };
    openings.into_iter().filter_map(trap).collect()
}

/// Beside a `*`, a negation is an exception, and the `*` has its own warning.
fn negations(project: &Object) -> Traps {
    let repos = project.list("/spec/sourceRepos").iter().enumerate();
    let mut lists = vec![
        repos
            .map(|(index, entry)| (format!("spec.sourceRepos[{index}]"), entry))
            .collect::<Vec<_>>(),
    ];
    for field in ["namespace", "server", "name"] {
        let entries = project.list("/spec/destinations").iter().enumerate();
        lists.push(
            entries
                .map(|(index, it)| (format!("spec.destinations[{index}].{field}"), &it[field]))
                .collect(),
        );
    }
    let entries = lists
        .into_iter()
        .filter(|list| !list.iter().any(|(_, pattern)| *pattern == "*"))
        .flatten();
    let trap = |(path, pattern): (String, &Value)| {
        let excepted = pattern.as_str()?.strip_prefix('!')?;
        Some((
            code::LONE_NEGATION,
            format!("{path} is a negation, which allows all but {excepted}; list what is allowed"),
        ))
    };
    entries.filter_map(trap).collect()
}

fn wrong_lists(project: &Object, is_namespaced: &dyn Fn(&GroupKind) -> Option<bool>) -> Traps {
    let mut traps = Vec::new();
    for (own, other, scope) in [
        ("cluster", "namespace", "namespaced"),
        ("namespace", "cluster", "cluster-scoped"),
    ] {
        for (list, effect) in [
            ("Whitelist", "the entry does nothing"),
            ("Blacklist", "only Tandem heeds the entry"),
        ] {
            for (index, entry) in project
                .list(&format!("/spec/{own}Resource{list}"))
                .iter()
                .enumerate()
            {
                let field = |name: &str| entry[name].as_str().unwrap_or_default();
                let kind = GroupKind::new(field("group"), field("kind"));
                if is_namespaced(&kind) == Some(own == "cluster") {
                    let message = format!(
                        "spec.{own}Resource{list}[{index}] names {kind}, which is {scope}, so \
                         {effect}; move it to {other}Resource{list}"
                    );
                    traps.push((code::KIND_IN_WRONG_LIST, message));
                }
            }
        }
    }
    traps
}

/// Every generator, at any depth, with its type.
fn generators(list: &Value) -> Vec<(&str, &Value)> {
    let own = list
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_object)
        .flatten();
    own.flat_map(|(kind, body)| {
        [vec![(kind.as_str(), body)], generators(&body["generators"])].concat()
    })
    .collect()
}

/// A schema cannot require a set's project, since a generator's template may give it.
pub fn projectless(manifest @ Manifest { object, .. }: &Manifest) -> Option<Problem> {
    let spec = &object.0["spec"];
    let mut holders = generators(&spec["generators"])
        .into_iter()
        .map(|(_, body)| body)
        .chain([spec]);
    (is(object, ARGO, "ApplicationSet")
        && holders.all(|it| it["template"]["spec"]["project"].is_null()))
    .then(|| {
        Problem::new(
            code::MISSING_FIELD,
            "spec.template.spec.project is missing; add it",
        )
        .in_manifest(manifest)
    })
}

/// The tenant engine's account and those that it acts as, each with its namespace.
fn engine_accounts(written: &[Manifest]) -> BTreeSet<(&str, &str)> {
    let mut accounts = BTreeSet::from([ENGINE]);
    for project in written
        .iter()
        .map(|it| &it.object)
        .filter(|object| is(object, ARGO, "AppProject"))
    {
        accounts.insert((project.namespace(), ENGINE.1));
        for entry in project.list("/spec/destinationServiceAccounts") {
            let account = entry["defaultServiceAccount"].as_str();
            let namespace = entry["namespace"].as_str();
            accounts.extend(
                account.and_then(|account| account.split_once(':').or(Some((namespace?, account)))),
            );
        }
    }
    accounts
}

fn cluster_wide(binding: &Object, accounts: &BTreeSet<(&str, &str)>) -> Traps {
    let role = binding.text("/roleRef/name");
    // Every account has these already.
    if matches!(
        role,
        "system:basic-user" | "system:discovery" | "system:public-info-viewer"
    ) {
        return Vec::new();
    }
    let bound = accounts
        .iter()
        .find(|(namespace, name)| rbac::binds_account(binding, namespace, name));
    let trap = |(namespace, name): &(&str, &str)| {
        let message = format!(
            "subjects give the tenant engine's account {namespace}/{name} the role {role} across \
             the cluster; bind it with a RoleBinding in each tenant's namespace"
        );
        (code::CLUSTER_WIDE_ENGINE, message)
    };
    bound.map(trap).into_iter().collect()
}

/// The namespaces that projects lead to, and that lack a quota or a network policy.
pub fn unfenced(written: &[Manifest]) -> Vec<Problem> {
    let of_kind = |group, kind| {
        written
            .iter()
            .filter(move |manifest| is(&manifest.object, group, kind))
    };
    let fenced = |group, kind| {
        of_kind(group, kind)
            .map(|it| it.object.namespace())
            .collect::<BTreeSet<_>>()
    };
    let fences = [
        ("", "ResourceQuota"),
        ("networking.k8s.io", "NetworkPolicy"),
    ]
    .map(|it| (it.1, fenced(it.0, it.1)));
    let mut seen = BTreeSet::new();
    let mut problems = Vec::new();
    for project in of_kind(ARGO, "AppProject") {
        let patterns: Vec<_> = destinations(&project.object)
            .filter(|pattern| *pattern != "*")
            .collect();
        let declared =
            of_kind("", "Namespace").map(|namespace| (namespace.object.name(), namespace));
        let declared =
            declared.filter(|(name, _)| patterns.iter().any(|pattern| may_match(pattern, name)));
        let local = project
            .object
            .list("/spec/destinations")
            .iter()
            .filter(|entry| entry["server"] == LOCAL_SERVER);
        let named = local
            .filter_map(|entry| entry["namespace"].as_str())
            .filter(|name| is_literal(name));
        for (name, blamed) in declared.chain(named.map(|name| (name, project))) {
            let lacking: Vec<_> = fences
                .iter()
                .filter(|(_, fenced)| !fenced.contains(name))
                .map(|it| it.0)
                .collect();
            if name != project.object.namespace() && seen.insert(name) && !lacking.is_empty() {
                let remedy = if blamed.object.label(TENANT_LABEL).is_some() {
                    "set spec.quota"
                } else {
                    "declare one"
                };
                let message = format!(
                    "the tenant's namespace {name} has no {}; {remedy}",
                    lacking.join(" and no ")
                );
                problems.push(Problem::new(code::UNFENCED_NAMESPACE, message).in_manifest(blamed));
            }
        }
    }
    problems
}

fn is_literal(pattern: &str) -> bool {
    !pattern.is_empty() && !pattern.contains(['*', '?', '[', '{', '!'])
}
