//! An Application's sources, checked as far as possible without fetching them.

use std::{collections::BTreeSet, sync::LazyLock};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tandem_manifest::{Problem, code};
use tandem_source::{git::Revision, render::Options};
use tenant_model::{application::spec::Sources, project::Project, repo_url::RepoUrl, schema};

const MAX_SOURCES: usize = 32;

static SCHEMA: LazyLock<Value> = LazyLock::new(schema::of::<SourceSpec>);

/// One source, field for field as in Argo CD.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct SourceSpec {
    #[serde(rename = "repoURL")]
    repo_url: String,
    target_revision: String,
    tag_prefix: String,
    path: String,
    chart: String,
    r#ref: String,
    name: String,
    // Not flattened, which would hide the path of a mistyped field.
    directory: Option<tandem_source::render::DirectoryOptions>,
    kustomize: Option<tandem_source::render::KustomizeOptions>,
    helm: Option<tandem_source::render::HelmOptions>,
    plugin: Option<Value>,
}

/// Sources that are well formed, and that their project permits.
#[derive(Clone)]
pub struct ParsedSources(pub(super) Vec<Source>);

#[derive(Clone)]
pub(super) struct Source {
    /// What messages call it, if there are several.
    pub label: Option<String>,
    pub url: RepoUrl,
    pub revision: Revision,
    pub content: Content,
    /// The name by which other sources read its files.
    pub reference: Option<String>,
    pub options: Options,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Content {
    /// A folder of a Git repository.
    Folder(String),
    /// A chart of a chart repository.
    Chart(String),
    /// A Git repository that only provides files to other sources.
    Files,
}

/// Reads sources, or reports everything in them that is malformed, unsupported or not permitted.
pub fn parse(from: &Sources, project: &Project) -> Result<ParsedSources, Vec<Problem>> {
    if from.list().len() > MAX_SOURCES {
        return Err(vec![invalid(format!(
            "spec.sources has over {MAX_SOURCES} entries; split the Application"
        ))]);
    }
    let mut sources = Vec::new();
    let mut problems = Vec::new();
    let mut references = BTreeSet::new();
    for (index, written) in from.list().iter().enumerate() {
        let index = if from.sources.is_empty() {
            None
        } else {
            Some(index)
        };
        match read(&Value::Object(written.clone()), index, project) {
            Ok(Source {
                reference: Some(name),
                ..
            }) if !references.insert(name.clone()) => {
                problems.push(invalid(format!(
                    "two sources have the ref {name}; rename one"
                )));
            }
            Ok(source) => sources.push(source),
            Err(more) => problems.extend(more),
        }
    }
    // Nothing to render would read as "delete everything".
    if problems.is_empty()
        && sources
            .iter()
            .all(|source| source.content == Content::Files)
    {
        problems.push(invalid(
            "no source has a path or a chart, so there is nothing to deploy".into(),
        ));
    }
    if problems.is_empty() {
        Ok(ParsedSources(sources))
    } else {
        Err(problems)
    }
}

/// The schemas of a source's fields.
pub fn fields() -> Value {
    SCHEMA["properties"].clone()
}

fn invalid(message: String) -> Problem {
    Problem::new(code::INVALID_SOURCE, message)
}

fn read(value: &Value, index: Option<usize>, project: &Project) -> Result<Source, Vec<Problem>> {
    let field = match index {
        Some(index) => format!("spec.sources[{index}]"),
        None => "spec.source".into(),
    };
    let written: SourceSpec = schema::read(&SCHEMA, &field, value)
        .map_err(|all| all.into_iter().map(invalid).collect::<Vec<_>>())?;
    let faults: Vec<_> = faults(&written, project)
        .map(|fault| invalid(format!("{field}{fault}")))
        .collect();
    if !faults.is_empty() {
        return Err(faults);
    }
    let SourceSpec {
        repo_url,
        target_revision,
        tag_prefix,
        path,
        chart,
        r#ref,
        name,
        directory,
        kustomize,
        helm,
        ..
    } = written;
    let (url, content) = match (path.is_empty(), chart.is_empty()) {
        (_, false) => (RepoUrl::of_charts(&repo_url), Content::Chart(chart)),
        (false, true) => (RepoUrl::parse(&repo_url), Content::Folder(path)),
        (true, true) => (RepoUrl::parse(&repo_url), Content::Files),
    };
    let url = url.map_err(|problem| vec![problem])?;
    project
        .permits_repo(&url)
        .map_err(|problem| vec![problem])?;
    let label = if index.is_none() {
        None
    } else if name.is_empty() {
        Some(field)
    } else {
        Some(format!("source {name}"))
    };
    Ok(Source {
        label,
        url,
        revision: Revision {
            name: target_revision.trim().into(),
            tag_prefix,
        },
        content,
        reference: if r#ref.is_empty() { None } else { Some(r#ref) },
        options: Options {
            directory,
            kustomize,
            helm,
            plugin: None,
        },
    })
}

/// What is wrong with a source. Each text is appended to the path of the source's field.
fn faults(source: &SourceSpec, project: &Project) -> impl Iterator<Item = &'static str> {
    let is_chart = !source.chart.is_empty();
    let is_word = |text: &str| {
        text.chars()
            .all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'))
    };
    let rules = [
        (source.repo_url.trim().is_empty(), ".repoURL is missing"),
        (
            source.plugin.is_some(),
            ".plugin is not supported; commit the plugin's output",
        ),
        (
            source
                .directory
                .as_ref()
                .is_some_and(|directory| !directory.jsonnet.is_empty()),
            ".directory.jsonnet is not supported; commit its output",
        ),
        (
            !is_chart && source.repo_url.trim().starts_with("oci://"),
            ".repoURL is an OCI address, which is supported only for charts; put its last part in \
             `chart`",
        ),
        (
            !is_chart && source.path.is_empty() && source.r#ref.is_empty(),
            " needs a path or a chart; write `path: .` for the repository's top",
        ),
        (
            is_chart && !matches!(&*source.path, "" | "."),
            " has both a path and a chart; keep one",
        ),
        (
            is_chart && source.target_revision.trim().is_empty(),
            ".targetRevision is missing; give the chart's version",
        ),
        (
            is_chart && !source.tag_prefix.is_empty(),
            ".tagPrefix is for Git repositories; remove it",
        ),
        (
            is_chart && !source.r#ref.is_empty(),
            ".ref is for Git repositories, and this source is a chart",
        ),
        (
            is_chart && !project.signature_keys().is_empty(),
            ".chart has no signed commit, which the project's signatureKeys demand; commit a \
             chart that depends on it",
        ),
        (
            !is_word(&source.r#ref),
            ".ref may hold only letters, digits, `-` and `_`",
        ),
    ];
    rules
        .into_iter()
        .filter(|(is_broken, _)| *is_broken)
        .map(|(_, fault)| fault)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tandem_manifest::Object;
    use tenant_model::appproject::AppProject;

    use super::*;

    const URL: &str = "https://example.com/shop/web.git";

    fn outcome(from: Value, mut spec: Value) -> Result<(), String> {
        spec["sourceRepos"] = json!(["https://example.com/shop/*", "example.com/charts"]);
        let project =
            Object(json!({"kind": "AppProject", "metadata": {"name": "shop"}, "spec": spec}));
        let project = Project::parse(&AppProject::new(project), "argocd").unwrap();
        let parsed = parse(&serde_json::from_value(from).unwrap(), &project);
        match parsed {
            Ok(_) => Ok(()),
            Err(problems) => Err(problems.iter().map(Problem::to_string).collect()),
        }
    }

    #[test]
    fn a_bad_or_unsupported_source_is_refused_by_field() {
        for (patch, cause) in [
            (json!({"repoURL": null}), "spec.source.repoURL is missing"),
            (
                json!({"repoURL": "https://example.com/hr/pay"}),
                "is not permitted in project",
            ),
            (
                json!({"repoURL": "oci://example.com/charts"}),
                "supported only for charts",
            ),
            (json!({"plugin": {}}), "spec.source.plugin is not supported"),
            (
                json!({"directory": {"jsonnet": {"libs": ["a"]}}}),
                "spec.source.directory.jsonnet is not supported",
            ),
            (
                json!({"helm": {"valuesFiles": []}}),
                "spec.source.helm.valuesFiles is not a field",
            ),
            (
                json!({"helm": {"parameters": [{"name": "a", "value": 1}]}}),
                "spec.source.helm.parameters[0].value",
            ),
            (
                json!({"revision": "main"}),
                "spec.source.revision is not a field",
            ),
            (json!({"path": null}), "needs a path or a chart"),
            (json!({"path": null, "ref": "values"}), "nothing to deploy"),
            (
                json!({"chart": "web", "targetRevision": "1.0.0"}),
                "both a path and a chart",
            ),
            (
                json!({"chart": "web", "path": null}),
                "give the chart's version",
            ),
        ] {
            let mut source = json!({"repoURL": URL, "path": "app"});
            json_patch::merge(&mut source, &patch);
            let refusal = outcome(json!({"source": source}), json!({})).unwrap_err();
            assert!(refusal.contains(cause), "{patch}: {refusal}");
        }
    }

    #[test]
    fn each_of_several_sources_meets_the_projects_rules() {
        let chart = json!({
            "repoURL": "example.com/charts",
            "chart": "web",
            "targetRevision": "1.*",
            "helm": null,
        });
        let values = json!({"repoURL": URL, "ref": "values"});
        assert_eq!(
            outcome(json!({"sources": [chart, values]}), json!({})),
            Ok(())
        );
        for (sources, spec, cause) in [
            (
                json!([chart, {"repoURL": "https://example.com/hr/pay", "ref": "values"}]),
                json!({}),
                "not permitted",
            ),
            (
                json!([chart, values, values]),
                json!({}),
                "two sources have the ref values",
            ),
            (
                json!([chart]),
                json!({"signatureKeys": [{"keyID": "4AEE18F83AFDEB23"}]}),
                "spec.sources[0].chart has no signed",
            ),
            (json!(vec![&chart; MAX_SOURCES + 1]), json!({}), "over 32"),
        ] {
            let refusal = outcome(json!({"sources": sources}), spec).unwrap_err();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
