//! Listing the data that an Application has or has left, and deleting what it has left.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tandem_manifest::{ObjectId, ownership::Engine};
use tandem_prune::{Batch, Entry, Node, Policy, Request, Verdict, plan};
use tandem_sync::{
    Cluster, Propagation, generated,
    prune::{self, Access, CascadeView},
};
use tenant_model::{
    application::{AppKey, status::HeldDeletions},
    rbac::{Action, Permission, Resource},
};
use tenant_state::{retained, retained::Record};
use tracing::info;

use super::{Error, Result, Session, apps::App, compare::LOCAL_SERVER};
use crate::auth::Caller;

/// The body of a request to delete retained objects.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Deletion {
    /// The `record` of each, as the list gives it. All must be of one Application.
    pub records: Vec<String>,
    /// The `approval` that the same request gave without one. With none, nothing is deleted.
    pub approval: String,
}

/// A record as the API shows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listed {
    /// Names it in a [`Deletion`].
    pub record: String,
    /// What it says.
    #[serde(flatten)]
    pub content: Record,
}

impl From<Record> for Listed {
    fn from(content: Record) -> Self {
        Self {
            record: content.name(),
            content,
        }
    }
}

impl Session {
    /// The objects of an Application that hold data, and so would outlive it unless they allow
    /// their deletion.
    pub async fn data(&self, app: &App) -> Result<Vec<Listed>> {
        let scope = self.scope(app).await?;
        let applier = self.read_only_applier(app, &scope).await?;
        let key = AppKey::of(app);
        let origin = scope.origin();
        let mut records = retained::data_of(&applier, true, &key, &origin).await;
        records.extend(retained::claims_of_stateful_sets(&applier, &key, &origin).await?);
        Ok(records.into_iter().map(Listed::from).collect())
    }

    fn may_for(&self, record: &Record, action: Action) -> bool {
        let project = &record.origin.project;
        let object = self.policy_name_of(project, &record.app_namespace, &record.application);
        self.may(
            project,
            Permission {
                resource: Resource::Applications,
                action,
                object: &object,
            },
        )
    }

    /// Whether the caller may delete a retained object.
    pub fn may_delete_retained(&self, record: &Record) -> bool {
        let project = &record.origin.project;
        let object = self.policy_name_of(project, &record.app_namespace, &record.application);
        let action = Action::DeleteObject(&record.id);
        self.may_delete_object(
            project,
            Permission {
                resource: Resource::Applications,
                action,
                object: &object,
            },
        )
    }

    /// What has outlived the Applications that the caller could see.
    pub async fn retained(&self) -> Result<Vec<Listed>> {
        let records = Record::list(&self.hub, &self.namespace).await?;
        Ok(records
            .into_iter()
            .filter(|record| self.may_for(record, Action::Get))
            .map(Listed::from)
            .collect())
    }

    /// Gives all that would go with the objects, and deletes them if the request has the approval
    /// for just that.
    pub async fn delete_retained(&self, asked: &Deletion) -> Result<HeldDeletions> {
        let records = self.chosen(&asked.records).await?;
        let cluster = self.cluster_of(&records).await?;
        let (nodes, outdated) = self.read_retained(&cluster, &records).await?;
        let access = Access {
            engine: Engine::Tenant,
            cluster: &cluster,
            inventory_cluster: &self.hub,
            namespace: &self.namespace,
        };
        let world = CascadeView::read(access, &nodes).await.world;
        let reasons: BTreeMap<_, _> = records
            .iter()
            .map(|record| (&record.id, &record.reason))
            .collect();
        let asks = |node: &Node| Entry {
            confirm: reasons.get(&node.id).map(|it| it.to_string()),
            ..Entry::of(node)
        };
        let mut entries = Vec::from_iter(nodes.iter().map(asks));
        let policy = Policy::Prune(Batch::Unlimited);
        let verdicts = plan(&entries, &world, &policy);
        if let Some((id, Verdict::Retain(why) | Verdict::Wait(why))) = verdicts
            .iter()
            .find(|(_, verdict)| matches!(verdict, Verdict::Retain(_) | Verdict::Wait(_)))
        {
            return Err(Error::untimely(format!("{id} cannot be deleted: {why}")));
        }
        let request = Request::of(&verdicts, &world);
        let shown = request.clone().map(HeldDeletions::from).unwrap_or_default();
        if !asked.approval.is_empty() && asked.approval != shown.approval {
            return Err(Error::untimely(
                "what would be deleted has changed since it was shown; look at it again",
            ));
        }
        for record in outdated {
            record.delete(&self.hub, &self.namespace).await?;
        }
        let Some(mut request) = request.filter(|_| !asked.approval.is_empty()) else {
            return Ok(shown);
        };
        entries.iter_mut().for_each(|entry| {
            entry.approved = request.grants.remove(&entry.id).unwrap_or_default()
        });
        for (id, verdict) in plan(&entries, &world, &policy) {
            let Verdict::Delete(permit) = verdict else {
                continue;
            };
            prune::delete(&cluster, &permit, Propagation::Background).await?;
            info!(object = %id, by = self.caller().map(Caller::name), "deleted a retained object");
        }
        for record in &records {
            record.delete(&self.hub, &self.namespace).await?;
        }
        Ok(shown)
    }

