//! The writes that make one owner's granted objects as they are wanted.

use std::sync::Arc;

use tandem_manifest::{Object, Owner, Problem, ownership::Engine};
use tandem_sync::{Cluster, Error, Propagation, Write};

use super::{GRANTED_FOR, Wanted};

/// All that a granted object says, apart from its metadata.
const CONTENT: [&str; 4] = ["rules", "subjects", "roleRef", "data"];

#[derive(Default)]
pub struct Changes {
    to_write: Vec<Object>,
    to_delete: Vec<Arc<Object>>,
}

impl Changes {
    pub fn between(live: &[Arc<Object>], wanted: &Wanted) -> Self {
        let Wanted::Exactly(wanted) = wanted else {
            return Self::default();
        };
        let mut changes = Self::default();
        for object in wanted {
            let is_as_wanted = |live: &Arc<Object>| {
                live.id() == object.id()
                    && CONTENT.iter().all(|field| live.0[field] == object.0[field])
            };
            if !live.iter().any(is_as_wanted) {
                changes.to_write.push(object.clone());
            }
        }
        for object in live {
            if !object.is_terminating() && wanted.iter().all(|it| it.id() != object.id()) {
                changes.to_delete.push(object.clone());
            }
        }
        changes
    }

    pub fn is_empty(&self) -> bool {
        self.to_write.is_empty() && self.to_delete.is_empty()
    }

    /// Deletes what is no longer wanted, and returns the failures.
    pub async fn delete(&self, cluster: &Cluster) -> Vec<Problem> {
        let mut problems = Vec::new();
        for object in &self.to_delete {
            if let Err(error) = delete(cluster, object).await {
                problems.push(error.problem().on(object.id()));
            }
        }
        problems
    }

    /// Writes what is missing or differs, with the label `(key, value)`, and returns the failures.
    pub async fn write(
        &self,
        cluster: &Cluster,
        (key, value): (&str, &str),
        owner: &Owner,
    ) -> Vec<Problem> {
        let mut problems = Vec::new();
        for wanted in &self.to_write {
            let mut object = wanted.clone();
            object.set_label(key, value);
            object.set_annotation(GRANTED_FOR, &owner.to_string());
            if let Err(error) = create_or_replace(cluster, object).await {
                problems.push(error.problem().on(wanted.id()));
            }
        }
        problems
    }
}

async fn delete(cluster: &Cluster, object: &Object) -> Result<(), Error> {
    let kind = cluster.kind(object.api_version(), object.kind()).await?;
    cluster
        .delete(&kind, object, Propagation::Background)
        .await?;
    Ok(())
}

/// Replaces an existing object whole, so that no rule or subject of anyone else's stays in it.
async fn create_or_replace(cluster: &Cluster, mut object: Object) -> Result<(), Error> {
    let kind = cluster.kind(object.api_version(), object.kind()).await?;
    let write = Write::by(Engine::Root.field_manager());
    match cluster
        .get(&kind, object.namespace(), object.name())
        .await?
    {
        Some(live) if live.0["roleRef"] == object.0["roleRef"] => {
            object
                .metadata_mut()
                .insert("resourceVersion".into(), live.resource_version().into());
            cluster.replace(&kind, &object, write).await?;
        }
        live => {
            // A binding's role cannot be changed.
            if let Some(live) = live {
                delete(cluster, &live).await?;
            }
            cluster.create(&kind, &object, write).await?;
        }
    }
    Ok(())
}
