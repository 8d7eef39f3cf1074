//! Decides the value of each generated place. Everything here is pure.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde_json::Value;
use tandem_manifest::{Digest, Object};

use super::{
    place::Place,
    text::{MIN_RECOGNISABLE, Pair, Pattern},
};
use crate::target::Generated;

/// The most Secret values that are searched for in other texts.
const MAX_SEARCHED: usize = 1000;

/// An object that differs between renders, or that a generated checksum may cover, in all its versions.
pub(super) struct Versions {
    /// A generated checksum may cover it, whether or not its own values are generated.
    pub is_checksummed: bool,
    pub first: Object,
    pub second: Object,
    /// From a further comparison render, in which `lookup` finds none of the owner's own objects.
    pub third: Option<Object>,
    pub live: Option<Object>,
    /// As last applied, and then as last rendered.
    pub earlier: Vec<(Object, Option<Generated>)>,
}

/// When a generated place gets a new value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Renewal {
    /// Never: it is a Secret's value, or a salted hash of one.
    Never,
    /// Only the chart decides: it has looked the value up.
    LookedUp,
    /// When Git changes the password that it is a salted hash of.
    WithPassword,
    /// When the data of a Secret with generated values changes.
    WithSecrets,
    /// When the charts' files or values change.
    WithInputs,
}

struct Field {
    place: Place,
    pattern: Option<Pattern>,
    renewal: Renewal,
}

/// One object while its values are decided.
struct Subject<'a> {
    versions: &'a Versions,
    fields: Vec<Field>,
    object: Object,
    record: Generated,
}

/// The generated values that exist already.
#[derive(Default)]
struct Kept(BTreeMap<Pair, String>);

/// Each object as it is to be applied, with the record of what is generated in it.
pub(super) fn keep(objects: &[Versions], inputs: Digest) -> Vec<(Object, Generated)> {
    let known = secret_values(objects);
    let mut subjects: Vec<_> = objects.iter().map(|versions| Subject::new(versions, &known, inputs)).collect();
    let secret_fields = subjects.iter().flat_map(|subject| &subject.fields).filter(|field| field.place.is_secret);
    let lasting: BTreeSet<_> = secret_fields.flat_map(Field::pairs).chain(&known).cloned().collect();
    let has_secrets = subjects.iter().any(|subject| subject.has_lasting_data(&lasting));
    for field in subjects.iter_mut().flat_map(|subject| &mut subject.fields) {
        field.renewal = match field.renewal {
            Renewal::WithInputs if has_secrets && field.is_checksum(&lasting) => Renewal::WithSecrets,
            Renewal::WithSecrets if !has_secrets => Renewal::LookedUp,
            renewal => renewal,
        };
    }

    // Everything is learnt before anything is written, so that a new place gets what an old one has.
    let mut kept = Kept::default();
    subjects.iter().for_each(|subject| subject.learn_secrets(&mut kept, true));
    subjects.iter().for_each(|subject| subject.learn_secrets(&mut kept, false));
    // A CA bundle goes with the Secrets' certificates, so it is new if they all are.
    if kept.0.keys().any(Pair::is_pem) || !lasting.iter().any(Pair::is_pem) {
        subjects.iter().for_each(|subject| subject.learn_certificates(&mut kept));
    }
    subjects.iter().for_each(|subject| subject.learn_others(&mut kept, &lasting));

    for subject in &mut subjects {
        subject.write(|renewal| renewal != Renewal::WithSecrets, &kept, &lasting, false);
    }
    let covered: Vec<_> = subjects.iter().filter_map(|subject| subject.as_covered(&lasting)).collect();
    for subject in &mut subjects {
        let is_unchanged = subject.note_covered(&covered);
        subject.write(|renewal| renewal == Renewal::WithSecrets, &kept, &lasting, is_unchanged);
    }
    subjects.into_iter().map(|subject| (subject.object, subject.record)).collect()
}

