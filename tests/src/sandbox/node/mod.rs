//! The simulated node. It runs no container: it binds every Pod to itself, writes the status that a
//! kubelet would, finishes deletions and serves made-up logs. The real controllers do the rest.

mod status;

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use anyhow::Result;
use axum::{
    Router,
    body::Body,
    extract::{Path, Query},
    routing::get,
};
use futures::{StreamExt, stream};
use http::Method;
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::{
    Api,
    api::{ApiResource, DynamicObject},
    runtime::{WatchStreamExt, reflector, watcher},
};
use serde_json::json;
pub use status::Behaviour;
use tandem_manifest::Object;
use tokio::{sync::watch, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{Access, ApiError, Client, access::background_client, background};

const NAME: &str = "simulated-node";
const RETRY: Duration = Duration::from_millis(250);

struct BehaviourRule {
    namespace: String,
    prefix: String,
    behaviour: Behaviour,
}

pub(super) struct Node {
    rules: watch::Sender<Vec<BehaviourRule>>,
    _pods: AbortOnDropHandle<()>,
    _logs: AbortOnDropHandle<io::Result<()>>,
}

impl Node {
    pub(super) async fn start(access: &Access) -> Result<Self> {
        let listener = background::listen()?;
        let client = access.client().manager("kubelet");
        let node = json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {
                "name": NAME,
                "labels": {"kubernetes.io/hostname": NAME, "kubernetes.io/os": "linux"},
            },
            "status": {
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": listener.local_addr()?.port()}},
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        });
        client.create(&Object(node)).await?;
        let tls = access.files.tls().await?;
        let routes = Router::new().route("/containerLogs/{namespace}/{pod}/{container}", get(log));
        let logs = async move {
            axum_server::from_tcp_rustls(listener, tls)?
                .serve(routes.into_make_service())
                .await
        };
        let (rules, watched) = watch::channel(Vec::new());
        let pods = reconcile_pods(background_client(access.config()), client, watched);
        Ok(Self {
            rules,
            _pods: background::spawn(pods),
            _logs: background::spawn(logs),
        })
    }

    pub(super) fn set_behaviour(&self, namespace: &str, prefix: &str, behaviour: Behaviour) {
        let rule = BehaviourRule {
            namespace: namespace.into(),
            prefix: prefix.into(),
            behaviour,
        };
        self.rules.send_modify(|rules| rules.push(rule));
    }
}

/// One line with an old timestamp, and one more each second if the client follows the log.
async fn log(
    Path((namespace, pod, container)): Path<(String, String, String)>,
    Query(options): Query<HashMap<String, String>>,
) -> Body {
    let [is_stamped, is_followed] =
        ["timestamps", "follow"].map(|name| options.get(name).is_some_and(|it| it == "true"));
    let first = (
        Timestamp::UNIX_EPOCH,
        format!("simulated log of {namespace}/{pod}/{container}"),
    );
    let later = stream::repeat(())
        .take(if is_followed { usize::MAX } else { 0 })
        .then(async |()| {
            sleep(Duration::from_secs(1)).await;
            (Timestamp::now(), "still running".to_owned())
        });
    let line = move |(time, text)| {
        if is_stamped {
            format!("{time:.9} {text}\n")
        } else {
            format!("{text}\n")
        }
    };
    Body::from_stream(
        stream::iter([first])
            .chain(later)
            .map(line)
            .map(io::Result::Ok),
    )
}

async fn reconcile_pods(
    kube: kube::Client,
    client: Client,
    mut rules: watch::Receiver<Vec<BehaviourRule>>,
) {
    let kind = ApiResource::erase::<Pod>(&());
    let writer = reflector::store::Writer::new(kind.clone());
    let known = writer.as_reader();
    let events = watcher(
        Api::<DynamicObject>::all_with(kube, &kind),
        watcher::Config::default(),
    );
    let mut changes = events.reflect(writer).applied_objects().boxed();
    let mut has_failed = false;
    loop {
        let pods = tokio::select! {
            Some(change) = changes.next() => match change {
                Ok(pod) => vec![Arc::new(pod)],
                Err(_) => {
                    sleep(RETRY).await;
                    continue;
                }
            },
            Ok(()) = rules.changed() => known.state(),
            () = sleep(RETRY), if has_failed => {
                has_failed = false;
                known.state()
            }
        };
        for pod in pods {
            let pod = Object(json!(*pod));
            let from_rule = rules.borrow().iter().rev().find_map(|rule| {
                (rule.namespace == pod.namespace() && pod.name().starts_with(&rule.prefix))
                    .then_some(rule.behaviour)
            });
            has_failed |= reconcile_pod(
                &client,
                &pod,
                from_rule.unwrap_or_else(|| Behaviour::of(&pod)),
            )
            .await
            .is_err();
        }
    }
}

/// Makes at most one write. Its watch event triggers the next reconcile.
async fn reconcile_pod(
    client: &Client,
    pod: &Object,
    behaviour: Behaviour,
) -> Result<(), ApiError> {
    let path = format!("/api/v1/namespaces/{}/pods/{}", pod.namespace(), pod.name());
    if pod.text("/spec/nodeName").is_empty() {
        if !pod.is_terminating() {
            let binding = json!({
                "metadata": {"name": pod.name(), "uid": pod.uid()},
                "target": {"name": NAME},
            });
            client
                .request(Method::POST, &format!("{path}/binding"), Some(&binding))
                .await?;
        }
    } else if let Some(status) = status::next(pod, behaviour, &format!("{:.0}", Timestamp::now())) {
        let patch =
            json!({"metadata": {"resourceVersion": pod.resource_version()}, "status": status});
        client
            .merge(
                "Pod",
                pod.namespace(),
                &format!("{}/status", pod.name()),
                patch,
            )
            .await?;
    } else if pod.is_terminating() && pod.0["metadata"]["deletionGracePeriodSeconds"] != 0 {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid()}});
        client
            .request(Method::DELETE, &path, Some(&options))
            .await?;
    }
    Ok(())
}
