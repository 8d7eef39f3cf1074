//! Which of an ApplicationSet's bounds are chosen by a file that tenants write. Everything here is
//! pure.

mod reads;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use serde_json::Value;
use tandem_manifest::{Code, Object, code, yaml};
use tandem_source::git::{redact, same_repository};

const CLUSTER_KEYS: [&str; 5] = ["name", "nameNormalized", "server", "project", "metadata"];
/// The bounds that a patch can set. It may not change the project.
const PATCHED: [&str; 3] = [
    "spec.destination.namespace",
    "spec.source.repoURL",
    "spec.sources.repoURL",
];

/// Who gives a parameter its value, from the safest to the least safe.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Origin<'a> {
    /// Nobody for certain, so another generator's value may stand.
    Open,
    Platform,
    /// The name of a folder or file in this repository.
    Path(&'a str),
    /// The content of a file in this repository.
    File(&'a str),
}

impl Origin<'_> {
    /// The origin of a value that only some elements have.
    fn at_times(self) -> Self {
        if self == Self::Platform {
            Self::Open
        } else {
            self
        }
    }
}

/// The origins of the parameters that a template sees.
type Context<'a, 'b> = &'b dyn Fn(&str) -> Origin<'a>;

/// A warning for each such bound. `trusted` are the platform's own repositories.
pub fn by_tenants(set: &Object, trusted: &[&str]) -> Vec<(Code, String)> {
    let tracer = Tracer {
        trusted,
        is_go: set.0["spec"]["goTemplate"] == true,
    };
    let patched = reads::in_patch(set.text("/spec/templatePatch"));
    let mut messages = BTreeSet::new();
    for (index, entry) in set.list("/spec/generators").iter().enumerate() {
        let Some((kind, body)) = generator(entry) else {
            continue;
        };
        let mut bounds = bounds(
            &set.0["spec"],
            &format!("spec.generators[{index}].{kind}"),
            body,
        );
        for (path, template) in &patched {
            let sets_bound = PATCHED
                .iter()
                .any(|bound| path.is_empty() || is_under(bound, path));
            bounds.extend(
                sets_bound.then(|| (format!("spec.templatePatch {path}"), template.as_str())),
            );
        }
        for (field, template) in bounds {
            let url = match tracer.template(template, &|key| {
                tracer.generator(entry, key, &|_| Origin::Open)
            }) {
                Origin::File(url) => url,
                // A folder's name commonly gives the namespace, and a fixed project bounds that.
                Origin::Path(url) if field.ends_with(".project") => url,
                _ => continue,
            };
            messages.insert(format!(
                "{} is chosen by whoever can write to {}; write it in the template, or keep those \
                 files in the platform repository",
                field.trim_end(),
                redact(url)
            ));
        }
    }
    messages
        .into_iter()
        .map(|message| (code::CHOSEN_BY_TENANT, message))
        .collect()
}

/// Each bound's field and template, where the generator at `place` lays its own template over the
/// set's.
fn bounds<'a>(spec: &'a Value, place: &str, generator: &'a Value) -> Vec<(String, &'a str)> {
    let mut bounds = Vec::new();
    for field in [
        "project",
        "destination.namespace",
        "source.repoURL",
        "sources",
    ] {
        let written = |(place, holder): (&str, &'a Value)| {
            let value = at(&holder["template"]["spec"], field)?;
            let is_empty = value == "" || value.as_array().is_some_and(Vec::is_empty);
            (!is_empty).then(|| (format!("{place}.template.spec.{field}"), value))
        };
        let Some((field, value)) = [(place, generator), ("spec", spec)]
            .into_iter()
            .find_map(written)
        else {
            continue;
        };
        for (index, source) in items(value).iter().enumerate() {
            bounds.extend(
                source["repoURL"]
                    .as_str()
                    .map(|url| (format!("{field}[{index}].repoURL"), url)),
            );
        }
        bounds.extend(value.as_str().map(|template| (field, template)));
    }
    bounds
}

/// Follows a parameter through the generators, by the tenant engine's rules for a clash.
struct Tracer<'t> {
    trusted: &'t [&'t str],
    is_go: bool,
}

