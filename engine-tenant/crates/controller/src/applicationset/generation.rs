//! Keeps a set's generated Applications for as long as nothing that they depend on changes.

use std::sync::Arc;

use serde_json::{Value, json};
use tenant_appset::{Generation, GeneratorContext, Set, generate};
use tenant_model::applicationset::ApplicationSet;

#[derive(Default)]
pub struct GenerationCache(Option<Cached>);

struct Cached {
    /// The set's UID and spec.
    key: Value,
    world: GeneratorContext,
    generation: Arc<Generation>,
}

impl GenerationCache {
    /// Generates again only if something that the last generation read has changed.
    pub async fn get_or_generate(
        &mut self,
        object: &ApplicationSet,
        set: &Set,
        world: &GeneratorContext,
    ) -> Arc<Generation> {
        let key = json!([object.uid(), object.raw_spec()]);
        if let Some(cached) = &self.0
            && cached.key == key
            && cached.fits(world)
            && world.revalidate_reads(set, &cached.generation).await
        {
            return cached.generation.clone();
        }
        let generation = Arc::new(generate(set, world).await);
        self.0 = Some(Cached {
            key,
            world: world.clone(),
            generation: generation.clone(),
        });
        generation
    }
}

impl Cached {
    /// Whether the clusters and projects are the same. A failure is kept only until the next poll.
    fn fits(&self, world: &GeneratorContext) -> bool {
        let old_projects = self.world.projects.iter().map(Arc::as_ptr);
        self.world.clusters == world.clusters
            && old_projects.eq(world.projects.iter().map(Arc::as_ptr))
            && (!self.generation.has_failed() || self.world.since == world.since)
    }
}
