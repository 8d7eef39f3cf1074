//! The Secrets that hold an inventory, one for each shard: their names, their metadata, and the
//! requests that read and write them.

use std::collections::BTreeMap;

use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde_json::json;
use tandem_manifest::{Digest, Object, Owner};

use super::{
    InventoryEntry, InventoryIndex,
    format::{decode, encode},
};
use crate::{Cluster, Error, Kind, Propagation, Write, completion::RunState};

/// The Secrets' type, and their label, whose value names the inventory.
pub(super) const INVENTORY_LABEL: &str = "tandem.gitops/inventory";
const OWNER: &str = "tandem.gitops/inventory-of";
const OWNER_UID: &str = "tandem.gitops/owner-uid";
const NOTE: &str = "tandem.gitops/inventory-note";
const DATA_KEY: &str = "inventory.json.gz";

/// Where an inventory is stored.
pub(crate) struct Storage {
    pub cluster: Cluster,
    pub namespace: String,
    pub owner: Owner,
    /// Distinguishes one owner's inventories for different clusters.
    pub destination: String,
    /// `None` for a reader.
    pub ownership: Option<InventoryOwner>,
}

/// What ties an inventory to one RootSync or Application, and to no later one of the same name.
pub struct InventoryOwner {
    /// The engine's watch on its inventories.
    pub index: InventoryIndex,
    /// The owner's UID.
    pub uid: String,
    /// Its `creationTimestamp`.
    pub created_at: String,
    /// Its status shows that it has applied objects, so that an empty inventory is a lost one.
    pub has_applied: bool,
    /// What the engine will need to know about the inventory once the owner has been deleted.
    pub note: String,
}

/// One Secret's content.
pub(super) struct ShardContent {
    pub version: String,
    pub entries: Vec<InventoryEntry>,
    /// Its annotations are not those that would be written now.
    pub is_outdated: bool,
}

/// What a Secret's metadata shows about it.
pub(super) struct ShardMetadata {
    pub owner: Owner,
    pub key: String,
    pub number: usize,
    pub note: String,
}

impl ShardMetadata {
    /// `None` for a Secret that is no part of an inventory, such as a copy under another name.
    pub(super) fn of(secret: &Object) -> Option<Self> {
        let key = secret.label(INVENTORY_LABEL)?;
        let number = secret
            .name()
            .rsplit_once('-')?
            .1
            .parse::<u16>()
            .ok()?
            .into();
        let owner = secret.annotation(OWNER)?.parse().ok()?;
        let note = secret.annotation(NOTE).unwrap_or_default();
        if secret.name() != name(key, number) {
            return None;
        }
        Some(Self {
            owner,
            key: key.into(),
            number,
            note: note.into(),
        })
    }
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
    Object(json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": metadata,
        "type": INVENTORY_LABEL,
    }))
}

/// Deletes the Secret that has `version`, or any. One that does not exist is no error.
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
    deleted.map_err(|error| Error::Inventory(error.to_string()))?;
    Ok(())
}

/// Whether a Secret was written for another RootSync or Application of the same name. One that
/// names no UID counts as such if it is older than its owner.
fn belongs_to_earlier_owner(secret: &Object, ownership: &InventoryOwner) -> bool {
    match secret.annotation(OWNER_UID) {
        Some(uid) => uid != ownership.uid,
        None => secret.text("/metadata/creationTimestamp") < ownership.created_at.as_str(),
    }
}

impl Storage {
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

    fn record_response(&self, index: usize, secret: Option<&Object>) {
        if let Some(ownership) = &self.ownership {
            ownership
                .index
                .record_response(&self.owner, &self.key(), index, secret);
        }
    }

    /// Reads a shard, if it exists. A predecessor's entries authorise nothing, so they are read as
    /// untracked objects. Those of its Jobs that have ended stay as they are, or a restore would
    /// run them again.
    pub(super) async fn read(&self, index: usize) -> Result<Option<ShardContent>, Error> {
        let name = name(&self.key(), index);
        let secret = self.cluster.get(&secrets(), &self.namespace, &name).await;
        let secret = secret.map_err(|error| Error::Inventory(error.to_string()))?;
        self.record_response(index, secret.as_ref());
        let Some(secret) = secret else {
            return Ok(None);
        };
        let packed = BASE64_STANDARD
            .decode(secret.0["data"][DATA_KEY].as_str().unwrap_or_default())
            .unwrap_or_default();
        let mut entries = decode(&packed).map_err(|error| {
            Error::Inventory(format!("Secret {}/{name} {error}", self.namespace))
        })?;
        if let Some(ownership) = &self.ownership
            && belongs_to_earlier_owner(&secret, ownership)
        {
            let disown = |entry: InventoryEntry| match entry.run {
                Some(RunState::Ended(_)) => entry,
                _ => entry.disowned(),
            };
            entries = entries.into_iter().map(disown).collect();
        }
        let is_outdated = self
            .annotations()
            .any(|(key, value)| secret.annotation(key) != Some(value));
        Ok(Some(ShardContent {
            version: secret.resource_version().into(),
            entries,
            is_outdated,
        }))
    }

    fn annotations(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let all = self.ownership.iter().flat_map(|ownership| {
            [
                (OWNER_UID, ownership.uid.as_str()),
                (NOTE, ownership.note.as_str()),
            ]
        });
        all.filter(|(_, value)| !value.is_empty())
    }

    /// Replaces the shard that has `version`, or creates it. Returns the new version.
    pub(super) async fn write(
        &self,
        index: usize,
        version: Option<String>,
        entries: &[InventoryEntry],
    ) -> Result<String, Error> {
        let packed = encode(entries).map_err(|error| Error::Inventory(error.to_string()))?;
        let mut secret = secret(
            &self.namespace,
            &name(&self.key(), index),
            version.as_deref(),
        );
        secret.set_label(INVENTORY_LABEL, &self.key());
        secret.set_annotation(OWNER, &self.owner.to_string());
        for (key, value) in self.annotations() {
            secret.set_annotation(key, value);
        }
        secret.0["data"] = json!({DATA_KEY: BASE64_STANDARD.encode(packed)});
        let write = Write::by(self.owner.engine().field_manager());
        let response = match version {
            Some(_) => self.cluster.replace(&secrets(), &secret, write).await?,
            None => self.cluster.create(&secrets(), &secret, write).await?,
        };
        self.record_response(index, Some(&response));
        Ok(response.resource_version().into())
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
        self.record_response(index, None);
        Ok(())
    }
}
