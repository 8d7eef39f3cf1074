//! One object while its generated values are decided: which fields it has, where their existing
//! values are, and what is written.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use tandem_manifest::{Digest, Object, ObjectId};

use super::{
    existing::ExistingValues,
    field::{Field, Renewal},
    keep::{AmbiguousText, Versions},
    place::Place,
    text::Pair,
};
use crate::target::Generated;

/// One object while its values are decided.
pub(super) struct Draft<'a> {
    versions: &'a Versions,
    pub fields: Vec<Field>,
    pub object: Object,
    pub record: Generated,
}

/// Which fields are being written. Checksums come last, since they depend on the others.
#[derive(Clone, Copy)]
pub(super) enum Stage {
    Values,
    Checksums {
        /// The data that they cover is as it was.
        is_unchanged: bool,
    },
}

/// The data that a checksum may cover.
pub(super) struct ChecksumInput {
    pub id: ObjectId,
    data: Value,
    is_unchanged: bool,
}

impl<'a> Draft<'a> {
    pub fn new(versions: &'a Versions, known: &[Pair], inputs: Digest) -> Self {
        let mut fields = Vec::new();
        let mut passwords = Vec::new();
        for place in Place::all(&versions.first, &versions.second) {
            // Comparison renders have a salted hash's input in its place, so they agree if Git sets
            // that.
            let input = place.value_in(&versions.second);
            let renewal = if !place.is_salted() && !place.is_secret {
                Renewal::WithInputs
            } else if place.is_salted()
                && versions
                    .third
                    .as_ref()
                    .is_some_and(|third| place.value_in(third) == input)
            {
                passwords.push(input.cloned());
                Renewal::WithPassword
            } else {
                Renewal::Never
            };
            let mut field = Field::new(place, renewal, known);
            let records = versions
                .earlier
                .iter()
                .filter_map(|(_, record)| record.as_ref());
            field.layouts = records
                .filter_map(|record| record.layouts.get(&field.place.pointer))
                .cloned()
                .collect();
            if let Some(third) = &versions.third
                && renewal == Renewal::Never
                && field.place.is_salted()
            {
                field.git_hashes = field.hashes_with_same_input(third);
                passwords.extend(
                    field
                        .git_hashes
                        .iter()
                        .map(|hash| Some(hash.second.as_str().into())),
                );
            }
            fields.push(field);
        }
        let record = Generated {
            places: fields
                .iter()
                .map(|field| field.place.pointer.clone())
                .collect(),
            inputs,
            checksummed: None,
            hashed: if passwords.is_empty() {
                None
            } else {
                Some(Digest::of(&passwords))
            },
            layouts: BTreeMap::new(),
        };
        Self {
            versions,
            fields,
            object: versions.first.clone(),
            record,
        }
    }

    /// Adds the places that are random only while `lookup` does not find the owner's Secrets, whose
    /// values are `looked_up`.
    pub fn add_looked_up(&mut self, looked_up: &[Pair], is_any_left_out: bool) {
        let Versions {
            first,
            third: Some(third),
            ..
        } = self.versions
        else {
            return;
        };
        let reversed = if is_any_left_out {
            Place::all(third, first)
        } else {
            Vec::new()
        };
        let persistent: BTreeSet<_> = looked_up.iter().cloned().collect();
        for place in Place::all(first, third) {
            if self.record.places.contains(&place.pointer) {
                continue;
            }
            let mut field = Field::new(place, Renewal::LookedUp, looked_up);
            // A checksum is no longer random then, but neither is it the live one.
            if !field.place.is_secret && field.is_checksum(&persistent) {
                // That of a Secret which is left out is always the same, so a new one comes from
                // the third render.
                let is_constant = field.place.is_checksum_annotation();
                let place = reversed
                    .iter()
                    .find(|place| is_constant && place.pointer == field.place.pointer);
                field = Field::new(
                    place.cloned().unwrap_or(field.place),
                    Renewal::WithSecrets,
                    looked_up,
                );
            } else if !field.place.is_secret
                && !field
                    .pairs()
                    .any(|pair| persistent.contains(pair) || pair.is_pem())
            {
                continue;
            }
            self.record.places.push(field.place.pointer.clone());
            self.fields.push(field);
        }
    }

