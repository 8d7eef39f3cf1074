//! Lists an Application's data and the retained data of deleted Applications, and deletes the
//! latter.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tandem_audit::{Attribution, NewRecord, Resource};
use tandem_manifest::{Object, ObjectId, ownership::Engine};
use tandem_prune::{Batch, Entry, Node, Policy, Request, Verdict, plan};
use tandem_sync::{
    Cluster, Propagation, generated,
    prune::{self, Access, CascadeView},
};
use tenant_model::{
    application::{AppKey, status::HeldDeletions},
    rbac::{Permission, RbacAction, RbacResource},
    schema::application_kind,
};
use tenant_state::retained::{self, RetainedRecord};
use tracing::info;

use super::{Error, Result, Session, apps::App, compare::LOCAL_SERVER};
use crate::auth::Caller;

/// The body of a request to delete retained objects.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DeleteRetainedBody {
    /// The `record` of each, as the list gives it. All must be of one Application.
    pub records: Vec<String>,
    /// The `approval` that the same request gave without one. With none, nothing is deleted.
    pub approval: String,
}

/// A record as the API shows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListedRecord {
    /// Names it in a [`DeleteRetainedBody`].
    pub record: String,
    /// The object, and the Application that left it.
    #[serde(flatten)]
    pub content: RetainedRecord,
}

impl From<RetainedRecord> for ListedRecord {
    fn from(content: RetainedRecord) -> Self {
        Self {
            record: content.name(),
            content,
        }
    }
}

/// Retained objects as they are now.
struct LiveState<'a> {
    /// Those that still exist.
    nodes: Vec<Node>,
    /// The records of those that do not.
    outdated: Vec<&'a RetainedRecord>,
}

/// The planner's entries for retained objects. Each needs an approval, for its record's reason.
fn entries_to_approve(records: &[RetainedRecord], nodes: &[Node]) -> Vec<Entry> {
    let reasons: BTreeMap<_, _> = records
        .iter()
        .map(|record| (&record.id, record.reason.as_str()))
        .collect();
    let entry = |node: &Node| Entry {
        confirm: reasons.get(&node.id).map(ToString::to_string),
        ..Entry::of(node)
    };
    nodes.iter().map(entry).collect()
}

/// Fails if the planner keeps an object whether or not its deletion is approved.
fn require_deletable(verdicts: &[(ObjectId, Verdict)]) -> Result<()> {
    for (id, verdict) in verdicts {
        if let Verdict::Retain(why) | Verdict::Wait(why) = verdict {
            return Err(Error::conflict(format!("{id} cannot be deleted: {why}")));
        }
    }
    Ok(())
}

/// `None` if the object does not exist, or its kind no longer does.
async fn read_object(
    cluster: &Cluster,
    api_version: &str,
    id: &ObjectId,
) -> Result<Option<Object>> {
    let kind = match cluster.kind_in_any_version(api_version, &id.kind).await {
        Ok(kind) => kind,
        Err(tandem_sync::Error::UnknownKind { .. }) => return Ok(None),
        Err(error) => return Err(error.into()),
    };
    Ok(cluster.get(&kind, &id.namespace, &id.name).await?)
}

impl Session {
    /// The objects of an Application that hold data, and so would outlive it unless they allow
    /// their deletion.
    pub async fn data(&self, app: &App) -> Result<Vec<ListedRecord>> {
        let scope = self.scope(app).await?;
        let applier = self.read_only_applier(app, &scope).await?;
        let key = AppKey::of(app);
        let origin = scope.origin();
        let mut records = retained::data_of(&applier, true, &key, &origin).await;
        records.extend(retained::claims_of_stateful_sets(&applier, &key, &origin).await?);
        Ok(records.into_iter().map(ListedRecord::from).collect())
    }

    fn may_see_retained(&self, record: &RetainedRecord) -> bool {
        let project = &record.origin.project;
        let permission = Permission {
            resource: RbacResource::Applications,
            action: RbacAction::Get,
            object: &self.policy_name_of(project, &record.app_namespace, &record.application),
        };
        self.may(project, permission)
    }

    /// Whether the caller may delete a retained object.
    pub fn may_delete_retained(&self, record: &RetainedRecord) -> bool {
        let project = &record.origin.project;
        let permission = Permission {
            resource: RbacResource::Applications,
            action: RbacAction::DeleteObject(&record.id),
            object: &self.policy_name_of(project, &record.app_namespace, &record.application),
        };
        self.may_delete_object(project, permission)
    }

    /// What has outlived the Applications that the caller could see.
    pub async fn retained(&self) -> Result<Vec<ListedRecord>> {
        let records = RetainedRecord::list(&self.hub, &self.namespace).await?;
        Ok(records
            .into_iter()
            .filter(|record| self.may_see_retained(record))
            .map(ListedRecord::from)
            .collect())
    }