/// The values that make up a whole key of a Secret, also in base64, longest first.
fn secret_values(objects: &[Versions]) -> Vec<Pair> {
    let places = objects.iter().flat_map(|versions| Place::all(&versions.first, &versions.second));
    let mut values = Vec::new();
    for texts in places.filter(|place| place.is_secret && !place.is_salted()).filter_map(|place| place.texts) {
        let pattern = Pattern::of(&texts.first, &texts.second, &[]);
        if pattern.is_all_generated() {
            values.extend(pattern.pairs().cloned());
            values.push(texts);
        }
    }
    values.retain(|pair| pair.first.len().min(pair.second.len()) >= MIN_RECOGNISABLE);
    values.truncate(MAX_SEARCHED);
    // One that holds another, such as `USER:PASSWORD`, is made of that one.
    let holds_another = |pair: &Pair| values.iter().any(|it| it.first != pair.first && pair.first.contains(&it.first));
    let plain: BTreeSet<_> = values.iter().filter(|pair| !holds_another(pair)).cloned().collect();
    let mut all: Vec<_> = values.iter().map(encoded).chain(plain).collect();
    all.sort_by(|a, b| (b.first.len(), b).cmp(&(a.first.len(), a)));
    all.dedup();
    all
}

/// Whether a workload refers to an object of this name.
pub(super) fn names(workload: &Object, name: &str) -> bool {
    workload.0["spec"].to_string().contains(&format!("\"{name}\""))
}

fn encoded(pair: &Pair) -> Pair {
    Pair::new(BASE64_STANDARD.encode(&pair.first), BASE64_STANDARD.encode(&pair.second))
}

impl Kept {
    /// The first value that is found for a pair stands.
    fn learn(&mut self, pair: &Pair, value: &str) -> String {
        self.0.entry(encoded(pair)).or_insert_with(|| BASE64_STANDARD.encode(value));
        self.0.entry(pair.clone()).or_insert_with(|| value.into()).clone()
    }

    /// Learns what `old` has for each of a field's values that is `wanted`.
    fn learn_from(&mut self, field: &Field, old: Option<&Value>, wanted: impl Fn(&Pair) -> bool) {
        let Some((pattern, old)) = field.pattern.as_ref().zip(old.and_then(|old| field.place.read(old))) else {
            return;
        };
        if let Some(texts) = field.place.texts.as_ref().filter(|_| pattern.is_all_generated()) {
            let pairs: Vec<_> = pattern.pairs().collect();
            if pairs.iter().all(|pair| wanted(pair)) {
                self.learn(texts, &old);
            }
        }
        pattern.fill(Some(&old), |pair, found| match found.filter(|_| wanted(pair)) {
            Some(found) => self.learn(pair, found),
            None => self.0.get(pair).unwrap_or(&pair.first).clone(),
        });
    }
}

impl Field {
    fn pairs(&self) -> impl Iterator<Item = &Pair> {
        self.pattern.iter().flat_map(Pattern::pairs)
    }

    fn is_all_generated(&self) -> bool {
        self.pattern.as_ref().is_none_or(Pattern::is_all_generated)
    }

    fn is_checksum(&self, lasting: &BTreeSet<Pair>) -> bool {
        let mut own = self.pairs().filter(|pair| !lasting.contains(pair) && !pair.is_pem());
        own.any(|pair| pair.is_hex() || self.place.is_named_checksum())
    }

    /// A Secret's value. `None` leaves the first render's.
    fn secret_value(&self, old: Option<&Value>, has_same_inputs: bool, kept: &Kept) -> Option<Value> {
        let old_text = old.and_then(|old| self.place.read(old));
        let Some(pattern) = &self.pattern else { return old.cloned() };
        let fits = old_text.as_ref().is_some_and(|old| pattern.fits(old));
        if old.is_some() && (pattern.is_all_generated() || (fits && has_same_inputs)) {
            return old.cloned();
        }
        let mut has_kept_any = false;
        let text = pattern.fill(old_text.as_deref(), |pair, found| {
            let elsewhere = kept.0.get(pair).map(String::as_str);
            let is_here_too = |value: &&str| old_text.as_ref().is_some_and(|old| old.contains(value));
            let chosen = elsewhere.filter(is_here_too).or(found).or(elsewhere);
            has_kept_any |= chosen.is_some();
            chosen.unwrap_or(&pair.first).into()
        });
        // A password of another form, which Git used to set, has no parts in common with the generated one.
        let is_other_form = |old: &String| !old.contains('\n') && !text.contains('\n') && !pattern.is_akin_to(old);
        if !has_kept_any && old.is_some() && old_text.as_ref().is_none_or(is_other_form) {
            return old.cloned();
        }
        Some(self.place.write(text))
    }

