//! Adds Applications to an expansion: admits them, renders them and admits their objects.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use futures::{StreamExt, stream};
use tandem_manifest::{GroupKind, Manifest, Object, ObjectId, kinds};
use tandem_source::render::Capabilities;

use super::{Environment, Expansion};
use crate::{
    app::{Admission, App},
    engine_config::EngineConfig,
    entry::Entry,
    platform::Platform,
};

/// How many Applications are rendered at a time.
const CONCURRENCY: usize = 8;

struct Rendered {
    app: App,
    /// `None` if the Application is not admitted, or does not render.
    manifests: Option<Vec<Manifest>>,
}

impl Expansion {
    /// Adds the declared and generated Applications that it lacks, and returns their identities.
    pub(super) async fn add_apps(
        &mut self,
        generated: BTreeMap<ObjectId, Entry>,
        platform: &Platform,
        config: &EngineConfig,
        env: &Environment,
    ) -> Vec<ObjectId> {
        let mut apps = Vec::new();
        for entry in self
            .of_kind("Application")
            .cloned()
            .chain(generated.into_values())
        {
            if self.apps.contains_key(&entry.object().id()) {
                continue;
            }
            let app = App::new(entry, config, &env.namespace);
            // One that the filter leaves out may still declare what another needs.
            if env.filter.includes(&app)
                || app
                    .admission
                    .as_ref()
                    .is_some_and(Admission::may_configure_engine)
            {
                apps.push(app);
            }
        }

        let capabilities = Arc::new(capabilities(platform, env));
        let render = async |mut app: App| {
            let manifests = app
                .render(&config.reader, &capabilities, env.started.elapsed())
                .await;
            Rendered { app, manifests }
        };
        let rendered: Vec<_> = stream::iter(apps)
            .map(render)
            .buffered(CONCURRENCY)
            .collect()
            .await;

        let custom_kinds = self.custom_kinds(&rendered);
        let empty_platform = Platform::default();
        let mut added = Vec::new();
        for Rendered { mut app, manifests } in rendered {
            if let Some(manifests) = manifests
                && let Some(admission) = &app.admission
            {
                let at_destination = match env.remote_platforms.get(&admission.cluster.name) {
                    Some(remote) => remote,
                    None if admission.is_local() => platform,
                    None => &empty_platform,
                };
                app.admit_objects(manifests, at_destination, &custom_kinds);
            }
            added.push(app.id());
            self.apps.insert(app.id(), app);
        }
        added
    }

    /// The kinds that the new Applications' CRDs and the known ones define.
    fn custom_kinds(&self, rendered: &[Rendered]) -> HashMap<GroupKind, kinds::Scope> {
        rendered
            .iter()
            .filter_map(|rendered| rendered.manifests.as_ref())
            .flatten()
            .map(|manifest| &manifest.object)
            .chain(self.entries.values().map(Entry::object))
            .filter(|object| object.id().is_crd())
            .map(kinds::defined_by)
            .collect()
    }
}

/// What charts are told of the cluster, including the platform's CRDs.
fn capabilities(platform: &Platform, env: &Environment) -> Capabilities {
    let mut capabilities = env.capabilities.clone();
    for manifest in platform.manifests() {
        if manifest.object.id().is_crd() {
            capabilities
                .api_versions
                .extend(api_versions_of(&manifest.object));
        }
    }
    capabilities
}

/// What a CRD adds to a chart's `.Capabilities.APIVersions`.
fn api_versions_of(crd: &Object) -> Vec<String> {
    let group = crd.text("/spec/group");
    let kind = crd.text("/spec/names/kind");
    crd.list("/spec/versions")
        .iter()
        .filter_map(|version| version["name"].as_str())
        .flat_map(|name| [format!("{group}/{name}"), format!("{group}/{name}/{kind}")])
        .collect()
}
