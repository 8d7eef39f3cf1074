//! Decides the value of each generated place. Everything here is pure.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use tandem_manifest::{Digest, Object, ObjectId};

use super::{
    field::{Field, Renewal},
    kept::{Kept, secret_values},
    lists::Lists,
    place::Place,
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

/// One object while its values are decided.
struct Subject<'a> {
    versions: &'a Versions,
    fields: Vec<Field>,
    object: Object,
    record: Generated,
}

/// What [`keep`] has decided.
pub(super) struct Settled {
    /// Each object as it is to be applied, with the record of what is generated in it.
    pub objects: Vec<(Object, Generated)>,
    /// Whether a value that is to last had none before, and so is the first render's.
    pub has_new_secret: bool,
}

/// A text in a Secret that has changed so that it cannot be told which of its values belongs where.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct AmbiguousText {
    pub id: ObjectId,
    pub pointer: String,
}

pub(super) fn keep(
    objects: &[Versions],
    lists: &Lists,
    inputs: Digest,
) -> Result<Settled, AmbiguousText> {
    let known = secret_values(
        objects
            .iter()
            .map(|versions| (&versions.first, &versions.second)),
    );
    let looked_up = secret_values(
        objects
            .iter()
            .filter_map(|it| it.live.as_ref().zip(it.third.as_ref())),
    );
    let is_any_left_out = objects.iter().any(|versions| versions.is_left_out);
    let mut subjects: Vec<_> = objects
        .iter()
        .map(|versions| Subject::new(versions, &known, inputs))
        .collect();
    subjects
        .iter_mut()
        .for_each(|subject| subject.add_looked_up(&looked_up, is_any_left_out));
    let secret_fields = subjects
        .iter()
        .flat_map(|subject| &subject.fields)
        .filter(|field| field.place.is_secret);
    let lasting: BTreeSet<_> = secret_fields
        .flat_map(Field::pairs)
        .chain(&known)
        .cloned()
        .collect();
    let has_secrets = subjects
        .iter()
        .any(|subject| subject.has_lasting_data(&lasting));
    for field in subjects.iter_mut().flat_map(|subject| &mut subject.fields) {
        field.renewal = match field.renewal {
            Renewal::WithInputs if has_secrets && field.is_checksum(&lasting) => {
                Renewal::WithSecrets
            }
            Renewal::WithSecrets if !has_secrets => Renewal::LookedUp,
            renewal => renewal,
        };
    }

    // Everything is learnt before anything is written, so that a new place gets what an old one
    // has.
    let mut kept = Kept::new(&known, lists);
    subjects
        .iter()
        .for_each(|subject| subject.learn_secrets(&mut kept, true));
    subjects
        .iter()
        .for_each(|subject| subject.learn_secrets(&mut kept, false));
    // A CA bundle goes with the Secrets' certificates, so it is new if they all are.
    if kept.values.keys().any(Pair::is_pem) || !lasting.iter().any(Pair::is_pem) {
        subjects
            .iter()
            .for_each(|subject| subject.learn_certificates(&mut kept));
    }
    subjects
        .iter()
        .for_each(|subject| subject.learn_others(&mut kept, &lasting));

    for subject in &mut subjects {
        subject.write(
            |renewal| renewal != Renewal::WithSecrets,
            &kept,
            &lasting,
            false,
        )?;
    }
    let mut covered: Vec<_> = subjects
        .iter()
        .filter_map(|subject| subject.as_covered(&kept, &lasting))
        .collect();
    // A Secret comes later among the objects once it is left out.
    covered.sort_by(|a, b| a.id.cmp(&b.id));
    for subject in &mut subjects {
        let is_unchanged = subject.note_covered(&covered);
        subject.write(
            |renewal| renewal == Renewal::WithSecrets,
            &kept,
            &lasting,
            is_unchanged,
        )?;
    }
    let has_new_secret = subjects.iter().any(Subject::has_new_secret);
    let objects = subjects
        .into_iter()
        .map(|subject| (subject.object, subject.record))
        .collect();
    Ok(Settled {
        objects,
        has_new_secret,
    })
}

/// Whether a workload refers to an object of this name.
pub(super) fn names(workload: &Object, name: &str) -> bool {
    workload.0["spec"]
        .to_string()
        .contains(&format!("\"{name}\""))
}

/// The data that a checksum may stand for.
struct Covered {
    id: ObjectId,
    data: Value,
    is_unchanged: bool,
}

