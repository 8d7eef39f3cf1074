//! Answers Helm's `lookup` for one Application: as its own account, and only about what its project
//! permits.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use tandem_manifest::{Digest, Object, ObjectId, Owner, Problem, api_group, code, redact::known};
use tandem_source::render::{LookupResult, Lookups, Query};
use tandem_sync::{Kind, generated::GitValues};

use crate::scope::AppScope;

const MAX_LIST_BYTES: usize = 3 << 20;

/// A digest of each answer that a render used. It may cover a Secret, and so stays in memory.
pub type AnswerDigests = BTreeMap<Query, Digest>;

/// The cluster as one load of the sources sees it. Each query is run once.
pub struct ClusterLookups {
    owner: Owner,
    scope: AppScope,
    answers: Mutex<BTreeMap<Query, Result<LookupResult, Problem>>>,
}

impl ClusterLookups {
    /// Starts a render, and tells the redactor that `owner` is being rendered.
    pub fn start(owner: &Owner, scope: &AppScope) -> Arc<Self> {
        known::record_render(owner, scope.project.name());
        Arc::new(Self {
            owner: owner.clone(),
            scope: scope.clone(),
            answers: Mutex::default(),
        })
    }

    /// Runs an earlier render's queries again, and returns whether they all have the same answers.
    pub async fn requery_unchanged(&self, earlier: &AnswerDigests) -> bool {
        join_all(earlier.keys().map(|query| self.look_up(query))).await;
        self.digests() == *earlier
    }

    pub fn digests(&self) -> AnswerDigests {
        let mut digests = AnswerDigests::new();
        for (query, answer) in self.answers.lock().iter() {
            if let Ok(found) = answer {
                digests.insert(query.clone(), Digest::of(&found.objects()));
            }
        }
        digests
    }

    /// The objects that were found and are `wanted`.
    pub fn found(&self, wanted: impl Fn(&Object) -> bool) -> BTreeSet<ObjectId> {
        let answers = self.answers.lock();
        answers
            .values()
            .flatten()
            .flat_map(LookupResult::objects)
            .filter(|object| wanted(object))
            .map(Object::id)
            .collect()
    }

    async fn read(&self, query: &Query) -> Result<LookupResult, Problem> {
        let cluster = &self.scope.cluster;
        let bounds = self.scope.admission();
        let kind = cluster
            .kind(&query.api_version, &query.kind)
            .await
            .map_err(|error| error.problem())?;
        let namespace = if kind.namespaced {
            query.namespace.as_str()
        } else {
            ""
        };
        if kind.namespaced && namespace.is_empty() {
            let message = "it searches every namespace; name one of the project's destinations";
            return Err(Problem::new(code::DESTINATION_NOT_PERMITTED, message));
        }
        let group = api_group(&query.api_version);
        bounds.permits(&ObjectId::new(group, &query.kind, namespace, &query.name))?;
        let found = if query.name.is_empty() {
            LookupResult::List(self.list(&kind, namespace).await?)
        } else {
            let object = cluster
                .get(&kind, namespace, &query.name)
                .await
                .map_err(|error| error.problem())?;
            object
                .map(without_managed_fields)
                .map_or(LookupResult::Nothing, LookupResult::Object)
        };
        // A project may refuse objects by name.
        for object in found.objects() {
            bounds.permits(&object.id())?;
        }
        for object in found.objects() {
            if object.id().is_secret() {
                known::record_lookup(&self.owner, self.scope.project.name(), object);
            }
        }
        Ok(found)
    }

    async fn list(&self, kind: &Kind, namespace: &str) -> Result<Vec<Object>, Problem> {
        let mut objects = Vec::new();
        let mut bytes = 0;
        let listed = self
            .scope
            .cluster
            .list_each(kind, namespace, &[], |object| {
                let object = without_managed_fields(object);
                bytes += object.0.to_string().len();
                if bytes <= MAX_LIST_BYTES {
                    objects.push(object);
                }
            });
        listed.await.map_err(|error| error.problem())?;
        if bytes > MAX_LIST_BYTES {
            let message = format!(
                "the list holds over {} MiB; look up objects by name",
                MAX_LIST_BYTES >> 20
            );
            return Err(Problem::new(code::RENDER_LIMIT, message));
        }
        Ok(objects)
    }
}

fn without_managed_fields(mut object: Object) -> Object {
    object.metadata_mut().remove("managedFields");
    object
}

impl Lookups for ClusterLookups {
    fn look_up<'a>(&'a self, query: &'a Query) -> BoxFuture<'a, Result<LookupResult, Problem>> {
        Box::pin(async move {
            if let Some(answer) = self.answers.lock().get(query) {
                return answer.clone();
            }
            let failed = |cause: Problem| {
                Problem::new(cause.code, format!("{query} failed: {}", cause.message))
            };
            let answer = self.read(query).await.map_err(failed);
            self.answers
                .lock()
                .entry(query.clone())
                .or_insert(answer)
                .clone()
        })
    }

    fn answered(&self) -> Vec<Query> {
        self.answers
            .lock()
            .iter()
            .filter(|(_, answer)| answer.is_ok())
            .map(|(query, _)| query.clone())
            .collect()
    }
}

/// The same cluster once its Secrets have the values that Git sets.
pub struct WithGitValues {
    pub cluster: Arc<ClusterLookups>,
    pub values: GitValues,
}

impl Lookups for WithGitValues {
    fn look_up<'a>(&'a self, query: &'a Query) -> BoxFuture<'a, Result<LookupResult, Problem>> {
        Box::pin(async move {
            Ok(self.cluster.look_up(query).await?.filter_map(|mut object| {
                self.values.replace_in(&mut object);
                Some(object)
            }))
        })
    }

    fn answered(&self) -> Vec<Query> {
        self.cluster.answered()
    }
}

/// The same cluster before some of its objects existed.
pub struct WithoutObjects {
    pub cluster: Arc<ClusterLookups>,
    pub hidden: BTreeSet<ObjectId>,
}

impl Lookups for WithoutObjects {
    fn look_up<'a>(&'a self, query: &'a Query) -> BoxFuture<'a, Result<LookupResult, Problem>> {
        Box::pin(async move {
            let found = self.cluster.look_up(query).await?;
            Ok(found.filter_map(|object| {
                if self.hidden.contains(&object.id()) {
                    None
                } else {
                    Some(object)
                }
            }))
        })
    }

    fn answered(&self) -> Vec<Query> {
        self.cluster.answered()
    }
}
