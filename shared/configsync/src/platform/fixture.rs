//! Short ways for this module's tests to state a repository and read the result.

use tandem_manifest::{Manifest, Object, Problem, read};

use super::{Expansion, expand, needs_expansion};

pub fn manifests(text: &str) -> Vec<Manifest> {
    read::file("repo.yaml", text.as_bytes()).unwrap()
}

/// Passes on only what [`needs_expansion`], so that every test also checks that predicate.
pub fn expansion(text: &str, cluster: Option<&str>) -> Result<Expansion, Vec<Problem>> {
    let (to_expand, mut plain): (_, Vec<_>) = manifests(text)
        .into_iter()
        .partition(|manifest| needs_expansion(&manifest.object));
    let mut expansion = expand(to_expand, cluster)?;
    plain.retain(|manifest| !expansion.deselected.contains(manifest.object.namespace()));
    expansion.manifests.extend(plain);
    Ok(expansion)
}

pub fn expanded(text: &str, cluster: Option<&str>) -> Vec<Manifest> {
    expansion(text, cluster).unwrap().manifests
}

/// The one problem that a repository has.
pub fn refusal(text: &str) -> Problem {
    let mut problems = expansion(text, None).expect_err(text);
    assert_eq!(problems.len(), 1, "{problems:#?}");
    problems.remove(0)
}

/// `namespace/name`, or the name alone, of each object of a kind.
pub fn names(manifests: &[Manifest], kind: &str) -> Vec<String> {
    let objects = manifests
        .iter()
        .map(|manifest| &manifest.object)
        .filter(|object| object.kind() == kind);
    objects
        .map(|object| {
            format!("{}/{}", object.namespace(), object.name())
                .trim_start_matches('/')
                .into()
        })
        .collect()
}

pub fn find<'a>(manifests: &'a [Manifest], kind: &str, name: &str) -> &'a Object {
    let mut objects = manifests.iter().map(|manifest| &manifest.object);
    objects
        .find(|object| object.kind() == kind && object.name() == name)
        .unwrap_or_else(|| panic!("no {kind} {name}"))
}

pub fn tenant(name: &str, spec: &str) -> String {
    format!(
        "---\napiVersion: tandem.gitops/v1alpha1\nkind: Tenant\nmetadata: {{name: {name}}}\nspec: \
         {{{spec}}}\n"
    )
}
