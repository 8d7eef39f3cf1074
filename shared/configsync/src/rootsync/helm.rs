//! A RootSync's `spec.helm`, and how it resolves to a chart and its values.
//!
//! The doc comments on [`HelmSpec`] and [`ValuesFileRef`] are the descriptions in the CRD.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use tandem_manifest::{Object, Problem, code, yaml};
use tandem_source::render::Access;

use super::{
    registry::{LoginSpec, check_address, invalid},
    role_refs::is_namespace_name,
    source,
};

const SECTION: &str = "spec.helm";
const DEFAULT_PERIOD: Duration = Duration::from_secs(3600);
const DEFAULT_VALUES_KEY: &str = "values.yaml";
/// What `helm template` calls a release that has no name, and so Config Sync too.
const DEFAULT_RELEASE_NAME: &str = "release-name";

/// The Helm chart to sync from.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HelmSpec {
    /// The chart repository, with https:// or oci://.
    pub repo: String,
    /// The chart's name.
    pub chart: String,
    /// A version or a range of versions. The default is the latest.
    pub version: String,
    /// The release's name. The default is release-name.
    pub release_name: String,
    /// The release's namespace, in which objects that name no namespace are also put.
    pub deploy_namespace: String,
    /// The release's namespace only. Objects that name no namespace are put in default.
    pub namespace: String,
    /// Values, which override those of valuesFileRefs.
    pub values: Map<String, Value>,
    /// Values files in ConfigMaps. A later one overrides an earlier one.
    pub values_file_refs: Vec<ValuesFileRef>,
    /// Also apply the chart's crds folder.
    #[serde(rename = "includeCRDs")]
    pub include_crds: bool,
    /// The time between polls for a new version in the range. The default is 1h.
    pub period: String,
    /// How to log in.
    #[serde(flatten)]
    pub login: LoginSpec,
}

/// A values file in a ConfigMap.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ValuesFileRef {
    /// The ConfigMap's name, in this resource's namespace.
    pub name: String,
    /// The key that holds the file. The default is values.yaml.
    pub data_key: String,
}

/// All that is needed to pull and render a RootSync's chart.
#[derive(Clone, Debug, PartialEq)]
pub struct HelmUpstream {
    /// The chart repository.
    pub repo: String,
    /// The chart's name.
    pub chart: String,
    /// A version or a range. Empty for the latest.
    pub version: String,
    /// The repository's credentials.
    pub access: Access,
    /// How the chart is rendered.
    pub options: ChartOptions,
    /// The time between polls.
    pub period: Duration,
}

/// What, besides the chart, decides its objects.
#[derive(Clone, PartialEq)]
pub struct ChartOptions {
    /// `.Release.Name`.
    pub release_name: String,
    /// `.Release.Namespace`.
    pub namespace: String,
    /// Whether objects that name no namespace are put in that one.
    pub sets_namespace: bool,
    /// The values files and the values, merged.
    pub values: Map<String, Value>,
    /// Whether the `crds` folder is applied.
    pub include_crds: bool,
}

/// Leaves out the values, which may hold passwords.
impl std::fmt::Debug for ChartOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "ChartOptions({}/{})", self.namespace, self.release_name)
    }
}

impl HelmSpec {
    pub(super) fn config_map_names(&self) -> Vec<&str> {
        let files = self.values_file_refs.iter();
        files.map(|file| file.name.as_str()).collect()
    }

    pub(super) fn release_namespace(&self) -> &str {
        first_given(&[&self.deploy_namespace, &self.namespace, "default"])
    }

    /// Finds what is wrong whatever the Secrets and ConfigMaps hold.
    pub(super) fn check(&self) -> Result<(), Problem> {
        check_address("spec.helm.repo", &self.repo)?;
        if self.chart.trim().is_empty() {
            return Err(invalid("spec.helm.chart is missing; give the chart's name"));
        }
        if !self.namespace.is_empty() && !self.deploy_namespace.is_empty() {
            return Err(invalid(
                "spec.helm has both namespace and deployNamespace; keep deployNamespace",
            ));
        }
        if !is_namespace_name(self.release_namespace()) {
            return Err(invalid(
                "the namespace in spec.helm is not a namespace's name; use lower-case letters, \
                 digits and -",
            ));
        }
        if self.config_map_names().contains(&"") {
            return Err(invalid(
                "each entry of spec.helm.valuesFileRefs needs the name of a ConfigMap",
            ));
        }
        self.period()?;
        self.login.check(SECTION)
    }

    pub(super) fn upstream(
        &self,
        secrets: &[Object],
        config_maps: &[Object],
    ) -> Result<HelmUpstream, Problem> {
        self.check()?;
        let mut values = Map::new();
        for file in &self.values_file_refs {
            file.merge_into(&mut values, config_maps)?;
        }
        merge(&mut values, self.values.clone());
        Ok(HelmUpstream {
            repo: self.repo.trim().into(),
            chart: self.chart.trim().into(),
            version: match self.version.trim() {
                "latest" => String::new(),
                version => version.into(),
            },
            access: self.login.access(SECTION, secrets)?,
            options: ChartOptions {
                release_name: first_given(&[&self.release_name, DEFAULT_RELEASE_NAME]).into(),
                namespace: self.release_namespace().into(),
                sets_namespace: !self.deploy_namespace.is_empty(),
                values,
                include_crds: self.include_crds,
            },
            period: self.period()?,
        })
    }

