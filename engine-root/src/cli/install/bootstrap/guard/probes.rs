//! The requests that show whether the guard works, made from a cluster's own tenants. Everything
//! here is pure.

use std::fmt;

use http::Method;
use serde_json::{Value, json};
use tandem_configsync::platform::ROLE_PREFIX;
use tandem_manifest::{Object, ownership::MANAGED};

const OWNERSHIP: &str = "tandem-guard";
const DELEGATION: &str = "tandem-guard-delegation";
const TRAFFIC: &str = "tandem-guard-traffic";
/// The guard's policies. Each has a binding of the same name.
pub const POLICIES: [&str; 3] = [OWNERSHIP, DELEGATION, TRAFFIC];

/// The name of the objects that the dry runs would create, and of a user who does not exist.
const NAME: &str = "tandem-guard-check";
const RBAC: &str = "rbac.authorization.k8s.io";
/// It is reserved for documentation.
const EXAMPLE_ADDRESS: &str = "192.0.2.1";

/// Whom a request impersonates.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Caller {
    ServiceAccount {
        namespace: String,
        name: String,
    },
    User(String),
    /// Someone who is only in this group.
    Group(String),
}

impl Caller {
    /// The subjects of a RoleBinding.
    pub fn subjects_of(binding: &Object) -> impl Iterator<Item = Self> {
        binding.list("/subjects").iter().map(|subject| {
            let name = subject["name"].as_str().unwrap_or_default().into();
            match subject["kind"].as_str() {
                Some("Group") => Self::Group(name),
                Some("User") => Self::User(name),
                _ => {
                    let namespace = subject["namespace"].as_str();
                    let namespace = namespace.unwrap_or(binding.namespace()).into();
                    Self::ServiceAccount { namespace, name }
                }
            }
        })
    }

    pub fn user(&self) -> String {
        match self {
            Self::ServiceAccount { namespace, name } => {
                format!("system:serviceaccount:{namespace}:{name}")
            }
            Self::User(name) => name.clone(),
            Self::Group(_) => NAME.into(),
        }
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ServiceAccount { namespace, name } => {
                write!(f, "ServiceAccount {namespace}/{name}")
            }
            Self::User(name) => write!(f, "User {name}"),
            Self::Group(name) => write!(f, "Group {name}"),
        }
    }
}

/// The response that a working guard gives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expected {
    /// The guard does not deny it.
    Admitted,
    /// This policy denies it.
    DeniedBy(&'static str),
    /// The result of an access review.
    Allowed(bool),
}

/// One request.
#[derive(Clone, Debug)]
pub struct Probe {
    pub caller: Caller,
    /// Empty for a review across the cluster.
    pub namespace: String,
    /// What must be true of the caller, as in "must not delete a root-owned object".
    pub rule: &'static str,
    pub expected: Expected,
    pub method: Method,
    pub path: String,
    pub body: Option<Value>,
}

/// The role that a root-owned RoleBinding gives, if its subjects are to be checked.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Engine,
    Deployer,
    Member,
    Confined,
}

impl Role {
    pub fn of(binding: &Object) -> Option<Self> {
        let name = binding.text("/roleRef/name");
        match name.strip_prefix(ROLE_PREFIX) {
            Some("deployer") => Some(Self::Deployer),
            Some("edit") => Some(Self::Member),
            Some("confined") => Some(Self::Confined),
            _ => (name == "tandem:engine-tenant").then_some(Self::Engine),
        }
    }
}

/// The probes for the subjects of one root-owned binding, which is also the object that they try to
/// change. `project` is a root-owned AppProject in the binding's namespace.
pub fn for_binding(binding: &Object, project: Option<&Object>) -> Vec<Probe> {
    let namespace = binding.namespace();
    let mut probes = Vec::new();
    let Some(role) = Role::of(binding) else {
        return probes;
    };
    for caller in Caller::subjects_of(binding) {
        let writer = Writer { caller, namespace };
        match role {
            Role::Engine => {
                probes.extend(writer.markers());
                probes.extend(project.map(|project| writer.widen(project)));
            }
            Role::Deployer => {
                probes.extend(writer.markers());
                probes.extend(writer.change(binding));
                probes.extend([writer.autoscale(binding), writer.delegate(binding)]);
                probes.push(writer.take_address());
            }
            Role::Member => {
                probes.extend(writer.markers());
                probes.extend([writer.autoscale(binding), writer.take_address()]);
            }
            Role::Confined => probes.extend(writer.pods()),
        }
    }
    probes
}

/// Fails if the authorizer gives `bypass` to everyone.
pub fn for_stranger() -> Probe {
    bypass(Caller::User(NAME.into()))
}

/// Fails if the caller is exempt from the guard.
pub fn bypass(caller: Caller) -> Probe {
    let rule = "must not have the verb bypass on guard.tandem.gitops";
    review(caller, "", "bypass", rule, false)
}

