//! Posts the stored records to the sink, and notes in each history how far it has come. So records
//! wait in the cluster while the sink is down, and any later leader carries on.

use std::{collections::HashMap, convert::Infallible, future::pending, time::Duration};

use futures::{StreamExt, stream};
use serde_json::json;
use tandem_manifest::Digest;
use tandem_service::notify::{Failure, Notifier, Webhook};
use tandem_sync::{
    backoff,
    watch::{Reflector, WatchQuery},
};
use tokio::time::{Instant, sleep_until};
use tracing::{error, warn};

use crate::{
    entry::NewRecord,
    history::History,
    record::{Action, Actor, Record, VERSION},
    sink::SECRET,
    storage::{self, LABEL, Stored, UNDELIVERED},
    writer::Writer,
};

const RECORDS_IN_A_POST: usize = 100;
const CONCURRENCY: usize = 4;
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// How often progress is noted again after a conflict, before the records are posted again.
const ATTEMPTS: usize = 5;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    History(#[from] storage::Error),
    #[error(transparent)]
    Sink(#[from] Failure),
}

/// Runs until dropped. While there is no sink it makes no request.
pub async fn run(writer: &Writer) -> Infallible {
    let mut sink = writer.sink.clone();
    loop {
        let webhook = sink.webhook();
        let deliver = async {
            match &webhook {
                Some(Ok(webhook)) => deliver_all(writer, webhook).await,
                Some(Err(error)) => {
                    writer.metrics.sink_failures.inc();
                    error!(%error, "cannot deliver audit records; correct the Secret {SECRET}");
                    pending().await
                }
                None => pending().await,
            }
        };
        let reconfigured = async {
            while sink.webhook() == webhook {
                sink.changed().await;
            }
        };
        tokio::select! {
            never = deliver => match never {},
            () = reconfigured => writer.metrics.undelivered_histories.set(0),
        };
    }
}

/// When a history whose delivery has failed is tried again.
struct Retry {
    failures: u32,
    at: Instant,
}

/// Each history has its own backoff, so a record that the sink refuses holds up no other resource.
async fn deliver_all(writer: &Writer, webhook: &Webhook) -> Infallible {
    let query = WatchQuery {
        is_metadata_only: true,
        ..WatchQuery::new("v1", "ConfigMap", &writer.namespace)
    };
    let query = query.labelled(&format!("{LABEL}={UNDELIVERED}"));
    let mut undelivered = Reflector::start(&writer.cluster, query, |_, _| {});
    let notifier = &Notifier::default();
    let mut retries = HashMap::<String, Retry>::new();
    loop {
        let histories = undelivered.all();
        let mut names = Vec::from_iter(histories.iter().map(|it| it.name().to_owned()));
        let count = names.len().try_into().unwrap_or(i64::MAX);
        writer.metrics.undelivered_histories.set(count);
        retries.retain(|name, _| names.contains(name));
        let now = Instant::now();
        names.retain(|name| retries.get(name).is_none_or(|retry| retry.at <= now));

        let attempt = |name: String| async move {
            let result = deliver(writer, notifier, webhook, &name).await;
            (name, result)
        };
        let mut results = stream::iter(names)
            .map(attempt)
            .buffer_unordered(CONCURRENCY);
        while let Some((name, result)) = results.next().await {
            let earlier = retries.remove(&name);
            let Err(error) = result else { continue };
            writer.metrics.sink_failures.inc();
            let failures = earlier.map_or(0, |retry| retry.failures + 1);
            if failures == 0 {
                warn!(%error, history = name, "cannot deliver audit records; will try again");
            }
            let at = Instant::now() + backoff(failures, FIRST_RETRY, LONGEST_RETRY);
            retries.insert(name, Retry { failures, at });
        }

        let next_retry = retries.values().map(|retry| retry.at).min();
        tokio::select! {
            () = undelivered.changed() => {}
            () = sleep_until(next_retry.unwrap_or(now)), if next_retry.is_some() => {}
        }
    }
}

/// Posts the oldest of a history's undelivered records. Noting that changes the history, which
/// brings the next call.
async fn deliver(
    writer: &Writer,
    notifier: &Notifier,
    webhook: &Webhook,
    name: &str,
) -> Result<(), Error> {
    let load = || Stored::load(&writer.cluster, &writer.namespace, name);
    let mut stored = load().await?;
    let history = &stored.history;
    let lost = history.state.lost;
    let mut records = Vec::from_iter(loss_record(writer, history).map(|record| json!(record)));
    let waiting = history.undelivered().iter();
    records.extend(waiting.take(RECORDS_IN_A_POST).cloned());
    if records.is_empty() {
        return Ok(());
    }
    let body = json!({"version": VERSION, "records": records});
    notifier.post_once(webhook, &body).await?;

    let mut attempts = 1;
    while stored.exists() {
        stored.history.mark_delivered(&records, lost);
        stored.history.trim(true);
        match stored.save(&writer.cluster).await {
            Err(error) if error.is_conflict() && attempts < ATTEMPTS => stored = load().await?,
            result => return Ok(result?),
        }
        attempts += 1;
    }
    Ok(())
}

/// Tells the sink that it will never get some of a resource's records.
fn loss_record(writer: &Writer, history: &History) -> Option<Record> {
    let lost = history.state.lost;
    if lost == 0 {
        return None;
    }
    let id = Digest::of(&(lost, history.undelivered().first())).to_string();
    let message =
        format!("{lost} record(s) were dropped before the sink had them; the log has them");
    let new = NewRecord::new(Action::RecordsLost, Actor::engine(), message);
    Some(writer.record(id, &history.state.resource, new))
}
