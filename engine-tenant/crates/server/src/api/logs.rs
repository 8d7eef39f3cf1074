//! The logs of an Application's Pods, merged into one stream.

use std::cmp::Reverse;

use futures::{
    AsyncBufRead, AsyncBufReadExt, AsyncReadExt, StreamExt, future::join_all, stream,
    stream::BoxStream,
};
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_sync::{Cluster, Kind};
use tenant_model::{
    application::AppKey,
    metadata::Metadata,
    rbac::{RbacAction, RbacResource},
};
use url::form_urlencoded;

use super::{Error, Result, Session, apps::App, filter::ObjectFilter};

/// The most Pods whose logs one request reads.
const MAX_PODS: usize = 20;
/// A longer line arrives in pieces.
const MAX_LINE_BYTES: u64 = 64 << 10;

/// Which lines of the logs to return.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LogOptions {
    /// Only this Pod's.
    pub pod_name: String,
    /// This container's, in place of each Pod's default one.
    pub container: String,
    /// Only the last so many of each Pod; 0 for all.
    pub tail_lines: u64,
    /// Only those of the last so many seconds; 0 for all.
    pub since_seconds: u64,
    /// Keep the stream open.
    pub follow: bool,
    /// Those of the container's previous run.
    pub previous: bool,
    /// Only those that contain this text.
    pub filter: String,
}

/// A Pod's containers, its default one first.
fn containers(pod: &Object) -> impl Iterator<Item = &str> {
    let declared = pod
        .list("/spec/containers")
        .iter()
        .chain(pod.list("/spec/initContainers"));
    let default = pod.annotation("kubectl.kubernetes.io/default-container");
    default
        .into_iter()
        .chain(declared.filter_map(|container| container["name"].as_str()))
}

/// What to tell a reader who has selected `total` Pods, if that is more than one request reads.
pub fn pod_limit_notice(total: usize) -> Option<String> {
    if total <= MAX_PODS {
        return None;
    }
    Some(format!(
        "Showing {MAX_PODS} of {total} Pods: those that are not ready, then the newest. Pick a \
         Pod to see another."
    ))
}

/// Keeps as many Pods as one request reads: those that are not ready first, then the newest.
fn limit_pods(pods: &mut Vec<&Object>) {
    if pods.len() <= MAX_PODS {
        return;
    }
    let is_ready = |pod: &Object| {
        let statuses = pod.list("/status/containerStatuses");
        statuses.iter().all(|status| status["ready"] == true)
    };
    pods.sort_by_key(|pod| (is_ready(pod), Reverse(pod.created_at())));
    pods.truncate(MAX_PODS);
}

/// The query of the request for a Pod's log.
fn log_query(pod: &Object, options: &LogOptions) -> String {
    let container = match options.container.as_str() {
        "" => containers(pod).next(),
        name => Some(name),
    };
    let mut query = form_urlencoded::Serializer::new(String::new());
    if let Some(container) = container {
        query.append_pair("container", container);
    }
    if options.tail_lines > 0 {
        query.append_pair("tailLines", &options.tail_lines.to_string());
    }
    if options.since_seconds > 0 {
        query.append_pair("sinceSeconds", &options.since_seconds.to_string());
    }
    query.append_pair("timestamps", "true");
    query.append_pair("follow", &options.follow.to_string());
    query.append_pair("previous", &options.previous.to_string());
    query.finish()
}

/// Argo CD's entry for a line of a Pod's log, if the line contains `wanted`.
fn line_entry(pod_name: &str, line: &str, wanted: &str) -> Option<Value> {
    let (time, content) = match line.split_once(' ') {
        Some((time, content)) if time.parse::<Timestamp>().is_ok() => (Some(time), content),
        _ => (None, line),
    };
    if !content.contains(wanted) {
        return None;
    }
    Some(json!({"result": {
        "content": content,
        "timeStamp": time,
        "timeStampStr": time,
        "podName": pod_name,
        "last": false,
    }}))
}