    fn period(&self) -> Result<Duration, Problem> {
        source::period(&self.period, DEFAULT_PERIOD).ok_or_else(|| {
            invalid("spec.helm.period is not a length of time; write one such as 30m or 2h")
        })
    }
}

impl ValuesFileRef {
    fn merge_into(
        &self,
        values: &mut Map<String, Value>,
        config_maps: &[Object],
    ) -> Result<(), Problem> {
        let name = &self.name;
        let key = match &*self.data_key {
            "" => DEFAULT_VALUES_KEY,
            key => key,
        };
        let unusable = |cause: String| {
            let message = format!("spec.helm.valuesFileRefs names the ConfigMap {name}, {cause}");
            Problem::new(code::INVALID_RENDER_OPTION, message)
        };
        let Some(config_map) = config_maps.iter().find(|object| object.name() == name) else {
            return Err(unusable(
                "which does not exist; create it in this resource's namespace".into(),
            ));
        };
        let Some(text) = config_map.0["data"][key].as_str() else {
            return Err(unusable(format!(
                "which has no key {key}; add it, or set dataKey"
            )));
        };
        let documents = yaml::documents(&format!("ConfigMap {name}, {key}"), text.as_bytes())
            .map_err(|mut problems| problems.remove(0))?;
        for document in documents {
            match document.value {
                Value::Object(file) => merge(values, file),
                Value::Null => {}
                _ => {
                    return Err(unusable(format!(
                        "whose key {key} is not a mapping; write it like a chart's values.yaml"
                    )));
                }
            }
        }
        Ok(())
    }
}

fn first_given<'a>(names: &[&'a str]) -> &'a str {
    let mut names = names.iter().map(|name| name.trim());
    names.find(|name| !name.is_empty()).unwrap_or_default()
}

/// Merges as Helm merges values files. A null stays, so that it removes the chart's default.
fn merge(values: &mut Map<String, Value>, stronger: Map<String, Value>) {
    for (key, value) in stronger {
        match (values.entry(key).or_insert(Value::Null), value) {
            (Value::Object(old), Value::Object(new)) => merge(old, new),
            (old, new) => *old = new,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn upstream(mut spec: Value, files: Value) -> Result<HelmUpstream, Problem> {
        let mut whole = json!({"repo": "https://example.com", "chart": "db", "auth": "none"});
        merge(
            whole.as_object_mut().unwrap(),
            spec.as_object_mut().unwrap().clone(),
        );
        let config_map = Object(json!({"metadata": {"name": "files"}, "data": files}));
        HelmSpec::deserialize(whole)
            .unwrap()
            .upstream(&[], &[config_map])
    }

    #[test]
    fn later_files_and_then_the_values_win_and_a_null_is_kept() {
        let spec = json!({
            "valuesFileRefs": [{"name": "files"}, {"name": "files", "dataKey": "more"}],
            "values": {"a": {"d": 3, "e": null}},
        });
        let files = json!({
            "values.yaml": "\u{feff}a: {b: 1, c: 1, d: 1}\r\nlist: [1]\r\n",
            "more": "# Nothing yet.\n---\n{a: {c: 2, d: 2}, list: [2]}",
        });
        assert_eq!(
            Value::Object(upstream(spec, files).unwrap().options.values),
            json!({"a": {"b": 1, "c": 2, "d": 3, "e": null}, "list": [2]})
        );
    }

    #[test]
    fn a_mistake_is_refused_by_name() {
        let file =
            |name: &str, key: &str| json!({"valuesFileRefs": [{"name": name, "dataKey": key}]});
        for (spec, named) in [
            (json!({"chart": ""}), "spec.helm.chart"),
            (
                json!({"repo": "https://me:marker@example.com"}),
                "holds a login",
            ),
            (json!({"auth": "ssh"}), "spec.helm.auth is ssh"),
            (json!({"auth": "token"}), "secretRef.name is missing"),
            (json!({"secretRef": {"name": "a"}}), "not used by auth none"),
            (
                json!({"auth": "token", "secretRef": {"name": "a"}}),
                "spec.helm.secretRef names",
            ),
            (
                json!({"auth": "gcpserviceaccount"}),
                "gcpServiceAccountEmail",
            ),
            (json!({"namespace": "a", "deployNamespace": "b"}), "both"),
            (json!({"deployNamespace": "X_y"}), "not a namespace's name"),
            (json!({"period": "1"}), "spec.helm.period"),
            (file("other", ""), "does not exist"),
            (file("files", ""), "no key values.yaml"),
            (file("files", "list"), "not a mapping"),
        ] {
            let problem = upstream(spec, json!({"list": "[marker]"})).unwrap_err();
            let message = problem.message;
            assert!(
                message.contains(named) && !message.contains("marker"),
                "{message}"
            );
        }
    }
}
