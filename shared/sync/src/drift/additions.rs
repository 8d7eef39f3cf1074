//! What happens to a field that Git does not declare, given where it is and who wrote it.

use std::str::FromStr;

use serde::Serialize;
use tandem_manifest::{
    Object, ObjectId,
    ownership::{CASCADE, ENGINE_LABEL, Engine, TRACKING_ID},
};

use super::{
    is_body,
    managers::{FieldPath, Writer},
};

/// Annotation on an object or an Application, with one of the values of [`Additions`].
pub const ADDITIONS: &str = "tandem.gitops/additions";

/// The tools with which people edit a cluster by hand. A client that names no manager is recorded
/// under the first word of its user agent, which for every browser is `Mozilla`.
const MANUAL_TOOLS: &[&str] = &[
    "kubectl*",
    "oc",
    "k9s",
    "curl",
    "Wget",
    "HTTPie",
    "PostmanRuntime",
    "Mozilla",
    "GoogleCloudConsole",
    "dashboard",
    "dashboard-api",
    "headlamp*",
    "Lens",
    "Freelens",
    // Lens's client library.
    "node-fetch",
];
const ARGO_CD: &str = "argocd-controller";
/// The tools that Tandem replaces. What they write comes from Git, so Git can take it away.
const PREDECESSORS: &[&str] = &["configsync.gke.io", ARGO_CD];
/// Other tools that apply manifests, from which an object may be adopted.
const OTHER_APPLIERS: &[&str] = &["helm", "helm-controller", "kustomize-controller"];
/// What these add is part of how Kubernetes works, so it is neither removed nor listed.
const CONTROL_PLANE: &[&str] = &[
    "kube-controller-manager",
    "cloud-controller-manager",
    "kube-apiserver",
    "kube-scheduler",
    "kubelet",
    "cainjector",
    "cert-manager-cainjector",
];

/// Where a Pod's spec is in the kinds that have one.
const POD_SPECS: [&[&str]; 2] = [
    &["f:spec", "f:template", "f:spec"],
    &["f:spec", "f:jobTemplate", "f:spec", "f:template", "f:spec"],
];
const CONTAINER_LISTS: [&str; 2] = ["f:containers", "f:initContainers"];
/// The fields of a Pod's spec that decide what it can reach.
const POD_PRIVILEGES: [&str; 11] = [
    "f:volumes",
    "f:serviceAccountName",
    "f:serviceAccount",
    "f:automountServiceAccountToken",
    "f:securityContext",
    "f:hostIPC",
    "f:hostNetwork",
    "f:hostPID",
    "f:hostUsers",
    "f:shareProcessNamespace",
    "f:runtimeClassName",
];
/// The same for a container. Its name is undeclared only if the whole container is.
const CONTAINER_PRIVILEGES: [&str; 7] = [
    "f:name",
    "f:command",
    "f:args",
    "f:lifecycle",
    "f:securityContext",
    "f:volumeMounts",
    "f:volumeDevices",
];

/// Whose additions are removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum Additions {
    /// A controller's are kept, and a person's are removed.
    #[default]
    Keep,
    /// All are removed.
    Revert,
}

impl FromStr for Additions {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "keep" => Ok(Self::Keep),
            "revert" => Ok(Self::Revert),
            _ => Err(format!("{text:?} is neither keep nor revert")),
        }
    }
}

/// An owner's settings for additions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct AdditionPolicy {
    /// For the objects that have no [`ADDITIONS`] annotation.
    pub additions: Additions,
    /// More field managers that count as a person. A name may end with `*`.
    pub manual_managers: Vec<String>,
}

