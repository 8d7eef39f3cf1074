//! The stored form of an inventory: Secrets that each hold gzipped JSON with a format version.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    io::{Read as _, Write as _},
};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::{Deserialize, Serialize};
use serde_json::{json, value::RawValue};
use tandem_manifest::{Digest, Object, ObjectId, Origin, Owner};

use super::{Index, Removal, Tracked, Verified};
use crate::{
    Cluster, Error, Kind, Propagation, Target, Write,
    completion::Run,
    drift::{FieldPath, Remarks},
    target::Generated,
};

const FORMAT: u32 = 1;
/// The Secrets' type, and their label, whose value names the inventory.
pub(super) const MARK: &str = "tandem.gitops/inventory";
const OWNER: &str = "tandem.gitops/inventory-of";
const OWNER_UID: &str = "tandem.gitops/owner-uid";
const NOTE: &str = "tandem.gitops/inventory-note";
const KEY: &str = "inventory.json.gz";
/// A longer manifest is not stored.
const LARGEST_MANIFEST: usize = 800 << 10;
/// Far above any shard that was written here.
const LARGEST_TEXT: u64 = 16 << 20;

/// Where an inventory is stored.
pub(crate) struct Home {
    pub cluster: Cluster,
    pub namespace: String,
    pub owner: Owner,
    /// Tells apart one owner's inventories for different clusters.
    pub destination: String,
    /// `None` for a reader.
    pub ownership: Option<Ownership>,
}

/// What ties an inventory to one RootSync or Application, and to no later one of the same name.
pub struct Ownership {
    /// The engine's watch on its inventories.
    pub index: Index,
    /// The owner's UID.
    pub uid: String,
    /// Its `creationTimestamp`.
    pub created_at: String,
    /// Its status shows that it has applied objects, so that an empty inventory is a lost one.
    pub has_applied: bool,
    /// What the engine will need to know about the inventory once the owner is gone.
    pub note: String,
}

/// One Secret's content.
pub(super) struct Read {
    pub version: String,
    pub entries: Vec<Tracked>,
    /// Its annotations are not those that would be written now.
    pub is_outdated: bool,
}

/// What a Secret's metadata says about it.
pub(super) struct Label {
    pub owner: Owner,
    pub key: String,
    pub number: usize,
    pub note: String,
}

impl Label {
    /// `None` for a Secret that is no part of an inventory, such as a copy under another name.
    pub(super) fn of(secret: &Object) -> Option<Self> {
        let key = secret.label(MARK)?;
        let number = secret
            .name()
            .rsplit_once('-')?
            .1
            .parse::<u16>()
            .ok()?
            .into();
        let owner = secret.annotation(OWNER)?.parse().ok()?;
        let note = secret.annotation(NOTE).unwrap_or_default();
        (secret.name() == name(key, number)).then(|| Self {
            owner,
            key: key.into(),
            number,
            note: note.into(),
        })
    }
}

#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    format: u32,
    #[serde(borrow)]
    objects: Vec<StoredObject<'a>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredObject<'a> {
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
    run: Option<Run>,
    #[serde(default, skip_serializing_if = "Remarks::is_empty")]
    remarks: Remarks,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    generated: Option<Box<Generated>>,
    origin: Option<Origin>,
    #[serde(borrow)]
    manifest: Option<&'a RawValue>,
}

fn manifest(tracked: &Tracked) -> Option<&RawValue> {
    tracked
        .target
        .as_ref()
        .map(|target| &*target.json)
        .filter(|json| json.get().len() <= LARGEST_MANIFEST)
}

/// Roughly the length of an entry's text.
pub(super) fn size(tracked: &Tracked) -> usize {
    let kept: usize = tracked
        .kept
        .iter()
        .flatten()
        .map(|step| step.len() + 8)
        .sum();
    let remarks = if tracked.remarks.is_empty() {
        0
    } else {
        json!(tracked.remarks).to_string().len()
    };
    let generated = tracked
        .target
        .as_ref()
        .and_then(|target| target.generated.as_ref());
    let generated = generated.map_or(0, |generated| json!(generated).to_string().len());
    let approved: usize = tracked
        .removal
        .approved
        .iter()
        .map(|uid| uid.len() + 3)
        .sum();
    500 + tracked.id.name.len()
        + generated
        + kept
        + remarks
        + approved
        + manifest(tracked).map_or(0, |json| json.get().len())
}