    async fn chosen(&self, names: &[String]) -> Result<Vec<Record>> {
        let listed = self.retained().await?;
        let mut records = Vec::<Record>::new();
        for name in std::collections::BTreeSet::from_iter(names) {
            let found = listed
                .iter()
                .find(|it| it.record == *name)
                .map(|it| it.content.clone());
            let record =
                found.ok_or_else(|| Error::absent(format_args!("retained object {name:?}")))?;
            if !self.may_delete_retained(&record) {
                let app = record.app();
                let action = Action::DeleteObject(&record.id);
                return Err(Error::denied(format!(
                    "applications, {action}, {app}; ask the platform team for that right"
                )));
            }
            if records
                .first()
                .is_some_and(|first| (first.app(), &first.origin) != (record.app(), &record.origin))
            {
                return Err(Error::bad(
                    "the objects are of several applications or clusters; delete them in turn",
                ));
            }
            records.push(record);
        }
        Ok(records)
    }

    /// The engine deletes as the project's account, and a command as its user.
    async fn cluster_of(&self, records: &[Record]) -> Result<Cluster> {
        let first = records
            .first()
            .ok_or_else(|| Error::bad("records must name at least one retained object"))?;
        if self.principal().is_none() {
            let message = "it is on another cluster, which only the engine reaches; pass --server and \
             --auth-token";
            return (first.origin.server == LOCAL_SERVER)
                .then(|| self.hub.clone())
                .ok_or_else(|| Error::bad(message));
        }
        let workshop = self.workshop().await?;
        let ids = records.iter().map(|record| &record.id);
        Ok(first.origin.connect(
            &first.app(),
            ids,
            (&workshop.store, &workshop.clusters),
            &self.namespace,
        )?)
    }

    /// The live objects, and the records of those that are gone. It fails if one is in use again,
    /// which its record may not show yet.
    async fn read_retained<'a>(
        &self,
        cluster: &Cluster,
        records: &'a [Record],
    ) -> Result<(Vec<Node>, Vec<&'a Record>)> {
        let read = async |api_version: &str, id: &ObjectId| match cluster
            .kind_in_any_version(api_version, &id.kind)
            .await
        {
            Err(tandem_sync::Error::UnknownKind { .. }) => Ok(None),
            kind => cluster.get(&*kind?, &id.namespace, &id.name).await,
        };
        let owner = records[0].app().owner(&self.namespace);
        let server = &records[0].origin.server;
        let applied = generated::last_applied(&self.hub, &self.namespace, &owner, server).await?;
        let mut nodes = Vec::new();
        let mut outdated = Vec::new();
        for record @ Record { id, .. } in records {
            let Some(live) = read(&record.api_version, id)
                .await?
                .filter(|live| !live.is_terminating())
            else {
                outdated.push(record);
                continue;
            };
            let node = Node::of(&live);
            if node.marked_owner != record.marks(&self.namespace)
                || applied.iter().any(|target| target.id == *id)
            {
                return Err(Error::untimely(format!(
                    "{id} is managed again, and so is not deleted"
                )));
            }
            if let Some(set) = &record.made_by
                && read("apps/v1", set).await?.is_some()
            {
                return Err(Error::untimely(format!(
                    "{id} is in use by {set}, and so is not deleted"
                )));
            }
            nodes.push(node);
        }
        Ok((nodes, outdated))
    }
}
