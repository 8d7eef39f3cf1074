//! Reads the platform repository once before the cluster is changed, so that a wrong address or a
//! broken commit leaves nothing behind.

use std::sync::Arc;

use anyhow::anyhow;
use tandem_configsync::{
    controller::{
        ENGINE, Options,
        source::{fetch_commit, remotes::AnyRemote},
    },
    desired::Draft,
    platform,
    rootsync::{
        self, DEFAULT_NAME, NAMESPACE,
        git::{GitSpec, Upstream},
    },
};
use tandem_manifest::{Manifest, Object, ObjectId, Problem};
use tandem_service::cli::print_note;
use tandem_source::{
    git::{self, Mirrors},
    render::{self, Caller, Renderer, SourceType},
};

use super::{Stop, kustomized, plan::RepositorySyncs};
use crate::cli::install::template::PLACEHOLDER_IMAGE;

/// Returns the repository's RootSyncs. A `source` that names no branch gets the default one's name,
/// since a RootSync would prefer `master`.
pub async fn read(
    mut upstream: Upstream,
    source: &mut GitSpec,
    options: &Options,
) -> Result<RepositorySyncs, Stop> {
    let mirrors = Mirrors::new(git::Settings::new(options.cache_dir.join("git")));
    let follows_default = upstream.revision.is_none();
    if follows_default {
        upstream.revision = Some("HEAD".into());
    }
    let snapshot = fetch_commit(&mirrors, &upstream).await?;
    if follows_default {
        let reference = snapshot.commit().reference.as_deref().unwrap_or("HEAD");
        source.branch = reference
            .strip_prefix("refs/heads/")
            .unwrap_or(reference)
            .into();
    }
    let name = options.only.as_deref().unwrap_or(DEFAULT_NAME);
    let remotes = AnyRemote {
        mirrors,
        platform: upstream.remote,
    };
    let caller = Caller::new(name, Arc::new(remotes));
    let renderer = Renderer::new(render::Settings {
        scratch: options.cache_dir.join("render"),
        ..Default::default()
    });
    let tree = Arc::new(snapshot);
    let folder = source.dir.trim_matches('/');
    let rendered = renderer.root_source(tree.clone(), folder, &caller).await;
    let rendered = rendered.map_err(Stop::Invalid)?;
    let manifests = rendered.manifests;

    let cluster_name = options.cluster_name.as_deref();
    let expanded = check_and_expand(name, &manifests, cluster_name).map_err(Stop::Invalid)?;
    if expanded.is_empty() {
        return Err(Stop::Failed(anyhow!(
            "the folder declares no objects; check --dir, or write some with `engine-root init`"
        )));
    }
    warn_if_engine_cannot_start(&expanded);
    let with_templates = match rendered.source_type {
        SourceType::Kustomize => kustomized::rootsyncs(&renderer, tree, folder, &caller)
            .await
            .map_err(Stop::Invalid)?,
        _ => manifests,
    };
    let is_template =
        |object: &Object| is_own_rootsync(object) && platform::is_local_config(object);
    Ok(RepositorySyncs {
        declared: expanded
            .into_iter()
            .filter(|manifest| is_own_rootsync(&manifest.object))
            .collect(),
        templates: with_templates
            .into_iter()
            .filter(|manifest| is_template(&manifest.object))
            .collect(),
    })
}

/// Runs the controller's checks, as far as they need no cluster.
fn check_and_expand(
    sync: &str,
    manifests: &[Manifest],
    cluster_name: Option<&str>,
) -> Result<Vec<Manifest>, Vec<Problem>> {
    let declared = Draft::new(sync, Ok(manifests.to_vec())).expand(sync, cluster_name)?;
    declared.resolve(&declared.known_scopes())?;
    Ok(platform::expand(manifests.to_vec(), cluster_name)?.manifests)
}

fn is_own_rootsync(object: &Object) -> bool {
    rootsync::is_rootsync(object) && object.namespace() == NAMESPACE
}

fn warn_if_engine_cannot_start(declared: &[Manifest]) {
    let is_engine =
        |id: ObjectId| id.kind == "Deployment" && id.namespace == NAMESPACE && id.name == ENGINE;
    let Some(engine) = declared
        .iter()
        .find(|manifest| is_engine(manifest.object.id()))
    else {
        print_note(format_args!(
            "warning: the repository has no Deployment {NAMESPACE}/{ENGINE} to take over"
        ));
        return;
    };
    if engine.object.text("/spec/template/spec/containers/0/image") == PLACEHOLDER_IMAGE {
        print_note(format_args!(
            "warning: the engines cannot start until you replace the image {PLACEHOLDER_IMAGE}"
        ));
    }
}