fn encode(entries: &[Tracked]) -> std::io::Result<Vec<u8>> {
    let objects = entries.iter().map(|tracked| StoredObject {
        id: Cow::Borrowed(&tracked.id),
        api_version: tracked.api_version.as_str().into(),
        uid: tracked.uid.as_deref().map(Into::into),
        revision: (&*tracked.revision).into(),
        deleting: tracked.deleting,
        held: tracked.removal.held.as_deref().map(Into::into),
        approved: tracked.removal.approved.as_slice().into(),
        survivors: tracked.removal.survivors,
        verified: tracked.verified,
        kept: tracked.kept.as_slice().into(),
        run: tracked.run.clone(),
        remarks: tracked.remarks.clone(),
        generated: tracked
            .target
            .as_ref()
            .and_then(|target| target.generated.clone()),
        origin: tracked.target.as_ref().map(|target| target.origin.clone()),
        manifest: manifest(tracked),
    });
    let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
    packer.write_all(&serde_json::to_vec(&Stored {
        format: FORMAT,
        objects: objects.collect(),
    })?)?;
    packer.finish()
}

fn decode(packed: &[u8]) -> Result<Vec<Tracked>, String> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let damaged = || "is damaged; delete it, and the declared objects are adopted again".to_owned();
    let mut text = Vec::new();
    GzDecoder::new(packed)
        .take(LARGEST_TEXT)
        .read_to_end(&mut text)
        .map_err(|_| damaged())?;
    let Header { format } = serde_json::from_slice(&text).map_err(|_| damaged())?;
    if format != FORMAT {
        return Err(format!(
            "has format {format}, which a later release wrote; run that release"
        ));
    }
    let stored: Stored = serde_json::from_slice(&text).map_err(|_| damaged())?;
    let tracked = |stored: StoredObject| {
        let object = stored
            .manifest
            .map(|json| serde_json::from_str(json.get()))
            .transpose()
            .map_err(|_| damaged())?;
        let target = object.map(|object| {
            let mut target = Target::of_marked(&object, stored.origin.unwrap_or_default());
            target.generated = stored.generated;
            target.into()
        });
        Ok(Tracked {
            id: stored.id.into_owned(),
            api_version: stored.api_version.into(),
            uid: stored.uid.map(Into::into),
            target,
            revision: stored.revision.into(),
            deleting: stored.deleting,
            removal: Removal {
                held: stored.held.map(Into::into),
                approved: stored.approved.into(),
                survivors: stored.survivors,
            },
            verified: stored.verified,
            kept: stored.kept.into(),
            run: stored.run,
            may_be_deleted: false,
            remarks: stored.remarks,
        })
    };
    stored.objects.into_iter().map(tracked).collect()
}

pub(super) fn secrets() -> Kind {
    Kind::namespaced("v1", "Secret", "secrets")
}

pub(super) fn key(owner: &Owner, destination: &str) -> String {
    Digest::of(&(owner.engine().label(), owner.name(), destination)).to_string()
}

pub(super) fn name(key: &str, index: usize) -> String {
    format!("tandem-inventory-{key}-{index}")
}

