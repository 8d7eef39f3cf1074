//! Keeps the values that charts generate.
//!
//! A value that differs between two renders of the same inputs is generated. In a Secret, and in a
//! CA bundle, it is written once and then kept. A checksum changes when the data that it covers
//! does, and anything else when the inputs do. The values are resolved before anything is planned,
//! so the applier sees ordinary targets.
//!
//! The steps are:
//!
//! 1. `renders` pairs each object with its counterpart in a second render.
//! 2. `place` finds the fields in which they differ, and `text` splits each into fixed and
//!    generated parts.
//! 3. `locate` and `matching` find each generated value in the live or last applied object.
//! 4. `keep` and `draft` write those values in place of the new ones.

mod differences;
mod draft;
mod encoded;
mod entries;
mod existing;
mod field;
mod keep;
mod lists;
mod locate;
mod matching;
mod outline;
mod own;
mod place;
mod records;
mod renders;
#[cfg(test)]
mod tests;
mod text;
#[cfg(test)]
mod text_tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::{StreamExt, TryFutureExt, TryStreamExt, future::BoxFuture, stream};
use tandem_manifest::{Digest, Object, ObjectId, Owner, Problem, code};

pub use self::own::{GitValues, WithoutOwn};
use self::{
    keep::{AmbiguousText, Versions},
    lists::ListChanges,
    place::Place,
    renders::{checksummed, counterparts},
    text::TextPattern,
};
use crate::{
    Cluster, Error, Target,
    inventory::{Inventory, Storage},
};

const CONCURRENT_READS: usize = 8;

/// One render's objects.
pub type Targets = Vec<Arc<Target>>;

/// A further render of the same inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RenderKind {
    /// Only for comparison. It is another run than the first, but may be cached.
    Comparison,
    /// Only for comparison, and another run than any.
    UncachedComparison,
    /// To be applied. No other caller gets its result.
    Private,
}

/// Renders an owner's sources again.
pub trait Rerender: Sync {
    /// The objects of such a run.
    fn render(&self, run: RenderKind) -> BoxFuture<'_, Result<Targets, Vec<Problem>>>;
}

/// Where an owner's generated values may be found.
pub struct GeneratedValueSources<'a> {
    /// The RootSync or Application.
    pub owner: &'a Owner,
    /// Its objects' cluster, as its own account. With none, only `applied` and `rendered` have values.
    pub cluster: Option<&'a Cluster>,
    /// The namespace of objects that name none.
    pub namespace: &'a str,
    /// Whether an object may be read. One that may not will not be applied either.
    pub permits: &'a (dyn Fn(&ObjectId) -> bool + Sync),
    /// What the inventory has.
    pub applied: &'a [Arc<Target>],
    /// The last render, which a sync may be applying at this moment.
    pub rendered: &'a [Arc<Target>],
}

/// What the first render is compared with, target by target.
struct OtherRenders {
    seconds: Vec<Option<Arc<Target>>>,
    thirds: Vec<Option<Arc<Target>>>,
    from_git: GitValues,
    left_out: BTreeSet<ObjectId>,
    lists: Arc<ListChanges>,
}

/// The manifests in an owner's stored inventory. `home` and `namespace` are its cluster and
/// namespace.
pub async fn last_applied(
    home: &Cluster,
    namespace: &str,
    owner: &Owner,
    destination: &str,
) -> Result<Targets, Error> {
    let storage = Storage {
        cluster: home.clone(),
        namespace: namespace.into(),
        owner: owner.clone(),
        destination: destination.into(),
        ownership: None,
    };
    Ok(Inventory::load(storage)
        .await?
        .select(|entry| entry.target.clone()))
}

