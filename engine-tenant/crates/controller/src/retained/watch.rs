//! Watches each retained object, deletes its record when it is gone or has another owner, and
//! counts the records.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use tandem_manifest::{Object, Owner};
use tandem_sync::{
    Cluster, Error,
    watch::{WatchEvent, WatchQuery, follow},
};
use tenant_state::retained::RetainedRecord;
use tokio::{sync::mpsc, time::sleep};
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use crate::context::Context;

const RETRY: Duration = Duration::from_secs(5);
/// How long to wait before trying again with an object that the account may not watch, or whose
/// kind is not served.
const REFUSED_RETRY: Duration = Duration::from_secs(600);

/// Runs until dropped.
pub async fn drop_outdated_records(context: &Context) -> Infallible {
    let mut retained = context.retained.clone();
    let mut watches = HashMap::<_, RecordWatch>::new();
    let gauge = context.metrics.retained();
    loop {
        let records = retained.all();
        watches.retain(|name, watch| {
            let current = records.get(name);
            current.is_some_and(|current| Arc::ptr_eq(current, &watch.record))
        });
        let mut counts = BTreeMap::<_, i64>::new();
        for (name, record) in records {
            *counts.entry(record.origin.project.clone()).or_default() += 1;
            watches
                .entry(name)
                .or_insert_with(|| RecordWatch::start(context, record));
        }
        gauge.show(counts);
        retained.changed().await;
    }
}

/// It ends when it is dropped.
struct RecordWatch {
    record: Arc<RetainedRecord>,
    _task: AbortOnDropHandle<()>,
}

impl RecordWatch {
    fn start(context: &Context, record: Arc<RetainedRecord>) -> Self {
        let task = tokio::spawn(drop_when_outdated(context.clone(), record.clone()));
        Self {
            record,
            _task: AbortOnDropHandle::new(task),
        }
    }
}

/// While the project or the cluster is missing, the record stays, since the object may well do so.
async fn drop_when_outdated(context: Context, record: Arc<RetainedRecord>) {
    let app = record.app();
    let marked_owner = record.marked_owner(&context.namespace);
    loop {
        let connected = record.origin.connect(
            &app,
            [&record.id],
            (&context.store, &context.clusters),
            &context.namespace,
        );
        let Ok(cluster) = connected else {
            sleep(RETRY).await;
            continue;
        };
        match wait_until_outdated(&cluster, &record, marked_owner.as_ref()).await {
            Ok(()) => break,
            Err(_) => sleep(REFUSED_RETRY).await,
        }
    }
    while let Err(error) = record.delete(&context.hub, &context.namespace).await {
        warn!(object = %record.id, %error, "cannot delete the record of a retained object");
        sleep(RETRY).await;
    }
}

async fn wait_until_outdated(
    cluster: &Cluster,
    record: &RetainedRecord,
    marked_owner: Option<&Owner>,
) -> Result<(), Error> {
    let query = WatchQuery::new(&record.api_version, &record.id.kind, &record.id.namespace)
        .named(&record.id.name);
    let query = WatchQuery {
        is_metadata_only: true,
        ..query
    };
    let (end, mut ends) = mpsc::unbounded_channel();
    let mut is_listed = false;
    let is_unchanged = |object: &Object| Owner::of(object).as_ref() == marked_owner;
    let report = |event| match event {
        WatchEvent::Listing => is_listed = false,
        WatchEvent::Listed(object) => is_listed = is_unchanged(&object),
        WatchEvent::Ready(_) if is_listed => {}
        WatchEvent::Changed(object) if is_unchanged(&object) => {}
        WatchEvent::Ready(_) | WatchEvent::Changed(_) | WatchEvent::Deleted(_) => {
            end.send(Ok(())).ok();
        }
        WatchEvent::Failed(error)
            if error.status() == Some(403) || matches!(error, Error::UnknownKind { .. }) =>
        {
            end.send(Err(error)).ok();
        }
        WatchEvent::Failed(_) => {}
    };
    tokio::select! {
        never = follow(cluster, &query, report) => match never {},
        Some(outcome) = ends.recv() => outcome,
    }
}
