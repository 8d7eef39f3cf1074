//! Decides which RootSync `bootstrap` applies. Everything here is pure.
//!
//! A repository cannot know its own address when `init` writes it, so its RootSync starts as
//! `local-config`: a pattern that `bootstrap` completes. Without that annotation it is the
//! repository's to manage, and is applied as written.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::json;
use tandem_manifest::{Manifest, Object, Owner};
use tandem_source::git::{redact, same_repository};

use super::credentials::Credentials;
use crate::{
    platform::LOCAL_CONFIG, rootsync::API_VERSION, rootsync::KIND, rootsync::NAMESPACE,
    rootsync::git::GitSpec,
};

/// A RootSync's `spec.git`.
pub fn git_of(sync: &Object) -> Result<GitSpec> {
    let git = sync.0["spec"]
        .get("git")
        .map_or(Ok(GitSpec::default()), GitSpec::deserialize);
    git.with_context(|| format!("cannot read spec.git of RootSync {}", sync.name()))
}

/// Whether an object is one of the engine's RootSyncs.
pub fn is_rootsync(object: &Object) -> bool {
    object.id().kind_key() == ("configsync.gke.io", KIND) && object.namespace() == NAMESPACE
}

/// The RootSyncs that a repository holds.
pub struct Found {
    /// Those that it manages on this cluster.
    pub declared: Vec<Manifest>,
    /// Those that are `local-config`.
    pub patterns: Vec<Manifest>,
}

impl Found {
    /// The RootSync `name` for the repository that was read at `place`, and the Secrets to store
    /// with it.
    pub fn choose(
        &self,
        name: &str,
        place: &GitSpec,
        credentials: &Credentials,
    ) -> Result<(Object, Vec<Object>)> {
        let is_named = |manifest: &&Manifest| manifest.object.name() == name;
        for Manifest { object, origin } in
            self.declared.iter().filter(|manifest| !is_named(manifest))
        {
            let other = object.name();
            let is_twin = git_of(object).is_ok_and(|git| is_same_folder(&git, place));
            ensure!(
                !is_twin,
                "{origin}: RootSync {other} syncs this very folder; pass --name {other}"
            );
        }
        match self.declared.iter().find(is_named) {
            Some(declared) => as_declared(declared, place, credentials),
            None => completed(
                name,
                self.patterns.iter().find(is_named),
                place,
                credentials,
            ),
        }
    }
}

fn is_same_folder(a: &GitSpec, b: &GitSpec) -> bool {
    let steps = |git: &GitSpec| {
        git.dir
            .split('/')
            .filter(|step| !["", "."].contains(step))
            .collect::<Vec<_>>()
            .join("/")
    };
    (a.repo == b.repo || same_repository(&a.repo, &b.repo)) && steps(a) == steps(b)
}

/// The first sync would undo any flag that disagrees with the repository.
fn as_declared(
    declared: &Manifest,
    place: &GitSpec,
    credentials: &Credentials,
) -> Result<(Object, Vec<Object>)> {
    let origin = &declared.origin;
    let git = git_of(&declared.object)?;
    ensure!(
        is_same_folder(&git, place) && (git.branch.is_empty() || git.branch == place.branch),
        "{origin}: the RootSync is for {} (branch {:?}, dir {:?}); make it and the flags agree",
        redact(&git.repo),
        git.branch,
        git.dir,
    );
    let mut flagged = git.clone();
    let secrets = credentials.for_the_cluster(&mut flagged);
    ensure!(
        flagged == git,
        "{origin}: the RootSync's auth ({}), secretRef or caCertSecretRef does not fit the flags; \
         make them agree",
        git.auth
    );
    let mut sync = declared.object.clone();
    Owner::Root(sync.name().into()).mark(&mut sync, NAMESPACE);
    Ok((sync, secrets))
}

fn completed(
    name: &str,
    pattern: Option<&Manifest>,
    place: &GitSpec,
    credentials: &Credentials,
) -> Result<(Object, Vec<Object>)> {
    let plain = || {
        let metadata = json!({"name": name, "namespace": NAMESPACE});
        Object(
            json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": {"sourceFormat": "unstructured"}}),
        )
    };
    let mut sync = pattern.map_or_else(plain, |pattern| pattern.object.clone());
    if let Some(annotations) = sync.0["metadata"]
        .get_mut("annotations")
        .and_then(|it| it.as_object_mut())
    {
        annotations.remove(LOCAL_CONFIG);
    }
    let GitSpec {
        repo,
        branch,
        dir,
        auth,
        secret_ref,
        ca_cert_secret_ref,
        gcp_service_account_email,
        ..
    } = place.clone();
    let mut git = GitSpec {
        repo,
        branch,
        dir,
        auth,
        secret_ref,
        ca_cert_secret_ref,
        gcp_service_account_email,
        ..git_of(&sync)?
    };
    // A pin or a demand for signatures that was set in the cluster must not lapse because the
    // command is repeated.
    if git.revision.is_empty() {
        git.revision.clone_from(&place.revision);
    }
    if git.proxy.is_empty() {
        git.proxy.clone_from(&place.proxy);
    }
    git.signing_keys = git.signing_keys.or_else(|| place.signing_keys.clone());
    let secrets = credentials.for_the_cluster(&mut git);
    ensure!(
        sync.0["spec"].is_object(),
        "RootSync {name} has no spec; give it one"
    );
    sync.0["spec"]["git"] = json!(git);
    Ok((sync, secrets))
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

    fn choose(declared: Vec<Manifest>, patterns: Vec<Manifest>) -> Result<Object> {
        let repo = REPO.into();
        let branch = "main".into();
        let dir = "prod".into();
        let auth = "none".into();
        let place = GitSpec {
            repo,
            branch,
            dir,
            auth,
            signing_keys: Some(vec!["key".into()]),
            ..GitSpec::default()
        };
        Found { declared, patterns }
            .choose("root-sync", &place, &Credentials::default())
            .map(|(sync, _)| sync)
    }

    #[test]
    fn a_pattern_gives_its_settings_but_not_its_address_and_cannot_drop_signatures() {
        let sync = choose(
            vec![],
            syncs("root-sync", "repo: elsewhere, auth: ssh, period: 1m"),
        )
        .unwrap();
        let git = json!({"repo": REPO, "branch": "main", "dir": "prod", "auth": "none", "period": "1m", "signingKeys": ["key"]});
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
