//! What others may change without it being drift.

use std::{
    collections::BTreeSet,
    sync::{Arc, LazyLock},
};

use serde::Serialize;
use serde_json::{Value, json};
use tandem_manifest::{Digest, Object, ObjectId};

use super::{
    AdditionPolicy, Intent, is_policy, managers,
    path::{Pattern, Pointer, Step, Token},
};
use crate::Target;

/// Tolerates some fields of some objects: those at `paths`, those that `managers` have set, or,
/// given both, only the fields at `paths` that `managers` have set. A tolerated field keeps its
/// live value until a commit changes it.
///
/// On policy kinds a rule with `managers` does nothing, because a writer can borrow any name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Rule {
    /// The API group, empty for the core group; `None` for any.
    pub group: Option<String>,
    /// The kind; `None` for any.
    pub kind: Option<String>,
    /// The namespace; `None` for any.
    pub namespace: Option<String>,
    /// The name; `None` for any.
    pub name: Option<String>,
    /// Field managers.
    pub managers: Vec<String>,
    /// Places.
    pub paths: Vec<Pattern>,
}

/// The users' rules, on top of the built-in ones.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tolerance {
    rules: Vec<Rule>,
    policy: AdditionPolicy,
    autoscaled: BTreeSet<ObjectId>,
}

/// A tolerated place in a live object.
pub(super) struct Tolerated {
    pub pointer: Pointer,
    pub transfer: Transfer,
    pub is_by_user_rule: bool,
}

/// How a tolerated value gets into the body of an apply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Transfer {
    /// It does not: the apply leaves it alone.
    Unneeded,
    /// In place of the manifest's value.
    Overwrite,
    /// At the end of the manifest's list.
    Append,
}

/// Where a rule holds.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    Always,
    /// Wherever the manifest is as it was at the last apply.
    Unchanged,
    /// Only where the manifest gives no real value, and has given none before.
    Undeclared,
    /// For list items that the manifest lacks.
    ExtraItems,
}

pub(crate) const REPLICAS: &str = "/spec/replicas";

/// Group and kind (`*` for any), and the places that the server or a controller fills in.
const FILLED_IN: &[(&str, &str, &[&str])] = &[
    (
        "*",
        "*",
        &["/spec/template/metadata/annotations/kubectl.kubernetes.io~1restartedAt"],
    ),
    (
        "",
        "Namespace",
        &[
            "/spec/finalizers",
            "/metadata/labels/kubernetes.io~1metadata.name",
        ],
    ),
    (
        "",
        "Service",
        &[
            "/spec/clusterIP",
            "/spec/clusterIPs",
            "/spec/ports/*/nodePort",
            "/spec/healthCheckNodePort",
        ],
    ),
    (
        "",
        "PersistentVolumeClaim",
        &["/spec/volumeName", "/spec/storageClassName"],
    ),
    ("", "PersistentVolume", &["/spec/claimRef"]),
    ("", "Pod", &["/spec/nodeName", "/spec/ephemeralContainers"]),
    (
        "batch",
        "Job",
        &["/spec/selector", "/spec/template/metadata/labels"],
    ),
    (
        "admissionregistration.k8s.io",
        "*",
        &["/webhooks/*/clientConfig/caBundle"],
    ),
    ("apiregistration.k8s.io", "APIService", &["/spec/caBundle"]),
    (
        "apiextensions.k8s.io",
        "CustomResourceDefinition",
        &["/spec/conversion/webhook/clientConfig/caBundle"],
    ),
    // The server does not always record who scales a workload, and a manifest without replicas
    // leaves them to others.
    ("apps", "*", &[REPLICAS]),
    ("", "ReplicationController", &[REPLICAS]),
    // `kubectl argo rollouts` restarts, pauses and promotes through the first two.
    (
        "argoproj.io",
        "Rollout",
        &["/spec/restartAt", "/spec/paused", REPLICAS],
    ),
    // Requests to an engine, which people may make with kubectl.
    (
        "configsync.gke.io",
        "RootSync",
        &["/metadata/annotations/tandem.gitops~1*"],
    ),
    (
        "argoproj.io",
        "*",
        &[
            "/metadata/annotations/tandem.gitops~1*",
            "/metadata/annotations/argocd.argoproj.io~1refresh",
            "/metadata/annotations/argocd.argoproj.io~1application-set-refresh",
            "/metadata/annotations/argocd.argoproj.io~1deletion-approved",
        ],
    ),
];

static BUILT_IN: LazyLock<Vec<(Rule, Reach)>> = LazyLock::new(|| {
    let filled_in = FILLED_IN
        .iter()
        .map(|(group, kind, paths)| (rule(group, kind, paths), Reach::Undeclared));
    let others = [
        (
            rule(
                "",
                "Service",
                &["/spec/selector/rollouts-pod-template-hash"],
            ),
            Reach::Always,
        ),
        (aks_exemptions(), Reach::ExtraItems),
    ];
    filled_in.chain(others).collect()
});