fn error_entry(error: &Error) -> Value {
    json!({"error": error.body()})
}

async fn open_log(
    cluster: &Cluster,
    pod: &Object,
    options: &LogOptions,
) -> Result<BoxStream<'static, Value>> {
    let path = Kind::namespaced("v1", "Pod", "pods").object_path(pod.namespace(), pod.name())?;
    let query = log_query(pod, options);
    let reader = cluster.stream(format!("{path}/log?{query}")).await?;
    let name = pod.name().to_owned();
    let wanted = options.filter.clone();
    let entries = split_lines(reader).filter_map(move |line| {
        let entry = match line {
            Ok(line) => line_entry(&name, &line, &wanted),
            Err(error) => {
                let message = format!("the log of {name} was interrupted: {error}");
                Some(error_entry(&Error::unavailable(message)))
            }
        };
        std::future::ready(entry)
    });
    Ok(entries.boxed())
}

fn split_lines(
    reader: impl AsyncBufRead + Send,
) -> impl futures::Stream<Item = std::io::Result<String>> + Send {
    stream::try_unfold(Box::pin(reader), async |mut reader| {
        let mut bytes = Vec::new();
        let length = (&mut reader)
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut bytes)
            .await?;
        if length == 0 {
            return Ok(None);
        }
        let line = String::from_utf8_lossy(&bytes)
            .trim_end_matches(['\r', '\n'])
            .to_owned();
        Ok(Some((line, reader)))
    })
}

impl Session {
    /// Argo CD's log entries, each under `result`, and an `error` for each Pod that cannot be read.
    /// The stream ends when the caller loses the permission to read it.
    pub async fn logs(
        &self,
        app: &App,
        filter: &ObjectFilter,
        options: &LogOptions,
    ) -> Result<BoxStream<'static, Value>> {
        self.check(app, RbacResource::Logs, RbacAction::Get)?;
        let tree = self.tree(app).await?;
        let mut pods = tree.pods(filter);
        if !options.pod_name.is_empty() {
            pods.retain(|pod| pod.name() == options.pod_name);
        }
        if !options.container.is_empty() {
            pods.retain(|pod| containers(pod).any(|name| name == options.container));
        }
        if pods.is_empty() {
            return Err(match tree.warnings.first() {
                Some(warning) => Error::unavailable(warning),
                None => Error::not_found("the application has no such Pod or container"),
            });
        }
        let notice = pod_limit_notice(pods.len()).map(|text| json!({"error": {"message": text}}));
        limit_pods(&mut pods);
        let key = AppKey::of(app);
        let revoked = self.reserve_stream(move |session| {
            session.still_may(&key, RbacResource::Logs, RbacAction::Get)
        })?;
        let opened = join_all(pods.iter().map(|pod| open_log(&tree.cluster, pod, options))).await;
        if let [Err(error), ..] = &opened[..]
            && opened.iter().all(Result::is_err)
        {
            return Err(error.clone());
        }
        let streams: Vec<_> = opened
            .into_iter()
            .map(|log| log.unwrap_or_else(|error| stream::iter([error_entry(&error)]).boxed()))
            .collect();
        let merged = if options.follow {
            stream::select_all(streams).boxed()
        } else {
            stream::iter(streams).flatten().boxed()
        };
        let end = json!({"result": {"content": "", "podName": "", "last": true}});
        Ok(stream::iter(notice)
            .chain(merged)
            .chain(stream::iter([end]))
            .take_until(revoked)
            .boxed())
    }
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;

    use super::*;

    #[tokio::test]
    async fn an_endless_line_arrives_in_pieces_and_bytes_become_text() {
        let log = [
            b"a\r\n\xff\n".as_slice(),
            &[b'x'; MAX_LINE_BYTES as usize + 1],
        ]
        .concat();
        let lines: Vec<_> = split_lines(log.as_slice()).try_collect().await.unwrap();
        assert_eq!(
            lines,
            ["a", "\u{fffd}", &"x".repeat(MAX_LINE_BYTES as usize), "x"]
        );
    }
}
