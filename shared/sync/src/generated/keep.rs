//! Decides the value of each generated place. Everything here is pure.

use std::collections::BTreeSet;

use tandem_manifest::{Digest, Object, ObjectId};

use super::{
    draft::{Draft, Stage},
    existing::{ExistingValues, secret_values},
    field::{Field, Renewal},
    lists::ListChanges,
    text::Pair,
};
use crate::target::Generated;

/// An object that differs between renders, or that a generated checksum may cover, in all its
/// versions.
pub(super) struct Versions {
    /// A generated checksum may cover it, whether or not its own values are generated.
    pub is_checksummed: bool,
    /// The charts render it only while `lookup` finds nothing, and that is where its renders come
    /// from.
    pub is_left_out: bool,
    pub first: Object,
    pub second: Object,
    /// From a further comparison render, in which `lookup` finds none of the owner's own objects.
    pub third: Option<Object>,
    pub live: Option<Object>,
    /// As last applied, and then as last rendered.
    pub earlier: Vec<(Object, Option<Generated>)>,
}

/// What [`keep`] has decided.
pub(super) struct Resolved {
    /// Each object as it is to be applied, with the record of what is generated in it.
    pub objects: Vec<(Object, Generated)>,
    /// Whether a persistent value had none before, and so is the first render's.
    pub has_new_secret: bool,
}

/// A text in a Secret that has changed so that it is not clear which of its values belongs where.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct AmbiguousText {
    pub id: ObjectId,
    pub pointer: String,
}

pub(super) fn keep(
    objects: &[Versions],
    lists: &ListChanges,
    inputs: Digest,
) -> Result<Resolved, AmbiguousText> {
    let known = secret_values(
        objects
            .iter()
            .map(|versions| (&versions.first, &versions.second)),
    );
    let looked_up = secret_values(
        objects
            .iter()
            .filter_map(|versions| versions.live.as_ref().zip(versions.third.as_ref())),
    );
    let is_any_left_out = objects.iter().any(|versions| versions.is_left_out);
    let mut drafts: Vec<_> = objects
        .iter()
        .map(|versions| Draft::new(versions, &known, inputs))
        .collect();
    for draft in &mut drafts {
        draft.add_looked_up(&looked_up, is_any_left_out);
    }
    let secret_fields = drafts
        .iter()
        .flat_map(|draft| &draft.fields)
        .filter(|field| field.place.is_secret);
    // The values that are written once and then kept.
    let persistent: BTreeSet<_> = secret_fields
        .flat_map(Field::pairs)
        .chain(&known)
        .cloned()
        .collect();

    classify_checksums(&mut drafts, &persistent);

    // All existing values are collected before any is written, so that a new place gets what an old
    // one has.
    let existing = existing_values(&drafts, ExistingValues::new(&known, lists), &persistent);
    for draft in &mut drafts {
        draft.write(Stage::Values, &existing, &persistent)?;
    }
    let mut covered: Vec<_> = drafts
        .iter()
        .filter_map(|draft| draft.checksum_input(&existing, &persistent))
        .collect();
    // A Secret comes later among the objects once it is left out.
    covered.sort_by(|a, b| a.id.cmp(&b.id));
    for draft in &mut drafts {
        let is_unchanged = draft.record_checksum_input(&covered);
        draft.write(Stage::Checksums { is_unchanged }, &existing, &persistent)?;
    }
    let has_new_secret = drafts.iter().any(Draft::has_new_secret);
    let objects = drafts
        .into_iter()
        .map(|draft| (draft.object, draft.record))
        .collect();
    Ok(Resolved {
        objects,
        has_new_secret,
    })
}

/// A checksum follows the Secrets' data only if some object has persistent data for it to cover.
fn classify_checksums(drafts: &mut [Draft], persistent: &BTreeSet<Pair>) {
    let has_secrets = drafts
        .iter()
        .any(|draft| draft.has_persistent_data(persistent));
    for field in drafts.iter_mut().flat_map(|draft| &mut draft.fields) {
        field.renewal = match field.renewal {
            Renewal::WithInputs if has_secrets && field.is_checksum(persistent) => {
                Renewal::WithSecrets
            }
            Renewal::WithSecrets if !has_secrets => Renewal::LookedUp,
            renewal => renewal,
        };
    }
}

/// Adds to `existing` what the live and earlier objects have for each generated value. The first
/// that is found counts.
fn existing_values<'k>(
    drafts: &[Draft],
    mut existing: ExistingValues<'k>,
    persistent: &BTreeSet<Pair>,
) -> ExistingValues<'k> {
    for draft in drafts {
        draft.collect_secrets(&mut existing, Field::is_all_generated);
    }
    for draft in drafts {
        draft.collect_secrets(&mut existing, |field| !field.is_all_generated());
    }
    // A CA bundle belongs with the Secrets' certificates, so it is new if they all are.
    if existing.values.keys().any(Pair::is_pem) || !persistent.iter().any(Pair::is_pem) {
        for draft in drafts {
            draft.collect_certificates(&mut existing);
        }
    }
    for draft in drafts {
        draft.collect_others(&mut existing, persistent);
    }
    existing
}