/// AKS keeps every webhook away from its own namespaces by adding these expressions, and adds them
/// again if they go.
fn aks_exemptions() -> Rule {
    let expressions = [
        json!({"key": "control-plane", "operator": "NotIn", "values": ["true"]}),
        json!({"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]}),
        json!({"key": "control-plane", "operator": "DoesNotExist"}),
    ];
    let mut rule = rule(
        "admissionregistration.k8s.io",
        "*",
        &["/webhooks/*/namespaceSelector/matchExpressions"],
    );
    let Pattern(list) = rule.paths.remove(0);
    let path = |expression| Pattern([list.clone(), vec![Step::Item(expression)]].concat());
    Rule {
        paths: expressions.map(path).into(),
        ..rule
    }
}

fn rule(group: &str, kind: &str, paths: &[&str]) -> Rule {
    let given = |text: &str| (text != "*").then(|| text.to_owned());
    Rule {
        group: given(group),
        kind: given(kind),
        paths: paths
            .iter()
            .map(|path| path.parse().expect("a built-in path is a pointer"))
            .collect(),
        ..Rule::default()
    }
}

impl Rule {
    fn covers(&self, id: &ObjectId) -> bool {
        let pairs = [
            (&self.group, &id.group),
            (&self.kind, &id.kind),
            (&self.namespace, &id.namespace),
            (&self.name, &id.name),
        ];
        pairs
            .iter()
            .all(|(wanted, actual)| wanted.as_ref().is_none_or(|wanted| wanted == *actual))
            && (self.managers.is_empty() || !is_policy(id))
    }

    /// A query that fails names nothing here, since [`Tolerance::check`] has stopped any write.
    fn places(&self, live: &Object, spent: &mut usize) -> Vec<Pointer> {
        let mut matched: Vec<_> = self
            .paths
            .iter()
            .flat_map(|path| path.find(&live.0, spent).unwrap_or_default())
            .collect();
        if self.managers.is_empty() {
            matched.sort();
            return matched;
        }
        let entries = managers::entries(live)
            .filter(|entry| self.managers.iter().any(|it| it == entry.writer.manager));
        let is_wanted = |leaf: &Pointer| {
            self.paths.is_empty() || matched.iter().any(|place| leaf.is_within(place))
        };
        entries
            .flat_map(|entry| entry.leaves(live))
            .filter(is_wanted)
            .collect()
    }
}

/// `Cg==` is a lone line end, which charts write where a CA bundle will be injected.
pub(super) fn is_placeholder(value: &Value) -> bool {
    value.is_null() || value == "" || value == "Cg==" || value == 0
}

impl Tolerance {
    /// `rules`, and the replicas of each workload that an autoscaler among `targets` names.
    pub fn new<'a>(rules: Vec<Rule>, targets: impl IntoIterator<Item = &'a Arc<Target>>) -> Self {
        let autoscaled = targets
            .into_iter()
            .filter_map(|target| target.scales.as_deref().cloned())
            .collect();
        Self {
            rules,
            policy: AdditionPolicy::default(),
            autoscaled,
        }
    }

    /// The same, with the owner's wishes about additions.
    #[must_use]
    pub fn with_policy(self, policy: AdditionPolicy) -> Self {
        Self { policy, ..self }
    }

    pub(super) fn policy(&self) -> &AdditionPolicy {
        &self.policy
    }

    /// Whether the owner declares an autoscaler for this workload.
    pub(crate) fn declares_autoscaler_for(&self, id: &ObjectId) -> bool {
        self.autoscaled.contains(id)
    }

    /// Changes when the users' rules for this object do, or it gains or loses an autoscaler, so
    /// that it is looked at again.
    pub(crate) fn digest(&self, id: &ObjectId, is_autoscaled: bool) -> Option<Digest> {
        let rules: Vec<_> = self.rules.iter().filter(|rule| rule.covers(id)).collect();
        if self.policy != AdditionPolicy::default() {
            return Some(Digest::of(&(rules, is_autoscaled, &self.policy)));
        }
        (is_autoscaled || !rules.is_empty()).then(|| Digest::of(&(rules, is_autoscaled)))
    }

    /// Why it cannot be told what the users' rules tolerate in an object. It must then be left as
    /// it is.
    pub(crate) fn check(&self, live: &Object) -> Result<(), String> {
        let id = live.id();
        let mut spent = 0;
        let paths = self
            .rules
            .iter()
            .filter(|rule| rule.covers(&id))
            .flat_map(|rule| &rule.paths);
        paths
            .filter(|path| path.has_query())
            .try_for_each(|path| path.find(&live.0, &mut spent).map(drop))
    }

    pub(super) fn places(&self, intent: &Intent, live: &Object) -> Vec<Tolerated> {
        let desired = intent.desired;
        let id = intent.desired.id();
        let mut implied = Vec::new();
        // A HorizontalPodAutoscaler leaves a workload at zero alone, so only Git can start one
        // again.
        let replicas = |object: &Object| object.0.pointer(REPLICAS).and_then(Value::as_u64);
        let starts = replicas(live) == Some(0)
            && replicas(desired) > Some(0)
            && intent
                .previous
                .is_some_and(|previous| replicas(previous) == Some(0));
        if intent.is_autoscaled && !starts {
            implied.push(rule("*", "*", &[REPLICAS]));
        }
        if desired
            .0
            .get("aggregationRule")
            .is_some_and(Value::is_object)
        {
            implied.push(rule(
                "rbac.authorization.k8s.io",
                "ClusterRole",
                &["/rules"],
            ));
        }
        let users_reach = if intent.never_overwrites_tolerated {
            Reach::Always
        } else {
            Reach::Unchanged
        };
        let built_in = BUILT_IN.iter().map(|(rule, reach)| (rule, *reach, false));
        let implied = implied.iter().map(|rule| (rule, Reach::Always, false));
        let users = self.rules.iter().map(|rule| (rule, users_reach, true));
        let mut places = Vec::new();
        let mut spent = 0;
        for (rule, reach, is_by_user_rule) in built_in
            .chain(implied)
            .chain(users)
            .filter(|(rule, ..)| rule.covers(&id))
        {
            for pointer in rule
                .places(live, &mut spent)
                .into_iter()
                .flat_map(|pointer| reach.parts(pointer, intent, live))
            {
                let is_declared = pointer.counterpart(&live.0, &desired.0).is_some();
                // A place that a rule names by its path may lie inside a value that the server
                // treats as one piece.
                let is_by_path = reach != Reach::Undeclared && rule.managers.is_empty();
                let transfer = if reach == Reach::ExtraItems {
                    Transfer::Append
                } else if is_declared || is_by_path || is_applied_by_engine(&pointer, intent, live)
                {
                    Transfer::Overwrite
                } else {
                    Transfer::Unneeded
                };
                places.push(Tolerated {
                    pointer,
                    transfer,
                    is_by_user_rule,
                });
            }
        }
        places
    }
}

/// Whether an earlier apply carried this value, so that one without it would remove it.
fn is_applied_by_engine(pointer: &Pointer, intent: &Intent, live: &Object) -> bool {
    let mut own = managers::entries(live)
        .filter(|entry| entry.writer.is_applied_by(intent.engine.field_manager()));
    own.any(|entry| {
        entry
            .leaves(live)
            .iter()
            .any(|leaf| leaf.is_within(pointer))
    })
}

impl Reach {
    /// The parts of a place that a rule with this reach tolerates.
    fn parts(self, pointer: Pointer, intent: &Intent, live: &Object) -> Vec<Pointer> {
        let declared = |pointer: &Pointer| pointer.counterpart(&live.0, &intent.desired.0);
        let holds = match self {
            Self::Always => true,
            Self::Unchanged => return unchanged_parts(pointer, intent, live),
            Self::Undeclared => {
                let previous = intent
                    .previous
                    .and_then(|previous| pointer.counterpart(&live.0, &previous.0));
                // Zero stands for "any" in a port, but is a real number of replicas.
                let is_unset =
                    |value: &Value| is_placeholder(value) && pointer.to_string() != REPLICAS;
                declared(&pointer).is_none_or(is_unset) && previous.is_none_or(is_unset)
            }
            Self::ExtraItems => {
                let list = Pointer(pointer.0[..pointer.0.len() - 1].to_vec());
                let items = declared(&list).and_then(Value::as_array);
                items
                    .zip(pointer.get(&live.0))
                    .is_none_or(|(items, item)| !items.contains(item))
            }
        };
        if holds { vec![pointer] } else { Vec::new() }
    }
}

/// The parts of a place that the manifest has not changed since the last apply. A change that Git
/// makes is applied once.
fn unchanged_parts(pointer: Pointer, intent: &Intent, live: &Object) -> Vec<Pointer> {
    let (Some(previous), Some(value)) = (intent.previous, pointer.get(&live.0)) else {
        return vec![pointer];
    };
    let before = pointer.counterpart(&live.0, &previous.0);
    let after = pointer.counterpart(&live.0, &intent.desired.0);
    if before == after || intent.generated.contains(&pointer.to_string()) {
        return vec![pointer];
    }
    let has_names = |items: &[Value]| items.iter().all(|item| item.get("name").is_some());
    let children: Vec<_> = match value {
        Value::Object(fields) => fields.keys().cloned().map(Token::Key).collect(),
        Value::Array(items) if has_names(items) => (0..items.len()).map(Token::Index).collect(),
        // Git has let go of a value that somebody else has changed since, so it is theirs.
        _ if after.is_none() && before != Some(value) => return vec![pointer],
        _ => Vec::new(),
    };
    children
        .into_iter()
        .flat_map(|token| unchanged_parts(pointer.then(token), intent, live))
        .collect()
}
