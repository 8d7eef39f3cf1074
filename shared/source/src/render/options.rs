//! How a source is rendered, field for field as in an Argo CD Application.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The part of a source that says how to render it. With none set, the files decide.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Options {
    /// Read plain YAML and JSON files.
    pub directory: Option<DirectoryOptions>,
    /// Run `kustomize build`.
    pub kustomize: Option<KustomizeOptions>,
    /// Run `helm template`.
    pub helm: Option<HelmOptions>,
    /// Not supported. A source that sets it is not rendered.
    pub plugin: Option<Map<String, Value>>,
}

/// Which plain files to read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct DirectoryOptions {
    /// Read subfolders too.
    pub recurse: bool,
    /// Read only files whose path below the source's matches this glob, in which `*` also matches
    /// `/`.
    pub include: String,
    /// Skip files that match this glob. It wins over `include`.
    pub exclude: String,
    /// Read files whatever their names end with, so that only `include` and `exclude` choose.
    pub disable_extension_filter: bool,
    /// Not supported. A source that sets anything in it is not rendered.
    pub jsonnet: Map<String, Value>,
}

/// Changes to the kustomization, made before it is built.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct KustomizeOptions {
    /// Replaces the prefix of every name.
    pub name_prefix: String,
    /// Replaces the suffix of every name.
    pub name_suffix: String,
    /// Replaces the namespace of every object.
    pub namespace: String,
    /// Image overrides, each as `[old=]name[:tag][@digest]`.
    pub images: Vec<String>,
    /// Replica counts of workloads.
    pub replicas: Vec<Replicas>,
    /// Patches, applied after the kustomization's own.
    pub patches: Vec<Map<String, Value>>,
    /// Components, as paths from the kustomization.
    pub components: Vec<String>,
    /// Skip the components that do not exist.
    pub ignore_missing_components: bool,
    /// Labels for every object, selector and pod template.
    pub common_labels: BTreeMap<String, String>,
    /// Keep `commonLabels` out of selectors and pod templates.
    pub label_without_selector: bool,
    /// With `labelWithoutSelector`, label pod templates all the same.
    pub label_include_templates: bool,
    /// Let `commonLabels` replace labels that the kustomization sets.
    pub force_common_labels: bool,
    /// Annotations for every object.
    pub common_annotations: BTreeMap<String, String>,
    /// Expand `$ARGOCD_APP_*` in the values of `commonAnnotations`.
    pub common_annotations_envsubst: bool,
    /// Let `commonAnnotations` replace annotations that the kustomization sets.
    pub force_common_annotations: bool,
    /// Not supported: there is one `kustomize`. A source that sets it is not rendered.
    pub version: String,
    /// The Kubernetes version that `helmCharts` see; the destination's by default.
    pub kube_version: String,
    /// The API versions that `helmCharts` see; the destination's by default.
    pub api_versions: Vec<String>,
}

/// One workload's replica count.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Replicas {
    /// The workload's name.
    pub name: String,
    /// A whole number, quoted or not.
    pub count: Value,
}

/// Helm's inputs. From weakest to strongest: the chart's defaults, `valueFiles`, inline values,
/// parameters.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct HelmOptions {
    /// Paths or globs from the chart, `/path` from the repository's top, `$ref/path` or URLs. A
    /// later file wins.
    pub value_files: Vec<String>,
    /// Skip the value files that do not exist.
    pub ignore_missing_value_files: bool,
    /// Inline values, as YAML text.
    pub values: String,
    /// Inline values. If set, `values` is not used.
    pub values_object: Option<Map<String, Value>>,
    /// Single values, as with `--set`.
    pub parameters: Vec<Parameter>,
    /// Single values that are files' contents, as with `--set-file`.
    pub file_parameters: Vec<FileParameter>,
    /// The release's name; the Application's by default.
    pub release_name: String,
    /// The release's namespace; the destination's by default.
    pub namespace: String,
    /// The Kubernetes version that the chart sees; the destination's by default.
    pub kube_version: String,
    /// The API versions that the chart sees; the destination's by default.
    pub api_versions: Vec<String>,
    /// Leave out the chart's `crds` folder.
    pub skip_crds: bool,
    /// Leave out the chart's tests.
    pub skip_tests: bool,
    /// Do not check the values against the chart's schema.
    pub skip_schema_validation: bool,
    /// Send a chart repository's credentials also to other hosts that its index names.
    pub pass_credentials: bool,
    /// `v3` or `v4`. Either runs the one `helm` that is installed.
    pub version: String,
}

/// One Helm value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Parameter {
    /// The value's path, such as `image.tag`.
    pub name: String,
    /// The value, in which `$ARGOCD_APP_*` is expanded.
    pub value: String,
    /// Keep the value a string, even if it looks like a number or a boolean.
    pub force_string: bool,
}

/// One Helm value that is a file's content.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FileParameter {
    /// The value's path, such as `config.script`.
    pub name: String,
    /// The file, named as in `valueFiles`.
    pub path: String,
}
