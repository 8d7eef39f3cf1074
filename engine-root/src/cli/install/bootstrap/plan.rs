//! Decides which RootSync `bootstrap` applies. Everything here is pure.
//!
//! A repository cannot know its own address when `init` writes it, so its RootSync starts as
//! `local-config`: a template that `bootstrap` completes. Without that annotation it is the
//! repository's to manage, and is applied as written.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tandem_configsync::{
    platform::LOCAL_CONFIG,
    rootsync::{API_VERSION, KIND, NAMESPACE, git::GitSpec},
};
use tandem_manifest::{
    Manifest, Object, Owner,
    ownership::{ENGINE_LABEL, Engine},
};
use tandem_source::git::{redact, same_repository};

use super::credentials::Credentials;

/// A RootSync's `spec.git`.
pub fn git_of(sync: &Object) -> Result<GitSpec> {
    GitSpec::of(sync).with_context(|| format!("cannot read spec.git of RootSync {}", sync.name()))
}

/// The RootSyncs that a repository holds in the engine's namespace.
pub struct RepositorySyncs {
    /// Those that it manages on this cluster.
    pub declared: Vec<Manifest>,
    /// Those that are `local-config`.
    pub templates: Vec<Manifest>,
}

/// The RootSync to apply, and the Secrets to store with it.
pub struct Installation {
    pub sync: Object,
    pub secrets: Vec<Object>,
}

impl RepositorySyncs {
    /// The RootSync `name`, for the repository that was read from `source`. `live` is the
    /// cluster's, which keeps its settings if the repository has no template.
    pub fn choose(
        &self,
        name: &str,
        live: Option<&Object>,
        source: &GitSpec,
        credentials: &Credentials,
    ) -> Result<Installation> {
        for Manifest { object, origin } in &self.declared {
            let other = object.name();
            if other != name && GitSpec::of(object).is_ok_and(|git| is_same_folder(&git, source)) {
                bail!("{origin}: RootSync {other} syncs this very folder; pass --name {other}");
            }
        }
        let is_named = |manifest: &&Manifest| manifest.object.name() == name;
        if let Some(declared) = self.declared.iter().find(is_named) {
            return as_declared(declared, source, credentials);
        }
        let template = match self.templates.iter().find(is_named) {
            Some(template) => template.object.clone(),
            None => live.map_or_else(|| default_template(name), |it| template_of(it, source)),
        };
        from_template(template, source, credentials)
    }
}

fn is_same_folder(a: &GitSpec, b: &GitSpec) -> bool {
    (a.repo == b.repo || same_repository(&a.repo, &b.repo)) && segments(&a.dir) == segments(&b.dir)
}

fn segments(path: &str) -> Vec<&str> {
    path.split('/')
        .filter(|segment| !matches!(*segment, "" | "."))
        .collect()
}

/// Refuses any flag that disagrees with the repository, since the first sync would undo it.
fn as_declared(
    declared: &Manifest,
    source: &GitSpec,
    credentials: &Credentials,
) -> Result<Installation> {
    let origin = &declared.origin;
    let git = git_of(&declared.object)?;
    ensure!(
        is_same_folder(&git, source) && (git.branch.is_empty() || git.branch == source.branch),
        "{origin}: the RootSync is for {} (branch {:?}, dir {:?}); make it and the flags agree",
        redact(&git.repo),
        git.branch,
        git.dir,
    );
    let mut with_flags = git.clone();
    let secrets = credentials.for_the_cluster(&mut with_flags);
    ensure!(
        with_flags == git,
        "{origin}: the RootSync's auth ({}), secretRef or caCertSecretRef does not fit the flags; \
         make them agree",
        git.auth
    );
    let mut sync = declared.object.clone();
    Owner::Root(sync.name().into()).set_ownership_markers(&mut sync, NAMESPACE);
    Ok(Installation { sync, secrets })
}

fn default_template(name: &str) -> Object {
    Object(json!({
        "apiVersion": API_VERSION,
        "kind": KIND,
        "metadata": {"name": name, "namespace": NAMESPACE},
        "spec": {"sourceFormat": "unstructured"},
    }))
}

