//! The stored form of one shard of an inventory: gzipped JSON with a format version.
//!
//! Users have this stored, so no serialised name may change.

use std::{
    borrow::Cow,
    io::{Read as _, Write as _},
};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::{Deserialize, Serialize};
use serde_json::{json, value::RawValue};
use tandem_manifest::{ObjectId, Origin};

use super::{InventoryEntry, PruneState, Verified};
use crate::{
    Target,
    completion::RunState,
    drift::{FieldPath, FieldReport},
    target::Generated,
};

const FORMAT: u32 = 1;

/// A longer manifest is not stored.
const LARGEST_MANIFEST: usize = 800 << 10;

/// Far above any shard that was written here.
const LARGEST_TEXT: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
struct EncodedShard<'a> {
    format: u32,
    #[serde(borrow)]
    objects: Vec<EncodedEntry<'a>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct EncodedEntry<'a> {
    id: Cow<'a, ObjectId>,
    api_version: Cow<'a, str>,
    uid: Option<Cow<'a, str>>,
    revision: Cow<'a, str>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    deleting: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    held: Option<Cow<'a, str>>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    approved: Cow<'a, [String]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    survivors: Option<usize>,
    verified: Option<Verified>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    kept: Cow<'a, [FieldPath]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    run: Option<RunState>,
    #[serde(default, rename = "remarks", skip_serializing_if = "is_default")]
    field_report: FieldReport,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    generated: Option<Box<Generated>>,
    origin: Option<Origin>,
    #[serde(borrow)]
    manifest: Option<&'a RawValue>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn manifest(entry: &InventoryEntry) -> Option<&RawValue> {
    entry
        .target
        .as_ref()
        .map(|target| &*target.json)
        .filter(|json| json.get().len() <= LARGEST_MANIFEST)
}

/// Roughly the length of an entry's text.
pub(super) fn size(entry: &InventoryEntry) -> usize {
    let kept: usize = entry.kept.iter().flatten().map(|step| step.len() + 8).sum();
    let field_report = if entry.field_report.is_empty() {
        0
    } else {
        json!(entry.field_report).to_string().len()
    };
    let generated = entry
        .target
        .as_ref()
        .and_then(|target| target.generated.as_ref());
    let generated = generated.map_or(0, |generated| json!(generated).to_string().len());
    let approved: usize = entry
        .prune_state
        .approved
        .iter()
        .map(|uid| uid.len() + 3)
        .sum();
    500 + entry.id.name.len()
        + generated
        + kept
        + field_report
        + approved
        + manifest(entry).map_or(0, |json| json.get().len())
}

pub(super) fn encode(entries: &[InventoryEntry]) -> std::io::Result<Vec<u8>> {
    let objects = entries.iter().map(|entry| EncodedEntry {
        id: Cow::Borrowed(&entry.id),
        api_version: entry.api_version.as_str().into(),
        uid: entry.uid.as_deref().map(Into::into),
        revision: (&*entry.revision).into(),
        deleting: entry.deleting,
        held: entry.prune_state.held.as_deref().map(Into::into),
        approved: entry.prune_state.approved.as_slice().into(),
        survivors: entry.prune_state.survivors,
        verified: entry.verified,
        kept: entry.kept.as_slice().into(),
        run: entry.run.clone(),
        field_report: entry.field_report.clone(),
        generated: entry
            .target
            .as_ref()
            .and_then(|target| target.generated.clone()),
        origin: entry.target.as_ref().map(|target| target.origin.clone()),
        manifest: manifest(entry),
    });
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&serde_json::to_vec(&EncodedShard {
        format: FORMAT,
        objects: objects.collect(),
    })?)?;
    encoder.finish()
}

/// Why a shard cannot be read. Its text follows the Secret's name.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum DecodeError {
    #[error("is damaged; delete it, and the declared objects are adopted again")]
    Damaged,
    #[error("has format {0}, which a later release wrote; run that release")]
    LaterFormat(u32),
}

pub(super) fn decode(gzipped: &[u8]) -> Result<Vec<InventoryEntry>, DecodeError> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let mut text = Vec::new();
    GzDecoder::new(gzipped)
        .take(LARGEST_TEXT)
        .read_to_end(&mut text)
        .map_err(|_| DecodeError::Damaged)?;
    let Header { format } = serde_json::from_slice(&text).map_err(|_| DecodeError::Damaged)?;
    if format != FORMAT {
        return Err(DecodeError::LaterFormat(format));
    }
    let stored: EncodedShard = serde_json::from_slice(&text).map_err(|_| DecodeError::Damaged)?;
    stored.objects.into_iter().map(decode_entry).collect()
}

