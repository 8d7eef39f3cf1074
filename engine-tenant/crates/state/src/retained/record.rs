//! The stored record of one retained object.

use serde::{Deserialize, Serialize};
use serde_json::json;
use tandem_manifest::{Digest, Object, ObjectId, Owner, Problem, ownership::Engine};
use tandem_sync::{Cluster, Error, Kind, Patch, Propagation, Write};
use tenant_model::{
    application::{AppKey, spec::Destination},
    cluster,
    project::DestinationRef,
    rules::admit::{self, AdmissionContext},
};

use crate::{
    clusters::{Clusters, Connected},
    store::Store,
};

/// Label on each record's ConfigMap.
pub const LABEL: &str = "tandem.gitops/retained";
const KEY: &str = "record.json";
const FORMAT: u32 = 1;

/// Where an Application deployed, and for which project. Its inventory carries this too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AppOrigin {
    /// Empty if it is not known.
    pub project: String,
    /// The cluster's URL.
    pub server: String,
    /// The destination namespace, which decides the account.
    pub destination_namespace: String,
}

/// One object that holds data and has no Application.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RetainedRecord {
    /// The object.
    #[serde(flatten)]
    pub id: ObjectId,
    /// The version at which it can be read.
    pub api_version: String,
    /// Why it counts as data.
    pub reason: String,
    /// The StatefulSet that created it, if no manifest did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub made_by: Option<ObjectId>,
    /// The Application's name.
    pub application: String,
    /// The Application's own namespace.
    pub app_namespace: String,
    /// Where it deployed.
    #[serde(flatten)]
    pub origin: AppOrigin,
    /// When the Application was deleted.
    pub since: String,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    record: RetainedRecord,
}

fn config_maps() -> Kind {
    Kind::namespaced("v1", "ConfigMap", "configmaps")
}

pub(super) fn name(server: &str, id: &ObjectId) -> String {
    format!("tandem-retained-{}", Digest::of(&(server, id)))
}

impl AppOrigin {
    /// The cluster, as the account that the project names, if the project still permits `ids`
    /// there.
    pub fn connect<'a>(
        &self,
        app: &AppKey,
        ids: impl IntoIterator<Item = &'a ObjectId>,
        (store, clusters): (&Store, &Clusters),
        engine_namespace: &str,
    ) -> Result<Cluster, Vec<Problem>> {
        let project = store.project(&self.project)?;
        let namespace = &self.destination_namespace;
        let destination = Destination {
            server: self.server.clone(),
            namespace: namespace.clone(),
            ..Default::default()
        };
        let Connected {
            registration,
            cluster,
        } = match clusters.connect(&destination, project.name()) {
            Ok(connected) => connected,
            Err(cluster::Error::NotRegistered(problem) | cluster::Error::Unavailable(problem)) => {
                return Err(vec![problem]);
            }
        };
        let place = DestinationRef {
            server: &self.server,
            cluster: &registration.name,
            namespace,
        };
        let bounds = AdmissionContext {
            project: &project,
            destination: place,
            cluster: Some(&registration),
            engine_namespace,
        };
        for id in ids {
            bounds.permits(id).map_err(|problem| vec![problem])?;
        }
        let account =
            admit::application(bounds, &app.namespace).map_err(|problem| vec![problem])?;
        Ok(match account {
            Some((namespace, name)) => cluster.as_account(&namespace, &name),
            None => cluster,
        })
    }
}

impl RetainedRecord {
    /// `None` for a ConfigMap that is not a record, or that a later release wrote.
    pub(super) fn read(config_map: &Object) -> Option<Self> {
        let Stored { format, record } =
            serde_json::from_str(config_map.0["data"][KEY].as_str()?).ok()?;
        if format == FORMAT && record.name() == config_map.name() {
            Some(record)
        } else {
            None
        }
    }

    /// All that are stored, by Application and identity.
    pub async fn list(hub: &Cluster, namespace: &str) -> Result<Vec<Self>, Error> {
        let mut records: Vec<_> = hub
            .list(&config_maps(), namespace, LABEL)
            .await?
            .iter()
            .filter_map(Self::read)
            .collect();
        records.sort_by(|a, b| (a.app(), &a.id).cmp(&(b.app(), &b.id)));
        Ok(records)
    }

    /// Its ConfigMap's name, which is a digest of the cluster and the object.
    pub fn name(&self) -> String {
        name(&self.origin.server, &self.id)
    }

    /// The Application that it has outlived.
    pub fn app(&self) -> AppKey {
        AppKey {
            namespace: self.app_namespace.clone(),
            name: self.application.clone(),
        }
    }

    /// The owner that the object's ownership markers name until someone adopts it.
    pub fn marked_owner(&self, engine_namespace: &str) -> Option<Owner> {
        match self.made_by {
            Some(_) => None,
            None => Some(self.app().owner(engine_namespace)),
        }
    }

    fn config_map(&self, namespace: &str) -> Object {
        let metadata =
            json!({"namespace": namespace, "name": self.name(), "labels": {LABEL: "true"}});
        let text = json!(Stored {
            format: FORMAT,
            record: self.clone()
        })
        .to_string();
        Object(json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": metadata,
            "data": {KEY: text},
        }))
    }

    /// Stores each record, in place of an earlier one for the same object.
    pub async fn store(records: &[Self], hub: &Cluster, namespace: &str) -> Result<(), Error> {
        for record in records {
            let body = record.config_map(namespace);
            let write = Write::by(Engine::Tenant.field_manager());
            hub.patch(
                &config_maps(),
                namespace,
                body.name(),
                Patch::Apply(&body.0),
                write,
            )
            .await?;
        }
        Ok(())
    }

    /// Deletes the record, and not the object.
    pub async fn delete(&self, hub: &Cluster, namespace: &str) -> Result<(), Error> {
        hub.delete(
            &config_maps(),
            &self.config_map(namespace),
            Propagation::Background,
        )
        .await?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users have this stored. Every later release must read it.
    const FORMAT_1: &str = concat!(
        r#"{"format":1,"record":{"apiVersion":"v1","appNamespace":"argocd","application":"db","#,
        r#""destinationNamespace":"shop","kind":"PersistentVolumeClaim","#,
        r#""madeBy":{"group":"apps","kind":"StatefulSet","name":"db","namespace":"shop"},"#,
        r#""name":"data-db-0","namespace":"shop","project":"shop","reason":"why","#,
        r#""server":"https://edge","since":"2026-01-02T03:04:05Z"}}"#
    );

    #[test]
    fn format_1_is_read_in_full_and_a_later_format_is_ignored() {
        let name = name(
            "https://edge",
            &ObjectId::new("", "PersistentVolumeClaim", "shop", "data-db-0"),
        );
        let read = |text: &str| {
            RetainedRecord::read(&Object(
                json!({"metadata": {"name": name}, "data": {KEY: text}}),
            ))
        };
        assert_eq!(
            read(FORMAT_1).unwrap().config_map("argocd").0["data"][KEY],
            FORMAT_1
        );
        assert_eq!(
            read(&FORMAT_1.replace(r#""format":1"#, r#""format":2"#)),
            None
        );
    }
}