fn secret(namespace: &str, name: &str, version: Option<&str>) -> Object {
    let metadata = json!({"name": name, "namespace": namespace, "resourceVersion": version});
    Object(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": MARK}))
}

/// Deletes the Secret that has `version`, or any. One that is gone already is no error.
pub(super) async fn delete(
    cluster: &Cluster,
    namespace: &str,
    name: &str,
    version: Option<&str>,
) -> Result<(), Error> {
    let deleted = cluster
        .delete(
            &secrets(),
            &secret(namespace, name, version),
            Propagation::Background,
        )
        .await;
    deleted
        .map(drop)
        .map_err(|error| Error::Inventory(error.to_string()))
}

/// Whether a Secret was written for another RootSync or Application of the same name. One that
/// names no UID is if it is older than its owner.
fn is_predecessors(secret: &Object, ownership: &Ownership) -> bool {
    match secret.annotation(OWNER_UID) {
        Some(uid) => uid != ownership.uid,
        None => secret.text("/metadata/creationTimestamp") < ownership.created_at.as_str(),
    }
}

impl Home {
    fn key(&self) -> String {
        key(&self.owner, &self.destination)
    }

    /// Each stored shard's version, if a watch knows them.
    pub(super) fn watched_versions(&self) -> Option<BTreeMap<usize, String>> {
        self.ownership
            .as_ref()?
            .index
            .versions(&self.owner, &self.key())
    }

    fn learn(&self, index: usize, secret: Option<&Object>) {
        if let Some(ownership) = &self.ownership {
            ownership
                .index
                .learn(&self.owner, &self.key(), index, secret);
        }
    }

    /// Reads a shard, if it exists. A predecessor's entries authorise nothing, so they are read as
    /// strays. Those of its Jobs that have ended stay as they are, or a restore would run them
    /// again.
    pub(super) async fn read(&self, index: usize) -> Result<Option<Read>, Error> {
        let name = name(&self.key(), index);
        let secret = self.cluster.get(&secrets(), &self.namespace, &name).await;
        let secret = secret.map_err(|error| Error::Inventory(error.to_string()))?;
        self.learn(index, secret.as_ref());
        let Some(secret) = secret else {
            return Ok(None);
        };
        let packed = BASE64_STANDARD
            .decode(secret.0["data"][KEY].as_str().unwrap_or_default())
            .unwrap_or_default();
        let mut entries = decode(&packed).map_err(|fault| {
            Error::Inventory(format!("Secret {}/{name} {fault}", self.namespace))
        })?;
        if self
            .ownership
            .as_ref()
            .is_some_and(|ownership| is_predecessors(&secret, ownership))
        {
            let disown = |it: Tracked| {
                if matches!(it.run, Some(Run::Ended(_))) {
                    it
                } else {
                    it.disowned()
                }
            };
            entries = entries.into_iter().map(disown).collect();
        }
        let is_outdated = self
            .annotations()
            .any(|(key, value)| secret.annotation(key) != Some(value));
        Ok(Some(Read {
            version: secret.resource_version().into(),
            entries,
            is_outdated,
        }))
    }

    fn annotations(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let all = self
            .ownership
            .iter()
            .flat_map(|it| [(OWNER_UID, it.uid.as_str()), (NOTE, it.note.as_str())]);
        all.filter(|(_, value)| !value.is_empty())
    }

    /// Replaces the shard that has `version`, or creates it. Gives the new version.
    pub(super) async fn write(
        &self,
        index: usize,
        version: Option<String>,
        entries: &[Tracked],
    ) -> Result<String, Error> {
        let packed = encode(entries).map_err(|error| Error::Inventory(error.to_string()))?;
        let mut secret = secret(
            &self.namespace,
            &name(&self.key(), index),
            version.as_deref(),
        );
        secret.set_label(MARK, &self.key());
        secret.set_annotation(OWNER, &self.owner.to_string());
        self.annotations()
            .for_each(|(key, value)| secret.set_annotation(key, value));
        secret.0["data"] = json!({KEY: BASE64_STANDARD.encode(packed)});
        let write = Write::by(self.owner.engine().field_manager());
        let answer = match version {
            Some(_) => self.cluster.replace(&secrets(), &secret, write).await?,
            None => self.cluster.create(&secrets(), &secret, write).await?,
        };
        self.learn(index, Some(&answer));
        Ok(answer.resource_version().into())
    }

    /// Deletes the shard that has `version`, or any.
    pub(super) async fn delete(&self, index: usize, version: Option<&str>) -> Result<(), Error> {
        delete(
            &self.cluster,
            &self.namespace,
            &name(&self.key(), index),
            version,
        )
        .await?;
        self.learn(index, None);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users have this stored. Every later release must read it.
    const FORMAT_1: &str = concat!(
        r#"{"format":1,"objects":[{"id":{"kind":"ConfigMap","namespace":"shop","name":"a"},"apiVersion":"v1","#,
        r#""uid":"u-1","revision":"abc","deleting":true,"held":"why","verified":{"desired":"00000000000000000000000000000001","#,
        r#""live":"00000000000000000000000000000002","guarded":"00000000000000000000000000000003"},"#,
        r#""kept":[["f:data","f:old"]],"origin":{"file":"a.yaml","line":3},"#,
        r#""manifest":{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a","namespace":"shop"}}}]}"#
    );

    fn packed(text: &str) -> Vec<u8> {
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        packer.write_all(text.as_bytes()).unwrap();
        packer.finish().unwrap()
    }

    #[test]
    fn format_1_opens_whole() {
        let entries = decode(&packed(FORMAT_1)).unwrap();
        assert_eq!(entries[0].uid.as_deref(), Some("u-1"));
        assert_eq!(encode(&entries).unwrap(), packed(FORMAT_1));
    }

    #[test]
    fn the_result_of_a_run_is_stored_in_format_1() {
        let text = FORMAT_1.replace(
            r#""origin""#,
            r#""run":{"ended":{"status":"Degraded","message":"why"}},"origin""#,
        );
        let entries = decode(&packed(&text)).unwrap();
        assert_eq!(
            entries[0].run,
            Some(Run::Ended(crate::health::Status::Degraded.because("why")))
        );
        assert_eq!(encode(&entries).unwrap(), packed(&text));
    }

    #[test]
    fn the_fields_that_others_added_are_stored_in_format_1() {
        let remarks =
            r#""remarks":{"kept":[{"manager":"operator","fields":["/data/key"]}]},"origin""#;
        let text = FORMAT_1.replace(r#""origin""#, remarks);
        let entries = decode(&packed(&text)).unwrap();
        assert_eq!(entries[0].remarks.kept[0].fields, ["/data/key"]);
        assert_eq!(encode(&entries).unwrap(), packed(&text));
    }

    #[test]
    fn an_approval_is_stored_in_format_1() {
        let text = FORMAT_1.replace(
            r#""verified""#,
            r#""approved":["u-1","u-2"],"survivors":7,"verified""#,
        );
        let entries = decode(&packed(&text)).unwrap();
        assert_eq!(
            (
                entries[0].removal.approved.len(),
                entries[0].removal.survivors
            ),
            (2, Some(7))
        );
        assert_eq!(encode(&entries).unwrap(), packed(&text));
    }

    #[test]
    fn the_generated_places_are_stored_in_format_1() {
        let generated = concat!(
            r#""generated":{"places":["/data/key"],"inputs":"00000000000000000000000000000004","#,
            r#""layouts":{"/data/key":{"text":"00000000000000000000000000000005","values":[{"start":3,"end":19}]}}},"origin""#
        );
        let text = FORMAT_1.replace(r#""origin""#, generated);
        let entries = decode(&packed(&text)).unwrap();
        assert_eq!(
            entries[0].target.as_ref().unwrap().generated(),
            ["/data/key"]
        );
        assert_eq!(encode(&entries).unwrap(), packed(&text));
    }

    #[test]
    fn a_fuzzed_shard_is_refused_or_survives_being_stored_again() {
        tandem_manifest::fuzz::text(&[FORMAT_1], |text| {
            let Ok(entries) = decode(&packed(text)) else {
                return false;
            };
            let stored = encode(&entries).unwrap();
            assert_eq!(encode(&decode(&stored).unwrap()).unwrap(), stored);
            true
        });
    }

    #[test]
    fn a_later_or_damaged_shard_is_never_read_as_empty() {
        assert!(
            decode(&packed(r#"{"format":2}"#))
                .unwrap_err()
                .contains("later release")
        );
        for damaged in [Vec::new(), packed("{}"), packed(FORMAT_1)[..40].to_vec()] {
            assert!(decode(&damaged).unwrap_err().contains("damaged"));
        }
    }
}
