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
use tenant_state::retained::Record;
use tokio::{sync::mpsc, time::sleep};
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use crate::context::Context;

const RETRY: Duration = Duration::from_secs(5);
/// How long an object that the account may not watch, or whose kind is not served, is left alone.
const REFUSED_PAUSE: Duration = Duration::from_secs(600);

/// Runs until dropped.
pub async fn drop_outdated_records(context: &Context) -> Infallible {
    let mut retained = context.retained.clone();
    let mut watches = HashMap::new();
    let gauge = context.metrics.retained();
    loop {
        let records = retained.all();
        watches.retain(|name, (record, _)| {
            records
                .get(name)
                .is_some_and(|now| Arc::ptr_eq(now, record))
        });
        let mut counts = BTreeMap::<_, i64>::new();
        for (name, record) in records {
            *counts.entry(record.origin.project.clone()).or_default() += 1;
            watches.entry(name).or_insert_with(|| {
                (
                    record.clone(),
                    AbortOnDropHandle::new(tokio::spawn(drop_when_outdated(
                        context.clone(),
                        record,
                    ))),
                )
            });
        }
        gauge.show(counts);
        retained.changed().await;
    }
}

/// While the project or the cluster is missing, the record stays, since the object may well do so.
async fn drop_when_outdated(context: Context, record: Arc<Record>) {
    let app = record.app();
    let marks = record.marks(&context.namespace);
    loop {
        let connected = record.origin.connect(
            &app,
            [&record.id],
            (&context.store, &context.clusters),
            &context.namespace,
        );
        match connected {
            Err(_) => sleep(RETRY).await,
            Ok(cluster)
                if wait_until_outdated(&cluster, &record, marks.as_ref())
                    .await
                    .is_ok() =>
            {
                break;
            }
            Ok(_) => sleep(REFUSED_PAUSE).await,
        }
    }
    while let Err(error) = record.delete(&context.hub, &context.namespace).await {
        warn!(object = %record.id, %error, "cannot delete the record of a retained object");
        sleep(RETRY).await;
    }
}

async fn wait_until_outdated(
    cluster: &Cluster,
    record: &Record,
    marks: Option<&Owner>,
) -> Result<(), Error> {
    let query = WatchQuery::new(&record.api_version, &record.id.kind, &record.id.namespace)
        .named(&record.id.name);
    let query = WatchQuery {
        is_metadata_only: true,
        ..query
    };
    let (end, mut ends) = mpsc::unbounded_channel();
    let mut is_listed = false;
    let is_unchanged = |object: &Object| Owner::of(object).as_ref() == marks;
    let report = |event| match event {
        WatchEvent::Listing => is_listed = false,
        WatchEvent::Listed(object) => is_listed = is_unchanged(&object),
        WatchEvent::Ready(_) if is_listed => {}
        WatchEvent::Changed(object) if is_unchanged(&object) => {}
        WatchEvent::Ready(_) | WatchEvent::Changed(_) | WatchEvent::Deleted(_) => {
            drop(end.send(Ok(())))
        }
        WatchEvent::Failed(error)
            if error.status() == Some(403) || matches!(error, Error::UnknownKind { .. }) =>
        {
            drop(end.send(Err(error)));
        }
        WatchEvent::Failed(_) => {}
    };
    tokio::select! {
        never = follow(cluster, &query, report) => match never {},
        Some(outcome) = ends.recv() => outcome,
    }
}