impl<'a> Subject<'a> {
    fn new(versions: &'a Versions, known: &[Pair], inputs: Digest) -> Self {
        let mut fields = Vec::new();
        let mut passwords = Vec::new();
        for place in Place::all(&versions.first, &versions.second) {
            // Comparison renders have a salted hash's input in its place, so they agree if Git sets
            // that.
            let input = place.value_in(&versions.second);
            let renewal = if !place.is_salted() {
                if place.is_secret {
                    Renewal::Never
                } else {
                    Renewal::WithInputs
                }
            } else if versions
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
            if let Some(third) = versions
                .third
                .as_ref()
                .filter(|_| renewal == Renewal::Never && field.place.is_salted())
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
            hashed: (!passwords.is_empty()).then(|| Digest::of(&passwords)),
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
    fn add_looked_up(&mut self, looked_up: &[Pair], is_any_left_out: bool) {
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
        let lasting: BTreeSet<_> = looked_up.iter().cloned().collect();
        for place in Place::all(first, third) {
            if self.record.places.contains(&place.pointer) {
                continue;
            }
            let mut field = Field::new(place, Renewal::LookedUp, looked_up);
            // A checksum is no longer random then, but neither is it the live one.
            if !field.place.is_secret && field.is_checksum(&lasting) {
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
                    .any(|pair| lasting.contains(pair) || pair.is_pem())
            {
                continue;
            }
            self.record.places.push(field.place.pointer.clone());
            self.fields.push(field);
        }
    }

    /// The live value, or else the one last applied or rendered.
    fn existing(&self, field: &Field) -> Option<&'a Value> {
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
        earlier
            .first()
            .map(|(object, _)| object)
            .or(live.as_ref())
            .filter(|_| is_current)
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

    fn learn_secrets(&self, kept: &mut Kept, whole_values: bool) {
        for field in self
            .fields
            .iter()
            .filter(|field| field.renewal == Renewal::Never)
        {
            if field.is_all_generated() == whole_values {
                kept.learn_from(field, self.existing(field), |_| true);
            }
        }
    }

    fn learn_certificates(&self, kept: &mut Kept) {
        for field in self
            .fields
            .iter()
            .filter(|field| !field.place.is_secret && field.pairs().any(Pair::is_pem))
        {
            kept.learn_from(field, self.existing(field), Pair::is_pem);
        }
    }

    /// So that an object which is yet to be applied names a generated name as the applied ones do.
    fn learn_others(&self, kept: &mut Kept, lasting: &BTreeSet<Pair>) {
        let Some(old) = self.with_same_inputs() else {
            return;
        };
        for field in self
            .fields
            .iter()
            .filter(|field| field.renewal == Renewal::WithInputs)
        {
            kept.learn_from(field, field.place.value_in(old), |pair| {
                !lasting.contains(pair) && !pair.is_pem()
            });
        }
    }

    fn write(
        &mut self,
        is_due: impl Fn(Renewal) -> bool,
        kept: &Kept,
        lasting: &BTreeSet<Pair>,
        is_unchanged: bool,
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
        for field in self.fields.iter().filter(|field| is_due(field.renewal)) {
            let from = |object: Option<&'a Object>| field.place.value_in(object?);
            let value = match field.renewal {
                Renewal::LookedUp => None,
                Renewal::Never => {
                    let hashes = field.choose_hashes(with_same_passwords);
                    let has_same_inputs = is_recorded && with_same_inputs.is_some();
                    let pointer = &field.place.pointer;
                    let secret = field
                        .secret_value(self.existing(field), has_same_inputs, kept, &hashes)
                        .map_err(|_| AmbiguousText {
                            id: self.object.id(),
                            pointer: pointer.clone(),
                        })?;
                    self.record
                        .layouts
                        .extend(secret.layout.map(|layout| (pointer.clone(), layout)));
                    secret.value
                }
                Renewal::WithPassword => from(with_same_passwords)
                    .filter(|old| field.fits(old))
                    .cloned(),
                Renewal::WithSecrets => field.other_value(
                    from(self.made_for(|record| record.checksummed, is_unchanged)),
                    kept,
                    lasting,
                ),
                Renewal::WithInputs => field.other_value(from(with_same_inputs), kept, lasting),
            };
            if let Some((value, slot)) = value.zip(self.object.0.pointer_mut(&field.place.pointer))
            {
                *slot = value;
            }
        }
        Ok(())
    }

    fn has_new_secret(&self) -> bool {
        let mut lasting = self
            .fields
            .iter()
            .filter(|field| field.renewal == Renewal::Never);
        lasting.any(|field| field.has_new_value(&self.versions.first, &self.object))
    }

    fn has_lasting_data(&self, lasting: &BTreeSet<Pair>) -> bool {
        let lasts = |field: &Field| {
            field.place.is_secret
                || matches!(field.renewal, Renewal::Never | Renewal::LookedUp)
                || field
                    .pairs()
                    .any(|pair| lasting.contains(pair) || pair.is_pem())
        };
        self.fields
            .iter()
            .any(|field| field.place.pointer.starts_with("/data/") && lasts(field))
    }

    fn as_covered(&self, kept: &Kept, lasting: &BTreeSet<Pair>) -> Option<Covered> {
        if !self.has_lasting_data(lasting)
            && !self.object.id().is_secret()
            && !self.versions.is_checksummed
        {
            return None;
        }
        // Its own checksums are not settled yet, so only the text around them counts.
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
                    *slot = field.without_checksums(kept, lasting).into();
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
        Some(Covered {
            id: self.object.id(),
            data,
            is_unchanged,
        })
    }

    /// A render does not show what a checksum covers. It is taken to be those of `all` that the
    /// object names, or all of them if it names none. Tells whether those are as they were.
    fn note_covered(&mut self, all: &[Covered]) -> bool {
        if self
            .fields
            .iter()
            .all(|field| field.renewal != Renewal::WithSecrets)
        {
            return false;
        }
        let named: Vec<_> = all
            .iter()
            .filter(|it| names(&self.object, &it.id.name))
            .collect();
        let covered = if named.is_empty() {
            all.iter().collect()
        } else {
            named
        };
        self.record.checksummed = Some(Digest::of(
            &covered.iter().map(|it| &it.data).collect::<Vec<_>>(),
        ));
        covered.iter().all(|it| it.is_unchanged)
    }
}