    /// Returns everything that deleting the objects would delete. It deletes them only if the
    /// request has the approval for exactly that.
    pub async fn delete_retained(&self, body: &DeleteRetainedBody) -> Result<HeldDeletions> {
        let records = self.records_to_delete(&body.records).await?;
        let cluster = self.cluster_of(&records).await?;
        let LiveState { nodes, outdated } = self.read_retained(&cluster, &records).await?;
        let access = Access {
            engine: Engine::Tenant,
            cluster: &cluster,
            inventory_cluster: &self.hub,
            namespace: &self.namespace,
        };
        let world = CascadeView::read(access, &nodes).await.world;
        let mut entries = entries_to_approve(&records, &nodes);
        let policy = Policy::Prune(Batch::Unlimited);
        let verdicts = plan(&entries, &world, &policy);
        require_deletable(&verdicts)?;
        let request = Request::of(&verdicts, &world);
        let shown = request.clone().map(HeldDeletions::from).unwrap_or_default();
        if !body.approval.is_empty() && body.approval != shown.approval {
            return Err(Error::conflict(
                "what would be deleted has changed since it was shown; look at it again",
            ));
        }
        for record in outdated {
            record.delete(&self.hub, &self.namespace).await?;
        }
        if body.approval.is_empty() {
            return Ok(shown);
        }
        let Some(mut request) = request else {
            return Ok(shown);
        };
        if let Some(first) = records.first() {
            self.record_retained_deletion(first, &shown).await;
        }
        for entry in &mut entries {
            entry.approved = request.grants.remove(&entry.id).unwrap_or_default();
        }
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

    /// Adds the approval to the history of the Application that has left the objects.
    async fn record_retained_deletion(&self, retained: &RetainedRecord, shown: &HeldDeletions) {
        let kind = application_kind();
        let app = Resource {
            api_version: kind.api_version,
            kind: kind.kind,
            namespace: retained.app_namespace.clone(),
            name: retained.application.clone(),
            uid: String::new(),
            project: retained.origin.project.clone(),
        };
        let mut record =
            NewRecord::deletion_approved(&shown.approval, Attribution::default(), None)
                .with_objects(shown.total, shown.objects.iter().map(|object| &object.id));
        record.details.message = format!(
            "approved the deletion of {} retained object(s)",
            shown.total
        );
        self.record(app, record).await;
    }

    /// The records with these names. Fails unless the caller may delete each, and all are of one
    /// Application and cluster.
    async fn records_to_delete(&self, names: &[String]) -> Result<Vec<RetainedRecord>> {
        let visible = self.retained().await?;
        let mut records: Vec<RetainedRecord> = Vec::new();
        for name in BTreeSet::from_iter(names) {
            let Some(listed) = visible.iter().find(|listed| listed.record == *name) else {
                return Err(Error::no_such(format_args!("retained object {name:?}")));
            };
            let record = &listed.content;
            if !self.may_delete_retained(record) {
                let app = record.app();
                let action = RbacAction::DeleteObject(&record.id);
                return Err(Error::denied(format!(
                    "applications, {action}, {app}; ask the platform team for that permission"
                )));
            }
            if let Some(first) = records.first()
                && (first.app() != record.app() || first.origin != record.origin)
            {
                return Err(Error::bad_request(
                    "the objects are of several applications or clusters; delete them in turn",
                ));
            }
            records.push(record.clone());
        }
        Ok(records)
    }

    /// The engine deletes as the project's account, and a command as its user.
    async fn cluster_of(&self, records: &[RetainedRecord]) -> Result<Cluster> {
        let first = records
            .first()
            .ok_or_else(|| Error::bad_request("records must name at least one retained object"))?;
        if self.principal().is_none() {
            if first.origin.server != LOCAL_SERVER {
                return Err(Error::bad_request(
                    "it is on another cluster, which only the engine reaches; pass --server and \
                     --auth-token",
                ));
            }
            return Ok(self.hub.clone());
        }
        let render_context = self.render_context().await?;
        let ids = records.iter().map(|record| &record.id);
        Ok(first.origin.connect(
            &first.app(),
            ids,
            (&render_context.store, &render_context.clusters),
            &self.namespace,
        )?)
    }

    /// Reads the objects of some records. It fails if one is in use again,
    /// which its record may not show yet.
    async fn read_retained<'a>(
        &self,
        cluster: &Cluster,
        records: &'a [RetainedRecord],
    ) -> Result<LiveState<'a>> {
        let owner = records[0].app().owner(&self.namespace);
        let server = &records[0].origin.server;
        let applied = generated::last_applied(&self.hub, &self.namespace, &owner, server).await?;
        let mut nodes = Vec::new();
        let mut outdated = Vec::new();
        for record in records {
            let id = &record.id;
            let live = read_object(cluster, &record.api_version, id).await?;
            let Some(live) = live.filter(|live| !live.is_terminating()) else {
                outdated.push(record);
                continue;
            };
            let node = Node::of(&live);
            if node.marked_owner != record.marked_owner(&self.namespace)
                || applied.iter().any(|target| target.id == *id)
            {
                return Err(Error::conflict(format!(
                    "{id} is managed again, and so is not deleted"
                )));
            }
            if let Some(set) = &record.made_by
                && read_object(cluster, "apps/v1", set).await?.is_some()
            {
                return Err(Error::conflict(format!(
                    "{id} is in use by {set}, and so is not deleted"
                )));
            }
            nodes.push(node);
        }
        Ok(LiveState { nodes, outdated })
    }
}
