//! Reads the platform repository once before the cluster is touched, so that a wrong address or a
//! broken commit leaves nothing behind.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use tandem_manifest::{Manifest, Problem};
use tandem_service::cli::print_note;
use tandem_source::{
    git::{self, Mirrors},
    render::{self, Caller, Renderer},
};

use super::plan::{Found, is_rootsync};
use crate::{
    cli::install::template::PLACEHOLDER_IMAGE, controller::ENGINE, controller::Options,
    controller::source::remotes::Anywhere, desired::Draft, platform, rootsync::DEFAULT_NAME,
    rootsync::NAMESPACE, rootsync::git::GitSpec, rootsync::git::Upstream,
};

/// Gives the repository's RootSyncs, or what is wrong with its files. A `place` that names no
/// branch gets the default one's name, since a RootSync would prefer `master`.
pub async fn read(
    mut upstream: Upstream,
    place: &mut GitSpec,
    options: &Options,
) -> Result<Result<Found, Vec<Problem>>> {
    let mirrors = Mirrors::new(git::Settings::new(options.cache_dir.join("git")));
    let follows_default = upstream.revision.is_none();
    upstream.revision.get_or_insert_with(|| "HEAD".into());
    let snapshot = upstream.fetch(&mirrors, Duration::ZERO).await?;
    if follows_default {
        let reference = snapshot.commit().reference.as_deref().unwrap_or("HEAD");
        place.branch = reference
            .strip_prefix("refs/heads/")
            .unwrap_or(reference)
            .into();
    }
    let name = options.only.as_deref().unwrap_or(DEFAULT_NAME);
    let caller = Caller::new(
        name,
        Arc::new(Anywhere {
            mirrors,
            platform: upstream.remote,
        }),
    );
    let renderer = Renderer::new(render::Settings {
        scratch: options.cache_dir.join("render"),
        ..Default::default()
    });
    let manifests = renderer
        .root(Arc::new(snapshot), place.dir.trim_matches('/'), &caller)
        .await;
    let cluster_name = options.cluster_name.as_deref();
    let checked = manifests.and_then(|manifests| {
        let declared = Draft::new(name, Ok(manifests.clone())).expand(name, cluster_name)?;
        declared.settle(&declared.known_scopes())?;
        let is_pattern =
            |it: &&Manifest| is_rootsync(&it.object) && platform::is_local_config(&it.object);
        let patterns = manifests.iter().filter(is_pattern).cloned().collect();
        Ok((
            patterns,
            platform::expand(manifests, cluster_name)?.manifests,
        ))
    });
    let (patterns, mut declared) = match checked {
        Ok(checked) => checked,
        Err(problems) => return Ok(Err(problems)),
    };
    ensure!(
        !declared.is_empty(),
        "the folder declares no objects; check --dir, or write some with `engine-root init`"
    );
    warn_of_an_engine_that_cannot_start(&declared);
    declared.retain(|manifest| is_rootsync(&manifest.object));
    Ok(Ok(Found { declared, patterns }))
}

fn warn_of_an_engine_that_cannot_start(declared: &[Manifest]) {
    let is_engine = |it: &&Manifest| {
        (it.object.kind(), it.object.namespace(), it.object.name())
            == ("Deployment", NAMESPACE, ENGINE)
    };
    match declared.iter().find(is_engine) {
        None => print_note(format_args!(
            "warning: the repository has no Deployment {NAMESPACE}/{ENGINE} to take over"
        )),
        Some(Manifest { object, .. })
            if object.text("/spec/template/spec/containers/0/image") == PLACEHOLDER_IMAGE =>
        {
            print_note(format_args!(
                "warning: the engines cannot start until you replace the image {PLACEHOLDER_IMAGE}"
            ));
        }
        Some(_) => {}
    }
}
