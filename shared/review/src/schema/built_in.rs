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

use super::{KindError, nearest};

struct Entry {
    api_version: &'static str,
    kind: &'static str,
    build_schema: fn(&mut SchemaGenerator) -> Schema,
}

macro_rules! entries {
    ($($kind:ty),* $(,)?) => {
        &[$(Entry {
            api_version: <$kind>::API_VERSION,
            kind: <$kind>::KIND,
            build_schema: <$kind>::json_schema,
        }),*]
    };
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

/// The schemas are those of Kubernetes 1.33. These fields came later, up to 1.37, and are accepted
/// unchecked. Each entry is a type and its new fields.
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
    /// Builds a kind's schema, unless it has been built before.
    pub fn load(&mut self, api_version: &str, kind: &str) -> Option<Arc<Value>> {
        let entry = KINDS
            .iter()
            .find(|entry| entry.api_version == api_version && entry.kind == kind)?;
        let build = || (entry.build_schema)(&mut self.generator).to_value().into();
        let schema = self
            .built
            .entry((entry.api_version, entry.kind))
            .or_insert_with(build);
        Some(schema.clone())
    }

    /// Builds the schema of `metadata`. Call it after [`BuiltIn::load`], which adds definitions.
    pub fn load_shared(&mut self) -> Shared<'_> {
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
pub fn kind_error(object: &Object) -> Option<KindError> {
    let api_version = object.api_version().to_owned();
    let group = object.group();
    let kind = object.kind().to_owned();
    if !kinds::is_built_in_group(group) {
        return None;
    }
    if let Some(entry) = KINDS.iter().find(|entry| entry.kind == kind) {
        let served = entry.api_version;
        return Some(KindError::WrongApiVersion {
            api_version,
            kind,
            served,
        });
    }
    if kinds::known(group, &kind).is_some() {
        return None;
    }
    let same_version = KINDS
        .iter()
        .filter(|entry| entry.api_version == api_version)
        .map(|entry| entry.kind);
    match nearest(&kind, same_version) {
        Some(meant) => Some(KindError::Misspelt {
            kind,
            api: api_version,
            meant: meant.into(),
        }),
        None if group.contains('.') => None,
        None => Some(KindError::NotServed { kind, api_version }),
    }
}