/// What happens to one field. With several writers, the last of their variants counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Treatment<'a> {
    /// It is removed.
    Remove,
    /// The server has defaulted it in one of the engine's creates or updates, and so names the
    /// engine as its writer.
    Default,
    /// It was there when the object was adopted, and stays.
    Adopted,
    /// The engine does not manage it, as with a finalizer.
    Ignore,
    /// The control plane wrote it.
    System,
    /// It is this person's addition to a Secret: drift, but Git could not bring it back.
    Report(&'a str),
    /// It is this controller's.
    Keep(&'a str),
}

/// How much survives of what people, earlier appliers and the engine's own creates and updates have
/// written.
#[derive(Clone, Copy)]
pub(crate) enum Adoption<'a> {
    /// The object is being adopted now.
    Now,
    /// It was adopted or created earlier, and these fields stayed.
    Earlier(&'a [FieldPath]),
    /// The same, from an inventory entry that does not list the labels and annotations of tools
    /// other than kubectl.
    EarlierWithoutMetadata(&'a [FieldPath]),
    /// It has just been found equal to its manifest, so what the engine owns beyond that are the
    /// server's defaults.
    Verified(&'a [FieldPath]),
}

/// How the list of the fields that stay names a default which the server attributes to the engine.
pub(super) fn as_default(path: &[String]) -> FieldPath {
    [&["default".to_owned()], path].concat()
}

/// What kind of writer a field manager is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// This engine.
    Own,
    /// The tenant engine, on an object that root owns.
    Tenant,
    /// One of [`MANUAL_TOOLS`], or of the owner's own list.
    Person,
    /// One of [`PREDECESSORS`].
    Predecessor,
    /// One of [`OTHER_APPLIERS`].
    OtherApplier,
    /// One of [`CONTROL_PLANE`].
    ControlPlane,
    /// Anything else.
    Controller,
}

/// The rules for one object.
pub(super) struct AdditionRules<'a> {
    engine: Engine,
    desired: &'a Object,
    id: ObjectId,
    reverts: bool,
    manual_managers: &'a [String],
    adoption: Adoption<'a>,
}

impl<'a> AdditionRules<'a> {
    pub fn new(
        engine: Engine,
        desired: &'a Object,
        policy: &'a AdditionPolicy,
        adoption: Adoption<'a>,
    ) -> Self {
        let id = desired.id();
        let is_engine = engine == Engine::Root
            && id.kind_key() == ("apps", "Deployment")
            && matches!(id.name.as_str(), "engine-root" | "engine-tenant");
        let annotated = desired
            .annotation(ADDITIONS)
            .and_then(|value| value.parse().ok());
        let reverts = is_engine || annotated.unwrap_or(policy.additions) == Additions::Revert;
        Self {
            engine,
            desired,
            id,
            reverts,
            manual_managers: &policy.manual_managers,
            adoption,
        }
    }

    /// `None` for a field that nobody owns, which is a default or an admission webhook's.
    pub fn treatment<'w>(&self, path: &[String], writers: &[Writer<'w>]) -> Option<Treatment<'w>> {
        if self.is_policy_label(path) {
            return Some(Treatment::Remove);
        }
        if writers.is_empty() && self.is_secret_key(path) {
            return Some(Treatment::Ignore);
        }
        writers
            .iter()
            .map(|writer| self.treatment_for(path, *writer))
            .max()
    }

    fn treatment_for<'w>(&self, path: &[String], writer: Writer<'w>) -> Treatment<'w> {
        let role = self.role(writer);
        let in_body = path
            .first()
            .is_some_and(|top| is_body(self.desired, top.trim_start_matches("f:")));
        let was_adopted = self.was_adopted(path, writer, role, in_body);
        if role == Role::Own && writer.is_apply {
            // Another Application's key may be a generated password.
            let stays = self.is_secret_key(path) && was_adopted && !self.reverts;
            return if stays {
                Treatment::Adopted
            } else {
                Treatment::Remove
            };
        }
        if is_ownership_marker(path) || is_cascade_finalizer(path) {
            let is_declared = matches!(role, Role::Person | Role::Predecessor | Role::OtherApplier)
                || (role == Role::Tenant && writer.is_apply);
            return if is_declared {
                Treatment::Remove
            } else {
                Treatment::Ignore
            };
        }
        if !in_body && !is_label_or_annotation(path) {
            return Treatment::Ignore;
        }
        if self.is_strict_in_a_pod(path) {
            return Treatment::Remove;
        }
        // A project limits what its Applications may do, so nobody may widen it unseen.
        let is_project = self.id.kind_key() == ("argoproj.io", "AppProject");
        match role {
            Role::ControlPlane | Role::Controller | Role::OtherApplier
                if is_project && in_body && !was_adopted =>
            {
                Treatment::Remove
            }
            Role::Controller if is_project && in_body && !self.reverts => Treatment::Adopted,
            Role::ControlPlane => Treatment::System,
            // The engines keep labels and annotations on their own kinds.
            Role::Own | Role::Tenant
                if !writer.is_apply && !in_body && self.id.is_application_or_set() =>
            {
                Treatment::Ignore
            }
            _ if self.reverts => Treatment::Remove,
            Role::Controller => Treatment::Keep(writer.manager),
            _ if self.is_secret_data(path) => match role {
                Role::Own => Treatment::Ignore,
                Role::Person | Role::Predecessor | Role::OtherApplier if was_adopted => {
                    Treatment::Adopted
                }
                Role::Person | Role::Predecessor => Treatment::Report(writer.manager),
                _ => Treatment::Keep(writer.manager),
            },
            Role::Own if self.is_default(path) => Treatment::Default,
            // What a tenant put on an object before root took it must not live on under root's
            // protection.
            Role::Own | Role::Tenant => Treatment::Remove,
            // A server-side apply owns just what its manifest declared, and Git no longer does.
            _ if matches!(self.adoption, Adoption::Now) && writer.is_apply && in_body => {
                Treatment::Remove
            }
            _ if was_adopted => Treatment::Adopted,
            Role::OtherApplier => Treatment::Keep(writer.manager),
            Role::Person | Role::Predecessor => Treatment::Remove,
        }
    }

    fn was_adopted(&self, path: &[String], writer: Writer, role: Role, in_body: bool) -> bool {
        match self.adoption {
            Adoption::Now => true,
            Adoption::EarlierWithoutMetadata(_)
                if !in_body && role == Role::Person && !writer.manager.starts_with("kubectl") =>
            {
                true
            }
            Adoption::Earlier(kept)
            | Adoption::EarlierWithoutMetadata(kept)
            | Adoption::Verified(kept) => kept.iter().any(|kept| kept == path),
        }
    }

    /// Whether a field that one of the engine's creates or updates wrote is known not to have come
    /// from a manifest.
    fn is_default(&self, path: &[String]) -> bool {
        match self.adoption {
            Adoption::Now => false,
            Adoption::Earlier(kept) | Adoption::EarlierWithoutMetadata(kept) => {
                kept.contains(&as_default(path))
            }
            Adoption::Verified(_) => true,
        }
    }

    /// Whether the path leads to a part of a root-owned Pod that nobody may add to.
    fn is_strict_in_a_pod(&self, path: &[String]) -> bool {
        let is_strict = |rest| self.reverts || grants_privilege(rest);
        self.engine == Engine::Root
            && (self.within_pod_spec(path).is_some_and(is_strict) || is_apparmor_annotation(path))
    }

    fn role(&self, writer: Writer) -> Role {
        let name = writer
            .manager
            .strip_suffix(".exe")
            .unwrap_or(writer.manager);
        let is_named = |pattern: &str| {
            pattern
                .strip_suffix('*')
                .map_or(name == pattern, |start| name.starts_with(start))
        };
        if name == self.engine.field_manager() {
            Role::Own
        } else if name == Engine::Tenant.field_manager() {
            Role::Tenant
        } else if MANUAL_TOOLS
            .iter()
            .copied()
            .chain(self.manual_managers.iter().map(String::as_str))
            .any(is_named)
        {
            Role::Person
        } else if PREDECESSORS.contains(&name) {
            Role::Predecessor
        } else if OTHER_APPLIERS.contains(&name) {
            Role::OtherApplier
        } else if CONTROL_PLANE.contains(&name) {
            Role::ControlPlane
        } else {
            Role::Controller
        }
    }

    /// Whether an apply by this engine wrote a field. If nobody else did, the next apply removes
    /// it.
    pub fn is_own_apply(&self, writer: Writer) -> bool {
        writer.is_applied_by(self.engine.field_manager())
    }

    /// Whether the path leads to a Secret's keys, or to one of them.
    pub fn is_secret_data(&self, path: &[String]) -> bool {
        self.id.is_secret() && path.first().is_some_and(|top| top == "f:data")
    }

    fn is_secret_key(&self, path: &[String]) -> bool {
        self.is_secret_data(path) && path.len() > 1
    }

    /// Argo CD adds its tracking label to the manifest that it records, so Git has never declared
    /// it.
    pub fn is_tracking_label(path: &[String], writers: &[Writer]) -> bool {
        path == ["f:metadata", "f:labels", "f:app.kubernetes.io/instance"]
            && writers.iter().any(|writer| writer.manager == ARGO_CD)
    }

    /// Labels that loosen Pod Security or feed rules into other roles are policy themselves.
    fn is_policy_label(&self, path: &[String]) -> bool {
        let prefix = match self.id.kind_key() {
            ("", "Namespace") => "f:pod-security.kubernetes.io/",
            ("rbac.authorization.k8s.io", "ClusterRole") => {
                "f:rbac.authorization.k8s.io/aggregate-to-"
            }
            _ => return false,
        };
        let [top, map, key] = path else {
            return false;
        };
        top == "f:metadata" && map == "f:labels" && key.starts_with(prefix)
    }

    /// The rest of a path that leads into a Pod's spec.
    fn within_pod_spec<'p>(&self, path: &'p [String]) -> Option<&'p [String]> {
        let after = |start: &[&str]| {
            path.split_at_checked(start.len())
                .filter(|(head, _)| *head == start)
        };
        let found = match self.id.kind_key() {
            ("", "Pod") => after(&["f:spec"]),
            _ => POD_SPECS.into_iter().find_map(after),
        };
        found.map(|(_, rest)| rest)
    }
}