    /// The live value, or else the one last applied or rendered.
    fn existing_value(&self, field: &Field) -> Option<&'a Value> {
        let Versions { live, earlier, .. } = self.versions;
        live.iter()
            .chain(earlier.iter().map(|(object, _)| object))
            .find_map(|object| field.place.value_in(object))
    }

    /// The earlier version whose `key` is the present one. If none has a `key`, as after a
    /// takeover, it is whichever exists, provided that it `is_current`.
    fn made_for(
        &self,
        key: impl Fn(&Generated) -> Option<Digest>,
        is_current: bool,
    ) -> Option<&'a Object> {
        let Versions { live, earlier, .. } = self.versions;
        let mut recorded = earlier
            .iter()
            .filter_map(|(object, record)| Some((object, key(record.as_ref()?)?)))
            .peekable();
        if recorded.peek().is_some() {
            return recorded
                .find(|(_, then)| Some(*then) == key(&self.record))
                .map(|(object, _)| object);
        }
        if !is_current {
            return None;
        }
        earlier.first().map(|(object, _)| object).or(live.as_ref())
    }

    fn with_same_inputs(&self) -> Option<&'a Object> {
        let is_generated = |other: &Place| {
            self.fields.iter().any(|field| {
                format!("{}/", other.pointer).starts_with(&format!("{}/", field.place.pointer))
            })
        };
        let Versions { first, earlier, .. } = self.versions;
        let is_current = earlier
            .first()
            .is_none_or(|(applied, _)| Place::all(first, applied).iter().all(is_generated));
        self.made_for(|record| Some(record.inputs), is_current)
    }

    pub fn collect_secrets(
        &self,
        existing: &mut ExistingValues,
        is_wanted: impl Fn(&Field) -> bool,
    ) {
        for field in self
            .fields
            .iter()
            .filter(|field| field.renewal == Renewal::Never)
        {
            if is_wanted(field) {
                existing.record_from(field, self.existing_value(field), |_| true);
            }
        }
    }

    pub fn collect_certificates(&self, existing: &mut ExistingValues) {
        for field in self
            .fields
            .iter()
            .filter(|field| !field.place.is_secret && field.pairs().any(Pair::is_pem))
        {
            existing.record_from(field, self.existing_value(field), Pair::is_pem);
        }
    }

    /// So that an object which is yet to be applied names a generated name as the applied ones do.
    pub fn collect_others(&self, existing: &mut ExistingValues, persistent: &BTreeSet<Pair>) {
        let Some(old) = self.with_same_inputs() else {
            return;
        };
        for field in self
            .fields
            .iter()
            .filter(|field| field.renewal == Renewal::WithInputs)
        {
            existing.record_from(field, field.place.value_in(old), |pair| {
                !persistent.contains(pair) && !pair.is_pem()
            });
        }
    }

    pub fn write(
        &mut self,
        stage: Stage,
        existing: &ExistingValues,
        persistent: &BTreeSet<Pair>,
    ) -> Result<(), AmbiguousText> {
        let with_same_inputs = self.with_same_inputs();
        let is_recorded = self
            .versions
            .earlier
            .iter()
            .any(|(_, record)| record.is_some());
        // Git set whatever an earlier manifest has with no record. Only after a takeover is there
        // none.
        let with_same_passwords =
            self.made_for(|record| record.hashed, self.versions.earlier.is_empty());
        for field in &self.fields {
            let from = |object: Option<&'a Object>| field.place.value_in(object?);
            let pointer = &field.place.pointer;
            let value = match (stage, field.renewal) {
                (Stage::Values, Renewal::Never) => {
                    let hashes = field.choose_hashes(with_same_passwords);
                    let has_same_inputs = is_recorded && with_same_inputs.is_some();
                    let secret = field
                        .secret_value(
                            self.existing_value(field),
                            has_same_inputs,
                            existing,
                            &hashes,
                        )
                        .map_err(|_| AmbiguousText {
                            id: self.object.id(),
                            pointer: pointer.clone(),
                        })?;
                    if let Some(layout) = secret.layout {
                        self.record.layouts.insert(pointer.clone(), layout);
                    }
                    secret.value
                }
                (Stage::Values, Renewal::WithPassword) => from(with_same_passwords)
                    .filter(|old| field.fits(old))
                    .cloned(),
                (Stage::Values, Renewal::WithInputs) => {
                    field.other_value(from(with_same_inputs), existing, persistent)
                }
                (Stage::Checksums { is_unchanged }, Renewal::WithSecrets) => {
                    let with_same_data = self.made_for(|record| record.checksummed, is_unchanged);
                    field.other_value(from(with_same_data), existing, persistent)
                }
                (Stage::Values, Renewal::LookedUp | Renewal::WithSecrets)
                | (Stage::Checksums { .. }, _) => None,
            };
            if let Some(value) = value
                && let Some(slot) = self.object.0.pointer_mut(pointer)
            {
                *slot = value;
            }
        }
        Ok(())
    }

    pub fn has_new_secret(&self) -> bool {
        let mut persistent = self
            .fields
            .iter()
            .filter(|field| field.renewal == Renewal::Never);
        persistent.any(|field| field.has_new_value(&self.versions.first, &self.object))
    }

    pub fn has_persistent_data(&self, persistent: &BTreeSet<Pair>) -> bool {
        let persists = |field: &Field| {
            field.place.is_secret
                || matches!(field.renewal, Renewal::Never | Renewal::LookedUp)
                || field
                    .pairs()
                    .any(|pair| persistent.contains(pair) || pair.is_pem())
        };
        self.fields
            .iter()
            .any(|field| field.place.pointer.starts_with("/data/") && persists(field))
    }

    pub fn checksum_input(
        &self,
        existing: &ExistingValues,
        persistent: &BTreeSet<Pair>,
    ) -> Option<ChecksumInput> {
        if !self.has_persistent_data(persistent)
            && !self.object.id().is_secret()
            && !self.versions.is_checksummed
        {
            return None;
        }
        // Its own checksums are not resolved yet, so only the text around them counts.
        let checksums: Vec<_> = self
            .fields
            .iter()
            .filter(|field| field.renewal == Renewal::WithSecrets)
            .collect();
        let without_checksums = |object: &Object| {
            let mut object = object.clone();
            for field in &checksums {
                if let Some(slot) = object
                    .0
                    .pointer_mut(&field.place.pointer)
                    .filter(|slot| field.fits(slot))
                {
                    *slot = field.without_checksums(existing, persistent).into();
                }
            }
            object.0["data"].take()
        };
        let data = without_checksums(&self.object);
        let is_unchanged = match (self.versions.earlier.first(), &self.versions.live) {
            (Some((applied, _)), _) => without_checksums(applied) == data,
            // Others may have added keys.
            (None, Some(live)) => {
                let live = without_checksums(live);
                data.as_object()?
                    .iter()
                    .all(|(key, value)| live[key] == *value)
            }
            (None, None) => false,
        };
        Some(ChecksumInput {
            id: self.object.id(),
            data,
            is_unchanged,
        })
    }

    /// Records the digest of the data that its checksums cover. A render does not show what that
    /// is. It is taken to be those of `all` that the object names, or all of them if it names none.
    /// Returns whether that data is as it was.
    pub fn record_checksum_input(&mut self, all: &[ChecksumInput]) -> bool {
        if self
            .fields
            .iter()
            .all(|field| field.renewal != Renewal::WithSecrets)
        {
            return false;
        }
        let named: Vec<_> = all
            .iter()
            .filter(|input| refers_to(&self.object, &input.id.name))
            .collect();
        let covered = if named.is_empty() {
            all.iter().collect()
        } else {
            named
        };
        self.record.checksummed = Some(Digest::of(
            &covered.iter().map(|input| &input.data).collect::<Vec<_>>(),
        ));
        covered.iter().all(|input| input.is_unchanged)
    }
}

/// Whether a workload refers to an object of this name.
pub(super) fn refers_to(workload: &Object, name: &str) -> bool {
    workload.0["spec"]
        .to_string()
        .contains(&format!("\"{name}\""))
}
