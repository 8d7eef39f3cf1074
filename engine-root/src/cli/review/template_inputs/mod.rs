//! Warns of an ApplicationSet that takes a project, namespace or repository from files that tenants
//! can write, so that they could choose their own limits. Everything here is pure.
//!
//! [`reads`] finds the parameters that a template reads, and [`trace`] finds who sets each.

mod reads;
#[cfg(test)]
mod tests;
mod trace;

use std::collections::BTreeSet;

use tandem_configsync::platform::argo::{ApplicationSet, Template, TemplateField};
use tandem_manifest::{Problem, code};
use tandem_source::git::redact;

use self::trace::{Provenance, Tracer};

/// The sensitive fields that `templatePatch` can set. It may not change the project.
const PATCHABLE: [&str; 3] = [
    "spec.destination.namespace",
    "spec.source.repoURL",
    "spec.sources.repoURL",
];

/// A field that decides what an Application may reach.
struct SensitiveField<'a> {
    /// Where the set has it.
    path: String,
    template: &'a str,
    is_project: bool,
}

/// A warning for each sensitive field that depends on a repository other than `platform_repos`.
pub fn check(set: &ApplicationSet, platform_repos: &[&str]) -> Vec<Problem> {
    let tracer = Tracer {
        platform_repos,
        uses_go_templates: set.uses_go_templates,
    };
    let patched = reads::in_patch(set.template_patch);
    let mut messages = BTreeSet::new();
    for (index, generator) in set.generators.iter().enumerate() {
        let generator_path = format!("spec.generators[{index}].{}", generator.key);
        let mut fields = template_fields(&set.template, &generator.template, &generator_path);
        fields.extend(patched_fields(&patched));
        for field in fields {
            let url = match tracer.provenance(field.template, generator) {
                Provenance::FileContent(url) => url,
                // A folder's name commonly gives the namespace, and a fixed project limits that.
                Provenance::FileName(url) if field.is_project => url,
                _ => continue,
            };
            messages.insert(format!(
                "{} is chosen by whoever can write to {}; write it in the template, or keep those \
                 files in the platform repository",
                field.path.trim_end(),
                redact(url)
            ));
        }
    }
    messages
        .into_iter()
        .map(|message| Problem::new(code::CHOSEN_BY_TENANT, message))
        .collect()
}

/// The sensitive fields of one generator's Applications. Its template overrides the set's.
fn template_fields<'a>(
    of_set: &Template<'a>,
    of_generator: &Template<'a>,
    generator_path: &str,
) -> Vec<SensitiveField<'a>> {
    let mut fields = Vec::new();
    for (name, in_generator, in_set) in [
        ("project", &of_generator.project, &of_set.project),
        (
            "destination.namespace",
            &of_generator.destination_namespace,
            &of_set.destination_namespace,
        ),
        (
            "source.repoURL",
            &of_generator.source_repo_url,
            &of_set.source_repo_url,
        ),
        ("sources", &of_generator.sources, &of_set.sources),
    ] {
        let (parent, field) = match (in_generator, in_set) {
            (Some(field), _) => (generator_path, field),
            (None, Some(field)) => ("spec", field),
            (None, None) => continue,
        };
        let path = format!("{parent}.template.spec.{name}");
        match field {
            TemplateField::Text(template) => fields.push(SensitiveField {
                path,
                template,
                is_project: name == "project",
            }),
            TemplateField::Sources(urls) => {
                for (index, url) in urls.iter().enumerate() {
                    if let Some(template) = url {
                        fields.push(SensitiveField {
                            path: format!("{path}[{index}].repoURL"),
                            template,
                            is_project: false,
                        });
                    }
                }
            }
            TemplateField::Malformed => {}
        }
    }
    fields
}

/// The values in a `templatePatch` that are, or may contain, a sensitive field.
fn patched_fields(patched: &[reads::PatchValue]) -> Vec<SensitiveField<'_>> {
    let mut fields = Vec::new();
    for reads::PatchValue { path, template } in patched {
        if path.is_empty() || PATCHABLE.iter().any(|field| is_under(field, path)) {
            fields.push(SensitiveField {
                path: format!("spec.templatePatch {path}"),
                template,
                is_project: false,
            });
        }
    }
    fields
}

/// Whether a dotted path is `top` or lies below it.
fn is_under(path: &str, top: &str) -> bool {
    path.strip_prefix(top)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