/// `path` starts at a Pod's spec.
fn grants_privilege(path: &[String]) -> bool {
    let path: Vec<_> = path.iter().map(String::as_str).collect();
    match path.as_slice() {
        [list] | [list, _] if CONTAINER_LISTS.contains(list) => true,
        [list, _, field, rest @ ..] if CONTAINER_LISTS.contains(list) => {
            CONTAINER_PRIVILEGES.contains(field)
                || matches!(rest, ["f:exec", ..] | [_, "f:hostPort"])
        }
        [field, ..] => POD_PRIVILEGES.contains(field),
        [] => false,
    }
}

/// A container's AppArmor profile can be set by an annotation on its Pod.
fn is_apparmor_annotation(path: &[String]) -> bool {
    let [.., map, key] = path else {
        return false;
    };
    map == "f:annotations" && key.starts_with("f:container.apparmor.security.")
}

fn is_label_or_annotation(path: &[String]) -> bool {
    let [top, map, _] = path else {
        return false;
    };
    top == "f:metadata" && (map == "f:labels" || map == "f:annotations")
}

/// Whether it is one of another owner's ownership markers.
fn is_ownership_marker(path: &[String]) -> bool {
    let key = path.last().map_or("", |step| step.trim_start_matches("f:"));
    is_label_or_annotation(path) && [TRACKING_ID, ENGINE_LABEL].contains(&key)
}

/// Whether it is the finalizer with which an Application's deletion cascades to its objects.
/// Whoever removes that from Git counts on them staying, so an earlier manager's share in it must
/// not keep it.
fn is_cascade_finalizer(path: &[String]) -> bool {
    matches!(path, [top, list, item] if top == "f:metadata" && list == "f:finalizers"
        && item.strip_prefix("v:\"").is_some_and(|name| name.starts_with(CASCADE)))
}