impl Tracer<'_> {
    fn template<'a>(&self, template: &str, context: Context<'a, '_>) -> Origin<'a> {
        reads::keys(template, self.is_go)
            .iter()
            .map(|key| context(key))
            .fold(Origin::Platform, Origin::max)
    }

    /// The least safe origin of all the templates in a value.
    fn value<'a>(&self, value: &Value, context: Context<'a, '_>) -> Origin<'a> {
        let inner = items(value).iter().chain(
            value
                .as_object()
                .into_iter()
                .flat_map(|fields| fields.values()),
        );
        let own = self.template(value.as_str().unwrap_or_default(), context);
        inner
            .map(|inner| self.value(inner, context))
            .fold(own, Origin::max)
    }

    fn generator<'a>(&self, entry: &'a Value, key: &str, context: Context<'a, '_>) -> Origin<'a> {
        let Some((kind, body)) = generator(entry) else {
            return Origin::Open;
        };
        let own = |key: &str| match kind {
            "clusters" if body["flatList"] == true && is_under(key, "clusters") => Origin::Platform,
            "clusters"
                if body["flatList"] != true && CLUSTER_KEYS.iter().any(|it| is_under(key, it)) =>
            {
                Origin::Platform
            }
            "list" => self.list(body, key, context),
            "git" => self.git(body, key),
            "matrix" => self.matrix(items(&body["generators"]), key, context),
            "merge" => self.merge(body, key, context),
            _ => Origin::Open,
        };
        let visible = |key: &str| over(own(key), || context(key));
        match key
            .strip_prefix("values.")
            .and_then(|name| body["values"].get(name))
        {
            Some(template) => self.value(template, &visible),
            None if matches!(key, "" | "values") => {
                own(key).max(self.value(&body["values"], &visible).at_times())
            }
            None => own(key),
        }
    }

    fn list<'a>(&self, body: &Value, key: &str, context: Context<'a, '_>) -> Origin<'a> {
        let text = body["elementsYaml"].as_str().unwrap_or_default();
        let computed = text
            .contains("{{")
            .then(|| self.template(text, context).at_times());
        let written = yaml::parse("elementsYaml", text.as_bytes())
            .ok()
            .filter(|_| computed.is_none())
            .unwrap_or_default();
        let elements = items(&body["elements"]).iter().chain(items(&written));
        let origins = elements.map(|element| {
            at(element, key).map_or(Origin::Open, |value| self.value(value, context))
        });
        let origins: Vec<_> = origins.chain(computed).collect();
        let worst = origins.iter().copied().fold(Origin::Platform, Origin::max);
        if origins.contains(&Origin::Open) {
            worst.at_times()
        } else {
            worst
        }
    }

    fn git<'a>(&self, body: &'a Value, key: &str) -> Origin<'a> {
        let url = body["repoURL"].as_str().unwrap_or_default();
        let is_foreign = !self
            .trusted
            .iter()
            .any(|trusted| same_repository(trusted, url));
        let prefix = body["pathParamPrefix"]
            .as_str()
            .filter(|prefix| !prefix.is_empty());
        let is_path = is_under(
            key,
            &prefix.map_or("path".into(), |prefix| format!("{prefix}.path")),
        );
        match (is_foreign, is_path) {
            (true, true) => Origin::Path(url),
            (true, false) if !items(&body["files"]).is_empty() => Origin::File(url),
            (false, true) => Origin::Platform,
            _ => Origin::Open,
        }
    }

    /// The earlier child wins a clash. With plain templates a clash is refused, so the platform's
    /// value always stands.
    fn matrix<'a>(&self, children: &'a [Value], key: &str, context: Context<'a, '_>) -> Origin<'a> {
        let Some((last, earlier)) = children.split_last() else {
            return Origin::Open;
        };
        let visible = |key: &str| over(self.matrix(earlier, key, context), || context(key));
        let later = || self.generator(last, key, &visible);
        match self.matrix(earlier, key, context) {
            Origin::Path(_) | Origin::File(_) if !self.is_go && later() == Origin::Platform => {
                Origin::Platform
            }
            first => over(first, later),
        }
    }

    /// A later child wins a clash, but only in the elements that it matches, and so never on a
    /// merge key.
    fn merge<'a>(&self, body: &'a Value, key: &str, context: Context<'a, '_>) -> Origin<'a> {
        let mut origins = items(&body["generators"])
            .iter()
            .map(|child| self.generator(child, key, context));
        let base = origins.next().unwrap_or(Origin::Open);
        let is_merge_key = items(&body["mergeKeys"]).iter().any(|it| it == key);
        if is_merge_key {
            base
        } else {
            origins.map(Origin::at_times).fold(base, Origin::max)
        }
    }
}

fn over<'a>(winner: Origin<'a>, loser: impl FnOnce() -> Origin<'a>) -> Origin<'a> {
    if winner == Origin::Open {
        loser()
    } else {
        winner
    }
}

/// The type and the body of an entry of `generators`.
fn generator(entry: &Value) -> Option<(&str, &Value)> {
    let found = entry
        .as_object()?
        .iter()
        .find(|(kind, body)| *kind != "selector" && !body.is_null());
    found.map(|(kind, body)| (kind.as_str(), body))
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The value at a dotted path, which may also be written as one key.
fn at<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    value
        .get(path)
        .or_else(|| path.split('.').try_fold(value, |value, key| value.get(key)))
        .filter(|it| !it.is_null())
}

/// Whether a dotted path is `top` or lies below it.
fn is_under(path: &str, top: &str) -> bool {
    path.strip_prefix(top)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