fn decode_entry(stored: EncodedEntry) -> Result<InventoryEntry, DecodeError> {
    let target = match stored.manifest {
        Some(json) => {
            let object = serde_json::from_str(json.get()).map_err(|_| DecodeError::Damaged)?;
            let mut target = Target::of_marked(&object, stored.origin.unwrap_or_default());
            target.generated = stored.generated;
            Some(target.into())
        }
        None => None,
    };
    Ok(InventoryEntry {
        id: stored.id.into_owned(),
        api_version: stored.api_version.into(),
        uid: stored.uid.map(Into::into),
        target,
        revision: stored.revision.into(),
        deleting: stored.deleting,
        prune_state: PruneState {
            held: stored.held.map(Into::into),
            approved: stored.approved.into(),
            survivors: stored.survivors,
        },
        verified: stored.verified,
        kept: stored.kept.into(),
        run: stored.run,
        may_be_deleted: false,
        field_report: stored.field_report,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users have this stored. Every later release must read it.
    const FORMAT_1: &str = concat!(
        r#"{"format":1,"objects":[{"id":{"kind":"ConfigMap","namespace":"shop","name":"a"},"#,
        r#""apiVersion":"v1","uid":"u-1","revision":"abc","deleting":true,"held":"why","#,
        r#""verified":{"desired":"00000000000000000000000000000001","#,
        r#""live":"00000000000000000000000000000002","#,
        r#""guarded":"00000000000000000000000000000003"},"#,
        r#""kept":[["f:data","f:old"]],"origin":{"file":"a.yaml","line":3},"#,
        r#""manifest":{"apiVersion":"v1","kind":"ConfigMap","#,
        r#""metadata":{"name":"a","namespace":"shop"}}}]}"#
    );

    fn gzipped(text: &str) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn format_1_is_read_and_written_unchanged() {
        let entries = decode(&gzipped(FORMAT_1)).unwrap();
        assert_eq!(entries[0].uid.as_deref(), Some("u-1"));
        assert_eq!(encode(&entries).unwrap(), gzipped(FORMAT_1));
    }

    #[test]
    fn the_result_of_a_run_is_stored_in_format_1() {
        let text = FORMAT_1.replace(
            r#""origin""#,
            r#""run":{"ended":{"status":"Degraded","message":"why"}},"origin""#,
        );
        let entries = decode(&gzipped(&text)).unwrap();
        assert_eq!(
            entries[0].run,
            Some(RunState::Ended(
                crate::health::Status::Degraded.because("why")
            ))
        );
        assert_eq!(encode(&entries).unwrap(), gzipped(&text));
    }

    #[test]
    fn the_fields_that_others_added_are_stored_in_format_1() {
        let field_report =
            r#""remarks":{"kept":[{"manager":"operator","fields":["/data/key"]}]},"origin""#;
        let text = FORMAT_1.replace(r#""origin""#, field_report);
        let entries = decode(&gzipped(&text)).unwrap();
        assert_eq!(entries[0].field_report.kept[0].fields, ["/data/key"]);
        assert_eq!(encode(&entries).unwrap(), gzipped(&text));
    }

    #[test]
    fn an_approval_is_stored_in_format_1() {
        let text = FORMAT_1.replace(
            r#""verified""#,
            r#""approved":["u-1","u-2"],"survivors":7,"verified""#,
        );
        let entries = decode(&gzipped(&text)).unwrap();
        assert_eq!(
            (
                entries[0].prune_state.approved.len(),
                entries[0].prune_state.survivors
            ),
            (2, Some(7))
        );
        assert_eq!(encode(&entries).unwrap(), gzipped(&text));
    }

    #[test]
    fn the_generated_places_are_stored_in_format_1() {
        let generated = concat!(
            r#""generated":{"places":["/data/key"],"inputs":"00000000000000000000000000000004","#,
            r#""layouts":{"/data/key":{"text":"00000000000000000000000000000005","#,
            r#""values":[{"start":3,"end":19}]}}},"origin""#
        );
        let text = FORMAT_1.replace(r#""origin""#, generated);
        let entries = decode(&gzipped(&text)).unwrap();
        assert_eq!(
            entries[0].target.as_ref().unwrap().generated(),
            ["/data/key"]
        );
        assert_eq!(encode(&entries).unwrap(), gzipped(&text));
    }

    #[test]
    fn a_fuzzed_shard_is_refused_or_survives_being_stored_again() {
        tandem_fuzz::text(&[FORMAT_1], |text| {
            let Ok(entries) = decode(&gzipped(text)) else {
                return false;
            };
            let stored = encode(&entries).unwrap();
            assert_eq!(encode(&decode(&stored).unwrap()).unwrap(), stored);
            true
        });
    }

    #[test]
    fn a_later_or_damaged_shard_is_never_read_as_empty() {
        let later = decode(&gzipped(r#"{"format":2}"#)).unwrap_err();
        assert_eq!(later, DecodeError::LaterFormat(2));
        for damaged in [Vec::new(), gzipped("{}"), gzipped(FORMAT_1)[..40].to_vec()] {
            assert_eq!(decode(&damaged).unwrap_err(), DecodeError::Damaged);
        }
    }
}