    /// Any other value. `old` is given only if it may stay.
    fn other_value(&self, old: Option<&Value>, kept: &Kept, lasting: &BTreeSet<Pair>) -> Option<Value> {
        let Some((pattern, texts)) = self.pattern.as_ref().zip(self.place.texts.as_ref()) else { return old.cloned() };
        let is_lasting = |pair: &Pair| lasting.contains(pair) || pair.is_pem();
        let old_text = old.and_then(|old| self.place.read(old));
        if !pattern.pairs().any(is_lasting) && old_text.as_ref().is_some_and(|old| pattern.fits(old)) {
            return old.cloned();
        }
        if let Some(whole) = kept.0.get(texts).filter(|_| pattern.pairs().all(is_lasting)) {
            return Some(self.place.write(whole.clone()));
        }
        Some(self.place.write(pattern.fill(old_text.as_deref(), |pair, found| {
            let elsewhere = kept.0.get(pair).map(String::as_str);
            let chosen = if is_lasting(pair) { elsewhere } else { found.or(elsewhere) };
            chosen.unwrap_or(&pair.first).into()
        })))
    }
}

/// The data that a checksum may stand for.
struct Covered {
    name: String,
    data: Value,
    is_unchanged: bool,
}

impl<'a> Subject<'a> {
    fn new(versions: &'a Versions, known: &[Pair], inputs: Digest) -> Self {
        let field = |place: Place, renewal| {
            let pattern = place.texts.as_ref().map(|texts| Pattern::of(&texts.first, &texts.second, known));
            Field { place, pattern, renewal }
        };
        let mut fields = Vec::new();
        let mut passwords = Vec::new();
        for place in Place::all(&versions.first, &versions.second) {
            // Comparison renders have a salted hash's input in its place, so they agree if Git sets that.
            let input = place.value_in(&versions.second);
            let renewal = if !place.is_salted() {
                if place.is_secret { Renewal::Never } else { Renewal::WithInputs }
            } else if versions.third.as_ref().is_some_and(|third| place.value_in(third) == input) {
                passwords.push(input);
                Renewal::WithPassword
            } else {
                Renewal::Never
            };
            fields.push(field(place, renewal));
        }
        // Once a chart finds its own Secret, a checksum of it is no longer random, but neither is it the live one.
        for place in versions.third.iter().flat_map(|third| Place::all(&versions.first, third)) {
            if fields.iter().all(|field| field.place.pointer != place.pointer) {
                let renewal = if place.is_secret { Renewal::LookedUp } else { Renewal::WithSecrets };
                let field = field(place, renewal);
                if field.place.is_secret || field.is_checksum(&BTreeSet::new()) {
                    fields.push(field);
                }
            }
        }
        let record = Generated {
            places: fields.iter().map(|field| field.place.pointer.clone()).collect(),
            inputs,
            checksummed: None,
            hashed: (!passwords.is_empty()).then(|| Digest::of(&passwords)),
        };
        Self { versions, fields, object: versions.first.clone(), record }
    }