impl GeneratedValueSources<'_> {
    /// Whether a render is all applied unchanged, with nothing known to be generated. Then it needs
    /// no comparison.
    pub fn is_applied(&self, targets: &[Arc<Target>]) -> bool {
        let plain = self
            .applied
            .iter()
            .filter(|target| target.generated.is_none());
        let digests: BTreeSet<_> = plain.map(|target| target.digest).collect();
        targets
            .iter()
            .all(|target| digests.contains(&target.digest))
    }

    /// The targets in their order, with the generated values that exist already in place of new
    /// ones.
    ///
    /// `inputs` covers the charts' files and values. `without_own` is needed if the charts looked
    /// up any of the owner's own objects.
    pub async fn keep(
        &self,
        targets: Targets,
        inputs: Digest,
        compare: &dyn Rerender,
        without_own: Option<WithoutOwn>,
    ) -> Result<Targets, Vec<Problem>> {
        let seconds = counterparts(&targets, compare.render(RenderKind::Comparison).await?);
        let has_salt = |(first, second): (&Arc<Target>, &Option<Arc<Target>>)| {
            let second = second.as_ref().filter(|second| !first.is_same_as(second));
            second.is_some_and(|second| {
                Place::all(&first.object(), &second.object())
                    .iter()
                    .any(Place::is_salted)
            })
        };
        let third = match without_own {
            Some(without_own) => without_own,
            None => {
                let mut thirds = Vec::new();
                if targets.iter().zip(&seconds).any(has_salt) {
                    thirds = compare.render(RenderKind::UncachedComparison).await?;
                }
                WithoutOwn {
                    targets: thirds,
                    from_git: GitValues::default(),
                    left_out: BTreeSet::new(),
                }
            }
        };
        let lists = self.changed_lists(&targets).into();
        let others = OtherRenders {
            seconds,
            thirds: counterparts(&targets, third.targets),
            from_git: third.from_git,
            left_out: third.left_out,
            lists,
        };
        let (resolved, has_new_secret) = self.resolve(targets.clone(), &others, inputs).await?;
        if !has_new_secret {
            return Ok(resolved);
        }
        // The first render may be a cached one, whose passwords another owner has, or this one had
        // before.
        let private = counterparts(&targets, compare.render(RenderKind::Private).await?);
        let targets = private
            .into_iter()
            .zip(targets)
            .map(|(private, first)| private.unwrap_or(first))
            .collect();
        Ok(self.resolve(targets, &others, inputs).await?.0)
    }

    /// The lists that have changed since they were applied.
    fn changed_lists(&self, targets: &[Arc<Target>]) -> ListChanges {
        let applied: BTreeMap<_, _> = self
            .applied
            .iter()
            .map(|target| (&target.id, target))
            .collect();
        let mut lists = ListChanges::default();
        for target in targets {
            if let Some(old) = applied
                .get(&target.id)
                .filter(|old| !old.is_same_as(target))
            {
                lists.compare(&old.object(), &target.object());
            }
        }
        lists
    }

    /// The targets with the values that exist already, and whether any persistent value is new.
    async fn resolve(
        &self,
        mut targets: Targets,
        others: &OtherRenders,
        inputs: Digest,
    ) -> Result<(Targets, bool), Vec<Problem>> {
        let OtherRenders {
            seconds,
            thirds,
            from_git,
            left_out,
            lists,
        } = others;
        let declared: BTreeSet<_> = targets.iter().map(|target| target.id.clone()).collect();
        let differs = |index: usize| {
            seconds[index]
                .iter()
                .chain(&thirds[index])
                .any(|other| !targets[index].is_same_as(other))
        };
        let is_checksummed = checksummed(&targets, seconds, &differs);
        let mut indices = Vec::new();
        let mut reads = Vec::new();
        for (index, first) in targets.iter().enumerate() {
            let is_checksummed = is_checksummed[index];
            let is_left_out = left_out.contains(&first.id);
            if differs(index) || is_checksummed {
                indices.push(index);
                let read = self.versions(
                    first.clone(),
                    seconds[index].clone(),
                    thirds[index].clone(),
                    inputs,
                    &declared,
                );
                reads.push(read.map_ok(move |versions| Versions {
                    is_checksummed,
                    is_left_out,
                    ..versions
                }));
            }
        }
        let mut objects: Vec<_> = stream::iter(reads)
            .buffered(CONCURRENT_READS)
            .try_collect()
            .await
            .map_err(|problem| vec![problem])?;
        for versions in &mut objects {
            own::restore_keys(versions, from_git);
        }
        let lists = lists.clone();
        let kept = tokio::task::spawn_blocking(move || keep::keep(&objects, &lists, inputs)).await;
        let kept =
            kept.map_err(|_| vec![Error::Unreachable("the engine is stopping".into()).problem()])?;
        let kept = kept.map_err(|text| vec![refusal(text, &targets)])?;
        for (index, (mut object, record)) in indices.into_iter().zip(kept.objects) {
            if !record.places.is_empty() || object != targets[index].object() {
                // The ownership markers hold the name, which may be generated.
                self.owner
                    .set_ownership_markers(&mut object, self.namespace);
                let mut target = Target::of_marked(&object, targets[index].origin.clone());
                if !record.places.is_empty() {
                    target.generated = Some(record.into());
                }
                targets[index] = target.into();
            }
        }
        Ok((targets, kept.has_new_secret))
    }

    /// Collects all the versions of one object. It reads the live one.
    async fn versions(
        &self,
        first: Arc<Target>,
        second: Option<Arc<Target>>,
        third: Option<Arc<Target>>,
        inputs: Digest,
        declared: &BTreeSet<ObjectId>,
    ) -> Result<Versions, Problem> {
        let second = second.unwrap_or_else(|| first.clone());
        let failed = |error: Error| unreadable(&first, &error);
        let kind = match self.cluster {
            Some(cluster) => match cluster.kind(&first.api_version, &first.id.kind).await {
                Ok(kind) => Some(kind),
                Err(Error::UnknownKind { .. }) => None,
                Err(error) => return Err(failed(error)),
            },
            None => None,
        };
        let namespace = match &kind {
            Some(kind) if !kind.namespaced => "",
            Some(_) if first.id.namespace.is_empty() => self.namespace,
            _ => &first.id.namespace,
        };
        let name = TextPattern::of(&first.id.name, &second.id.name, &[]);
        let has_generated_name = first.id.name != second.id.name;
        let is_same_object = |id: &ObjectId| {
            let has_earlier_name = has_generated_name
                && id.name.len() == first.id.name.len()
                && name.fits(&id.name)
                && !declared.contains(id);
            id.kind_key() == first.id.kind_key()
                && (id.namespace == namespace || id.namespace == first.id.namespace)
                && (has_earlier_name || (id.name == first.id.name && !id.name.is_empty()))
        };
        // Objects that were never pruned may have earlier generated names too.
        let find = |targets: &[Arc<Target>]| {
            let found = targets.iter().filter(|target| is_same_object(&target.id));
            let is_current = |target: &Target| {
                target
                    .generated
                    .as_ref()
                    .is_some_and(|generated| generated.inputs == inputs)
            };
            found
                .max_by_key(|target| (is_current(target), target.origin == first.origin))
                .cloned()
        };
        let earlier: Vec<_> = [self.applied, self.rendered]
            .into_iter()
            .filter_map(find)
            .collect();
        let id = ObjectId {
            namespace: namespace.into(),
            ..earlier.first().unwrap_or(&first).id.clone()
        };
        let live = match self.cluster.zip(kind) {
            None => None,
            Some(_) if id.name.is_empty() || !(self.permits)(&id) => None,
            Some((cluster, kind)) if has_generated_name && earlier.is_empty() => {
                let listed = cluster.list(&kind, namespace, "").await.map_err(failed)?;
                let is_ours = |live: &Object| {
                    is_same_object(&live.id()) && Owner::of(live).as_ref() == Some(self.owner)
                };
                listed
                    .into_iter()
                    .filter(is_ours)
                    .max_by_key(|live| live.text("/metadata/creationTimestamp").to_owned())
            }
            Some((cluster, kind)) => cluster
                .get(&kind, namespace, &id.name)
                .await
                .map_err(failed)?,
        };
        Ok(Versions {
            is_checksummed: false,
            is_left_out: false,
            first: first.object(),
            second: second.object(),
            third: third.map(|third| third.object()),
            live,
            earlier: earlier
                .iter()
                .map(|target| (target.object(), target.generated.as_deref().cloned()))
                .collect(),
        })
    }
}

fn unreadable(target: &Target, error: &Error) -> Problem {
    let mut problem = target.problem(error);
    problem.message = format!(
        "cannot read the generated values that it may have: {}",
        problem.message
    );
    problem
}

fn refusal(AmbiguousText { id, pointer }: AmbiguousText, targets: &[Arc<Target>]) -> Problem {
    let message = format!(
        "{pointer} holds several generated values, and has changed so much that it is not clear \
         which is which; remove and add its entries in separate commits, or set the values in Git"
    );
    let origin = targets
        .iter()
        .find(|target| target.id == id)
        .map(|target| target.origin.clone());
    Problem::new(code::AMBIGUOUS_GENERATED_VALUES, message)
        .at(origin.unwrap_or_default())
        .on(id)
}
