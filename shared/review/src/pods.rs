//! Finds the Pod, or the Pod template, in an object.

use serde_json::Value;
use tandem_manifest::Object;

const CONTAINER_LISTS: [&str; 3] = ["initContainers", "containers", "ephemeralContainers"];

/// A part of an object, with its path for messages.
#[derive(Clone)]
pub struct Field<'a> {
    /// Such as `spec.containers[0]`. It is empty for the object itself.
    pub path: String,
    /// Null if the field is absent.
    pub value: &'a Value,
}

impl<'a> Field<'a> {
    /// The object itself.
    pub fn top(object: &'a Object) -> Self {
        Self {
            path: String::new(),
            value: &object.0,
        }
    }

    /// The field at a dotted path below this one.
    pub fn at(&self, path: &str) -> Self {
        path.split('.')
            .fold(self.clone(), |field, key| field.key(key))
    }

    fn key(&self, key: &str) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        Self {
            path: format!("{}{dot}{key}", self.path),
            value: &self.value[key],
        }
    }

    /// A list's items.
    pub fn items(&self) -> Vec<Self> {
        let items = self.value.as_array().into_iter().flatten().enumerate();
        items
            .map(|(index, value)| Self {
                path: format!("{}[{index}]", self.path),
                value,
            })
            .collect()
    }

    /// A mapping's keys and values. The API server reads a null as an absent field.
    pub fn entries(&self) -> Vec<(&'a str, Self)> {
        let entries = self.value.as_object().into_iter().flatten();
        entries
            .filter(|(_, value)| !value.is_null())
            .map(|(key, _)| (key.as_str(), self.key(key)))
            .collect()
    }

    /// Empty unless the value is text.
    pub fn text(&self) -> &'a str {
        self.value.as_str().unwrap_or_default()
    }

    pub fn is_set(&self) -> bool {
        !self.value.is_null()
    }
}

/// What holds the Pod's `metadata` and `spec`. `None` if the object makes no Pods.
pub fn template(object: &Object) -> Option<Field<'_>> {
    let top = Field::top(object);
    let template = match (object.group(), object.kind()) {
        ("", "Pod") => top,
        ("", "PodTemplate") => top.at("template"),
        ("", "ReplicationController")
        | ("apps", "DaemonSet" | "Deployment" | "ReplicaSet" | "StatefulSet")
        | ("batch", "Job")
        | ("argoproj.io", "Rollout") => top.at("spec.template"),
        ("batch", "CronJob") => top.at("spec.jobTemplate.spec.template"),
        _ => return None,
    };
    template.at("spec").is_set().then_some(template)
}

/// The containers of every sort in a Pod's `spec`.
pub fn containers<'a>(spec: &Field<'a>) -> Vec<Field<'a>> {
    CONTAINER_LISTS
        .iter()
        .flat_map(|list| spec.at(list).items())
        .collect()
}
