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
    rbac::{Action, Resource},
};
use url::form_urlencoded;

use super::{Error, Result, Session, apps::App, tree::Pick};

/// Pods whose logs one request reads.
const PODS: usize = 20;
/// A longer line arrives in pieces.
const LINE: u64 = 64 << 10;

/// Which lines.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Lines {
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
    /// Only those that hold this text.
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

/// Keeps as many Pods as one request reads: those that are not ready first, then the newest. Says
/// so if it drops any.
pub fn limit_pods(pods: &mut Vec<&Object>) -> Option<String> {
    let total = pods.len();
    if total <= PODS {
        return None;
    }
    let is_ready = |pod: &Object| {
        pod.list("/status/containerStatuses")
            .iter()
            .all(|state| state["ready"] == true)
    };
    pods.sort_by_key(|pod| (is_ready(pod), Reverse(pod.created_at())));
    pods.truncate(PODS);
    Some(format!(
        "Showing {PODS} of {total} Pods: those that are not ready, then the newest. Pick a Pod to \
         see another."
    ))
}

async fn open(cluster: &Cluster, pod: &Object, lines: &Lines) -> Result<BoxStream<'static, Value>> {
    let container = Some(&*lines.container)
        .filter(|name| !name.is_empty())
        .or(containers(pod).next());
    let numbers = [
        ("tailLines", lines.tail_lines),
        ("sinceSeconds", lines.since_seconds),
    ];
    let switches = [
        ("timestamps", true),
        ("follow", lines.follow),
        ("previous", lines.previous),
    ];
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(container.map(|name| ("container", name)))
        .extend_pairs(
            numbers
                .iter()
                .filter(|(_, number)| *number > 0)
                .map(|(key, number)| (key, number.to_string())),
        )
        .extend_pairs(switches.map(|(key, is_on)| (key, is_on.to_string())))
        .finish();
    let path = Kind::namespaced("v1", "Pod", "pods").object_path(pod.namespace(), pod.name())?;
    let name = pod.name().to_owned();
    let filter = lines.filter.clone();
    let entries = split(cluster.stream(format!("{path}/log?{query}")).await?).filter_map(move |line| {
        std::future::ready(match line {
            Err(error) => Some(json!({"error": Error::unavailable(format!("the log of {name} broke off: {error}")).body()})),
            Ok(line) => {
                let stamped = line.split_once(' ').filter(|(time, _)| time.parse::<Timestamp>().is_ok());
                let (time, content) = stamped.map_or((None, &*line), |(time, content)| (Some(time), content));
                let entry = json!({"content": content, "timeStamp": time, "timeStampStr": time, "podName": name, "last": false});
                content.contains(&filter).then(|| json!({"result": entry}))
            }
        })
    });
    Ok(entries.boxed())
}

fn split(
    reader: impl AsyncBufRead + Send,
) -> impl futures::Stream<Item = std::io::Result<String>> + Send {
    stream::try_unfold(Box::pin(reader), async |mut reader| {
        let mut line = Vec::new();
        let length = (&mut reader)
            .take(LINE)
            .read_until(b'\n', &mut line)
            .await?;
        Ok((length > 0).then(|| {
            (
                String::from_utf8_lossy(&line)
                    .trim_end_matches(['\r', '\n'])
                    .to_owned(),
                reader,
            )
        }))
    })
}

impl Session {
    /// Argo CD's log entries, each under `result`, and an `error` for each Pod that cannot be read.
    /// The stream ends when the caller's right to it does.
    pub async fn logs(
        &self,
        app: &App,
        pick: &Pick,
        lines: &Lines,
    ) -> Result<BoxStream<'static, Value>> {
        self.check(app, Resource::Logs, Action::Get)?;
        let tree = self.tree(app).await?;
        let mut pods = tree.pods(pick);
        pods.retain(|pod| lines.pod_name.is_empty() || pod.name() == lines.pod_name);
        pods.retain(|pod| {
            lines.container.is_empty() || containers(pod).any(|name| name == lines.container)
        });
        if pods.is_empty() {
            return Err(tree.faults.first().map_or_else(
                || Error::missing("the application has no such Pod or container"),
                Error::unavailable,
            ));
        }
        let omission = limit_pods(&mut pods).map(|message| json!({"error": {"message": message}}));
        let key = AppKey::of(app);
        let lease =
            self.lease(move |session| session.still_may(&key, Resource::Logs, Action::Get))?;
        let opened = join_all(pods.iter().map(|pod| open(&tree.cluster, pod, lines))).await;
        if let [Err(error), ..] = &opened[..]
            && opened.iter().all(Result::is_err)
        {
            return Err(error.clone());
        }
        let refusal = |error: Error| stream::iter([json!({"error": error.body()})]).boxed();
        let streams: Vec<_> = opened
            .into_iter()
            .map(|stream| stream.unwrap_or_else(refusal))
            .collect();
        let merged = if lines.follow {
            stream::select_all(streams).boxed()
        } else {
            stream::iter(streams).flatten().boxed()
        };
        let end = json!({"result": {"content": "", "podName": "", "last": true}});
        Ok(stream::iter(omission)
            .chain(merged)
            .chain(stream::iter([end]))
            .take_until(lease)
            .boxed())
    }
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;

    use super::*;

    #[tokio::test]
    async fn an_endless_line_arrives_in_pieces_and_bytes_become_text() {
        let log = [b"a\r\n\xff\n".as_slice(), &[b'x'; LINE as usize + 1]].concat();
        let lines: Vec<_> = split(log.as_slice()).try_collect().await.unwrap();
        assert_eq!(lines, ["a", "\u{fffd}", &"x".repeat(LINE as usize), "x"]);
    }
}
