//! The schemas of Kubernetes' own kinds, each built when it is first needed.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::{
    Resource,
    api::{
        admissionregistration::v1 as admission, apps::v1 as apps, autoscaling, batch::v1 as batch,
        certificates, coordination, core::v1 as core, discovery, flowcontrol::v1 as flowcontrol,
        networking::v1 as networking, node, policy, rbac::v1 as rbac, scheduling,
        storage::v1 as storage,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value};
use tandem_manifest::{Object, kinds};

use super::nearest;

/// An API version, a kind, and what builds its schema.
type Entry = (
    &'static str,
    &'static str,
    fn(&mut SchemaGenerator) -> Schema,
);

macro_rules! entries {
    ($($kind:ty),* $(,)?) => { &[$((<$kind>::API_VERSION, <$kind>::KIND, <$kind>::json_schema)),*] };
}

const KINDS: &[Entry] = entries![
    APIService,
    CustomResourceDefinition,
    admission::MutatingWebhookConfiguration,
    admission::ValidatingAdmissionPolicy,
    admission::ValidatingAdmissionPolicyBinding,
    admission::ValidatingWebhookConfiguration,
    apps::DaemonSet,
    apps::Deployment,
    apps::ReplicaSet,
    apps::StatefulSet,
    autoscaling::v2::HorizontalPodAutoscaler,
    autoscaling::v1::HorizontalPodAutoscaler,
    batch::CronJob,
    batch::Job,
    certificates::v1::CertificateSigningRequest,
    coordination::v1::Lease,
    core::ConfigMap,
    core::Endpoints,
    core::LimitRange,
    core::Namespace,
    core::Node,
    core::PersistentVolume,
    core::PersistentVolumeClaim,
    core::Pod,
    core::PodTemplate,
    core::ReplicationController,
    core::ResourceQuota,
    core::Secret,
    core::Service,
    core::ServiceAccount,
    discovery::v1::EndpointSlice,
    flowcontrol::FlowSchema,
    flowcontrol::PriorityLevelConfiguration,
    networking::Ingress,
    networking::IngressClass,
    networking::NetworkPolicy,
    node::v1::RuntimeClass,
    policy::v1::PodDisruptionBudget,
    rbac::ClusterRole,
    rbac::ClusterRoleBinding,
    rbac::Role,
    rbac::RoleBinding,
    scheduling::v1::PriorityClass,
    storage::CSIDriver,
    storage::StorageClass,
];

/// The schemas are those of Kubernetes 1.33. These fields came later, up to 1.37, and pass
/// unchecked.
const NEWER: [(&str, &str); 18] = [
    (
        "CSIDriverSpec",
        "preventPodSchedulingIfMissing serviceAccountTokenInSecrets",
    ),
    ("ClusterTrustBundleProjection", "user"),
    ("ConfigMapVolumeSource", "defaultUser"),
    ("Container", "restartPolicyRules"),
    ("DownwardAPIVolumeFile", "user"),
    ("DownwardAPIVolumeSource", "defaultUser"),
    ("EmptyDirVolumeSource", "mode"),
    ("EnvVarSource", "fileKeyRef"),
    ("GRPCAction", "mode"),
    ("HTTPGetAction", "protocol"),
    ("JobSpec", "scheduling"),
    ("KeyToPath", "user"),
    (
        "PodSpec",
        "evictionResponders hostnameOverride schedulingGroup workloadRef",
    ),
    ("ProjectedVolumeSource", "defaultUser"),
    ("SecretVolumeSource", "defaultUser"),
    ("ServiceAccountTokenProjection", "user"),
    ("VolumeMount", "bindMountOptions"),
    ("VolumeProjection", "podCertificate"),
];

#[derive(Default)]
pub struct BuiltIn {
    generator: SchemaGenerator,
    built: HashMap<(&'static str, &'static str), Arc<Value>>,
}

/// What every schema may refer to.
pub struct Shared<'a> {
    /// The schema of any object's `metadata`.
    pub metadata: Value,
    /// By the types' full names.
    pub definitions: &'a Map<String, Value>,
}

impl BuiltIn {
    pub fn of(&mut self, api_version: &str, kind: &str) -> Option<Arc<Value>> {
        let (api_version, kind, build) = KINDS
            .iter()
            .find(|entry| (entry.0, entry.1) == (api_version, kind))?;
        let build = || build(&mut self.generator).to_value().into();
        Some(
            self.built
                .entry((api_version, kind))
                .or_insert_with(build)
                .clone(),
        )
    }

    pub fn metadata(&mut self) -> Shared<'_> {
        let metadata = self.generator.subschema_for::<ObjectMeta>().to_value();
        Shared {
            metadata,
            definitions: self.generator.definitions(),
        }
    }
}

/// Whether a release after that of the schemas gave the type this field.
pub fn is_newer(type_name: &str, field: &str) -> bool {
    NEWER
        .iter()
        .any(|(name, fields)| *name == type_name && fields.split(' ').any(|name| name == field))
}

/// Why no cluster serves an object that has no schema here. `None` if one may: it is a custom or a
/// recent kind.
pub fn mistake(object: &Object) -> Option<String> {
    let api_version = object.api_version();
    let group = object.group();
    let kind = object.kind();
    if !kinds::is_built_in_group(group) {
        return None;
    }
    if let Some((served, ..)) = KINDS.iter().find(|entry| entry.1 == kind) {
        return Some(format!(
            "apiVersion {api_version} has no {kind}; write {served}"
        ));
    }
    let neighbours = KINDS
        .iter()
        .filter(|entry| entry.0 == api_version)
        .map(|entry| entry.1);
    match nearest(kind, neighbours) {
        _ if kinds::known(group, kind).is_some() => None,
        Some(meant) => Some(format!(
            "kind {kind} is not in {api_version}; did you mean {meant}?"
        )),
        None if group.contains('.') => None,
        None => Some(format!(
            "kind {kind} is not in {api_version}; check both, and whether Kubernetes still has it"
        )),
    }
}