/// A live RootSync's spec, and the labels and annotations that were applied with it. `source`
/// has those of its `spec.git` that the flags leave unchanged.
fn template_of(live: &Object, source: &GitSpec) -> Object {
    let mut template = default_template(live.name());
    for (field, value) in live.0["spec"].as_object().into_iter().flatten() {
        if !["sourceType", "oci", "helm"].contains(&field.as_str()) || value == "git" {
            template.0["spec"][field] = value.clone();
        }
    }
    template.0["spec"]["git"] = json!(source);
    let applied = live.list("/metadata/managedFields").iter().find(|entry| {
        entry["manager"] == Engine::Root.field_manager()
            && entry["operation"] == "Apply"
            && entry["subresource"].is_null()
    });
    let applied = applied.map_or(&Value::Null, |entry| &entry["fieldsV1"]["f:metadata"]);
    for map in ["labels", "annotations"] {
        for (key, value) in live.0["metadata"][map].as_object().into_iter().flatten() {
            let was_applied = !applied[format!("f:{map}")][format!("f:{key}")].is_null();
            let is_marker = key == ENGINE_LABEL || Engine::Root.annotations().contains(&&**key);
            if was_applied && !is_marker {
                template.0["metadata"][map][key] = value.clone();
            }
        }
    }
    template
}

/// Takes the address and the login from `source`, and the other settings from the template.
fn from_template(
    mut sync: Object,
    source: &GitSpec,
    credentials: &Credentials,
) -> Result<Installation> {
    if let Some(Value::Object(annotations)) = sync.metadata_mut().get_mut("annotations") {
        annotations.remove(LOCAL_CONFIG);
    }
    let source = source.clone();
    let mut git = GitSpec {
        repo: source.repo,
        branch: source.branch,
        dir: source.dir,
        auth: source.auth,
        secret_ref: source.secret_ref,
        ca_cert_secret_ref: source.ca_cert_secret_ref,
        gcp_service_account_email: source.gcp_service_account_email,
        ..git_of(&sync)?
    };
    // A pinned revision or required signatures that were set in the cluster must not be lost
    // because the command is repeated.
    if git.revision.is_empty() {
        git.revision = source.revision;
    }
    if git.proxy.is_empty() {
        git.proxy = source.proxy;
    }
    if git.signing_keys.is_none() {
        git.signing_keys = source.signing_keys;
    }
    let secrets = credentials.for_the_cluster(&mut git);
    let Some(Value::Object(spec)) = sync.0.get_mut("spec") else {
        bail!("RootSync {} has no spec; give it one", sync.name());
    };
    spec.insert("git".into(), json!(git));
    Ok(Installation { sync, secrets })
}

#[cfg(test)]
mod tests {
    use tandem_manifest::read;

    use super::*;

    const REPO: &str = "https://git.example.com/platform.git";

    fn syncs(name: &str, git: &str) -> Vec<Manifest> {
        let text = format!(
            "{{apiVersion: {API_VERSION}, kind: {KIND}, metadata: {{name: {name}, namespace: \
             {NAMESPACE}}}, spec: {{git: {{{git}}}}}}}"
        );
        read::file("sync.yaml", text.as_bytes()).unwrap()
    }

    fn choose(declared: Vec<Manifest>, templates: Vec<Manifest>) -> Result<Object> {
        let source = GitSpec {
            repo: REPO.into(),
            branch: "main".into(),
            dir: "prod".into(),
            auth: "none".into(),
            signing_keys: Some(vec!["key".into()]),
            ..GitSpec::default()
        };
        let syncs = RepositorySyncs {
            declared,
            templates,
        };
        Ok(syncs
            .choose("root-sync", None, &source, &Credentials::default())?
            .sync)
    }

    #[test]
    fn a_template_gives_its_settings_but_not_its_address_and_cannot_drop_signatures() {
        let sync = choose(
            vec![],
            syncs("root-sync", "repo: elsewhere, auth: ssh, period: 1m"),
        )
        .unwrap();
        let git = json!({
            "repo": REPO,
            "branch": "main",
            "dir": "prod",
            "auth": "none",
            "period": "1m",
            "signingKeys": ["key"],
        });
        assert_eq!((&sync.0["spec"]["git"], Owner::of(&sync)), (&git, None));
    }

    #[test]
    fn a_declared_rootsync_must_lead_back_to_where_it_was_read() {
        let here = format!("repo: '{REPO}', auth: none, dir: ./prod/");
        assert!(Owner::of(&choose(syncs("root-sync", &here), vec![]).unwrap()).is_some());
        for (name, git, expected) in [
            (
                "root-sync",
                here.replace("platform", "other"),
                "make it and the flags agree",
            ),
            (
                "root-sync",
                here.replace("prod", "dev"),
                "make it and the flags agree",
            ),
            (
                "root-sync",
                format!("{here}, branch: next"),
                "make it and the flags agree",
            ),
            ("platform", here.clone(), "pass --name platform"),
        ] {
            let error = choose(syncs(name, &git), vec![]).unwrap_err().to_string();
            assert!(
                error.starts_with("sync.yaml:1") && error.contains(expected),
                "{error}"
            );
        }
    }
}