    /// The live value, or else the one last applied or rendered.
    fn existing(&self, field: &Field) -> Option<&'a Value> {
        let Versions { live, earlier, .. } = self.versions;
        live.iter().chain(earlier.iter().map(|(object, _)| object)).find_map(|object| field.place.value_in(object))
    }

    /// The earlier version whose `key` is the present one. If none has a `key`, as after a takeover, it is whichever
    /// exists, provided that it `is_current`.
    fn made_for(&self, key: impl Fn(&Generated) -> Option<Digest>, is_current: bool) -> Option<&'a Object> {
        let Versions { live, earlier, .. } = self.versions;
        let mut recorded =
            earlier.iter().filter_map(|(object, record)| Some((object, key(record.as_ref()?)?))).peekable();
        if recorded.peek().is_some() {
            return recorded.find(|(_, then)| Some(*then) == key(&self.record)).map(|(object, _)| object);
        }
        earlier.first().map(|(object, _)| object).or(live.as_ref()).filter(|_| is_current)
    }

    fn with_same_inputs(&self) -> Option<&'a Object> {
        let is_generated = |other: &Place| {
            self.fields
                .iter()
                .any(|field| format!("{}/", other.pointer).starts_with(&format!("{}/", field.place.pointer)))
        };
        let Versions { first, earlier, .. } = self.versions;
        let is_current = earlier.first().is_none_or(|(applied, _)| Place::all(first, applied).iter().all(is_generated));
        self.made_for(|record| Some(record.inputs), is_current)
    }

    fn learn_secrets(&self, kept: &mut Kept, whole_values: bool) {
        for field in self.fields.iter().filter(|field| field.renewal == Renewal::Never) {
            if field.is_all_generated() == whole_values {
                kept.learn_from(field, self.existing(field), |_| true);
            }
        }
    }

    fn learn_certificates(&self, kept: &mut Kept) {
        for field in self.fields.iter().filter(|field| !field.place.is_secret && field.pairs().any(Pair::is_pem)) {
            kept.learn_from(field, self.existing(field), Pair::is_pem);
        }
    }

    /// So that an object which is yet to be applied names a generated name as the applied ones do.
    fn learn_others(&self, kept: &mut Kept, lasting: &BTreeSet<Pair>) {
        let Some(old) = self.with_same_inputs() else { return };
        for field in self.fields.iter().filter(|field| field.renewal == Renewal::WithInputs) {
            kept.learn_from(field, field.place.value_in(old), |pair| !lasting.contains(pair) && !pair.is_pem());
        }
    }

    fn write(&mut self, is_due: impl Fn(Renewal) -> bool, kept: &Kept, lasting: &BTreeSet<Pair>, is_unchanged: bool) {
        let with_same_inputs = self.with_same_inputs();
        let is_recorded = self.versions.earlier.iter().any(|(_, record)| record.is_some());
        for field in self.fields.iter().filter(|field| is_due(field.renewal)) {
            let from = |object: Option<&'a Object>| field.place.value_in(object?);
            let value = match field.renewal {
                Renewal::LookedUp => None,
                Renewal::Never => {
                    field.secret_value(self.existing(field), is_recorded && with_same_inputs.is_some(), kept)
                }
                Renewal::WithPassword => {
                    let fits = |old: &&Value| {
                        let both = field.pattern.as_ref().zip(field.place.read(old));
                        both.is_some_and(|(pattern, old)| pattern.fits(&old))
                    };
                    from(self.made_for(|record| record.hashed, !is_recorded)).filter(fits).cloned()
                }
                Renewal::WithSecrets => {
                    field.other_value(from(self.made_for(|record| record.checksummed, is_unchanged)), kept, lasting)
                }
                Renewal::WithInputs => field.other_value(from(with_same_inputs), kept, lasting),
            };
            if let Some((value, slot)) = value.zip(self.object.0.pointer_mut(&field.place.pointer)) {
                *slot = value;
            }
        }
    }

    fn has_lasting_data(&self, lasting: &BTreeSet<Pair>) -> bool {
        let lasts = |field: &Field| {
            field.place.is_secret
                || field.renewal == Renewal::Never
                || field.pairs().any(|pair| lasting.contains(pair) || pair.is_pem())
        };
        self.fields.iter().any(|field| field.place.pointer.starts_with("/data/") && lasts(field))
    }

    fn as_covered(&self, lasting: &BTreeSet<Pair>) -> Option<Covered> {
        if !self.has_lasting_data(lasting) && !self.object.id().is_secret() && !self.versions.is_checksummed {
            return None;
        }
        let data = self.object.0["data"].clone();
        let is_unchanged = match (self.versions.earlier.first(), &self.versions.live) {
            (Some((applied, _)), _) => applied.0["data"] == data,
            // Others may have added keys.
            (None, Some(live)) => data.as_object()?.iter().all(|(key, value)| live.0["data"][key] == *value),
            (None, None) => false,
        };
        Some(Covered { name: self.object.name().into(), data, is_unchanged })
    }

    /// A render does not show what a checksum covers. It is taken to be those of `all` that the object names, or all of
    /// them if it names none. Tells whether those are as they were.
    fn note_covered(&mut self, all: &[Covered]) -> bool {
        if self.fields.iter().all(|field| field.renewal != Renewal::WithSecrets) {
            return false;
        }
        let named: Vec<_> = all.iter().filter(|it| names(&self.object, &it.name)).collect();
        let covered = if named.is_empty() { all.iter().collect() } else { named };
        self.record.checksummed = Some(Digest::of(&covered.iter().map(|it| &it.data).collect::<Vec<_>>()));
        covered.iter().all(|it| it.is_unchanged)
    }
}