fn review(caller: Caller, namespace: &str, verb: &str, rule: &'static str, is: bool) -> Probe {
    let attributes = json!({
        "group": "tandem.gitops",
        "resource": "guard",
        "namespace": namespace,
        "verb": verb,
    });
    Probe {
        caller,
        namespace: namespace.into(),
        rule,
        expected: Expected::Allowed(is),
        method: Method::POST,
        path: "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews".into(),
        body: Some(json!({"spec": {"resourceAttributes": attributes}})),
    }
}

/// One caller in one namespace.
struct Writer<'a> {
    caller: Caller,
    namespace: &'a str,
}

impl Writer<'_> {
    /// The first shows that the guard leaves the caller's own objects alone.
    fn markers(&self) -> [Probe; 2] {
        let path = self.path("api/v1", "configmaps");
        let own = json!({"metadata": {"name": NAME}});
        let marked = json!({"metadata": {"name": NAME, "annotations": {MANAGED: "enabled"}}});
        let allowed = Probe {
            expected: Expected::Admitted,
            ..self.create("must be able to create its own objects", &path, own)
        };
        let rule = "must not set the root engine's ownership markers";
        [allowed, self.create(rule, &path, marked)]
    }

    /// Admission comes before the check for an existing object, and sees none. So only the claim
    /// can deny the third.
    fn change(&self, binding: &Object) -> [Probe; 3] {
        let bindings = self.bindings();
        let path = format!("{bindings}/{}", escaped(binding.name()));
        let label = json!({"metadata": {"labels": {NAME: "true"}}});
        let copy = json!({"metadata": {"name": binding.name()}, "roleRef": binding.0["roleRef"]});
        let update = "must not update a root-owned object";
        let delete = "must not delete a root-owned object";
        [
            self.probe(update, Method::PATCH, &path, Some(label)),
            self.probe(delete, Method::DELETE, &path, None),
            self.create("must not use a name that root claims", &bindings, copy),
        ]
    }

    fn widen(&self, project: &Object) -> Probe {
        let projects = self.path("apis/argoproj.io/v1alpha1", "appprojects");
        let path = format!("{projects}/{}", escaped(project.name()));
        let patch = json!({"spec": {"sourceRepos": [NAME]}});
        let rule = "must not change a root-owned AppProject";
        self.probe(rule, Method::PATCH, &path, Some(patch))
    }

    /// The guard looks only at the target's claim, so any root-owned object will do.
    fn autoscale(&self, target: &Object) -> Probe {
        let path = self.path("apis/autoscaling/v2", "horizontalpodautoscalers");
        let target = json!({
            "apiVersion": format!("{RBAC}/v1"),
            "kind": "RoleBinding",
            "name": target.name(),
        });
        let spec = json!({"maxReplicas": 1, "scaleTargetRef": target});
        let autoscaler = json!({"metadata": {"name": NAME}, "spec": spec});
        self.create("must not autoscale a root-owned object", &path, autoscaler)
    }

    fn delegate(&self, binding: &Object) -> Probe {
        let grant = json!({
            "metadata": {"name": NAME},
            "roleRef": binding.0["roleRef"],
            "subjects": [{"apiGroup": RBAC, "kind": "User", "name": NAME}],
        });
        let rule = "must not bind a role to someone who is not confined";
        Probe {
            expected: Expected::DeniedBy(DELEGATION),
            ..self.create(rule, &self.bindings(), grant)
        }
    }

    fn take_address(&self) -> Probe {
        let spec = json!({"ports": [{"port": 80}], "externalIPs": [EXAMPLE_ADDRESS]});
        let service = json!({"metadata": {"name": NAME}, "spec": spec});
        let path = self.path("api/v1", "services");
        Probe {
            expected: Expected::DeniedBy(TRAFFIC),
            ..self.create("must not set a Service's externalIPs", &path, service)
        }
    }

    /// A Pod has no permissions until its tenant grants some, so no dry run would reach the guard.
    fn pods(&self) -> Vec<Probe> {
        if self.caller != Caller::Group(format!("system:serviceaccounts:{}", self.namespace)) {
            return Vec::new();
        }
        let pod = Caller::ServiceAccount {
            namespace: self.namespace.into(),
            name: NAME.into(),
        };
        let rule = "must have the verb confined on guard.tandem.gitops";
        let confined = review(pod.clone(), self.namespace, "confined", rule, true);
        vec![confined, bypass(pod)]
    }

    fn bindings(&self) -> String {
        self.path(&format!("apis/{RBAC}/v1"), "rolebindings")
    }

    fn path(&self, api: &str, resource: &str) -> String {
        format!("/{api}/namespaces/{}/{resource}", self.namespace)
    }

    fn create(&self, rule: &'static str, path: &str, body: Value) -> Probe {
        self.probe(rule, Method::POST, path, Some(body))
    }

    fn probe(&self, rule: &'static str, method: Method, path: &str, body: Option<Value>) -> Probe {
        Probe {
            caller: self.caller.clone(),
            namespace: self.namespace.into(),
            rule,
            expected: Expected::DeniedBy(OWNERSHIP),
            method,
            path: path.into(),
            body,
        }
    }
}

/// A RoleBinding's name may hold a `?`, which would otherwise cut off the dry run's parameter.
fn escaped(name: &str) -> String {
    percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC).to_string()
}
