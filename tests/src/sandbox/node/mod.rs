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

struct Order {
    namespace: String,
    prefix: String,
    behaviour: Behaviour,
}

pub(super) struct Node {
    orders: watch::Sender<Vec<Order>>,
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
            "metadata": {"name": NAME, "labels": {"kubernetes.io/hostname": NAME, "kubernetes.io/os": "linux"}},
            "status": {
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": listener.local_addr()?.port()}},
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        });
        client.create(&Object(node)).await?;
        let tls = access.site.tls().await?;
        let routes = Router::new().route("/containerLogs/{namespace}/{pod}/{container}", get(log));
        let logs = async move {
            axum_server::from_tcp_rustls(listener, tls)?
                .serve(routes.into_make_service())
                .await
        };
        let (orders, watched) = watch::channel(Vec::new());
        let pods = tend_all(background_client(access.config()), client, watched);
        Ok(Self {
            orders,
            _pods: background::spawn(pods),
            _logs: background::spawn(logs),
        })
    }

    pub(super) fn steer(&self, namespace: &str, prefix: &str, behaviour: Behaviour) {
        let order = Order {
            namespace: namespace.into(),
            prefix: prefix.into(),
            behaviour,
        };
        self.orders.send_modify(|orders| orders.push(order));
    }
}

/// One line from long ago, and for a follower one more each second.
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

async fn tend_all(kube: kube::Client, client: Client, mut orders: watch::Receiver<Vec<Order>>) {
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
            Ok(()) = orders.changed() => known.state(),
            () = sleep(RETRY), if has_failed => {
                has_failed = false;
                known.state()
            }
        };
        for pod in pods {
            let pod = Object(json!(*pod));
            let ordered = orders.borrow().iter().rev().find_map(|order| {
                (order.namespace == pod.namespace() && pod.name().starts_with(&order.prefix))
                    .then_some(order.behaviour)
            });
            has_failed |= tend(
                &client,
                &pod,
                ordered.unwrap_or_else(|| Behaviour::of(&pod)),
            )
            .await
            .is_err();
        }
    }
}

/// Takes one step, whose watch event brings the next.
async fn tend(client: &Client, pod: &Object, behaviour: Behaviour) -> Result<(), ApiError> {
    let path = format!("/api/v1/namespaces/{}/pods/{}", pod.namespace(), pod.name());
    if pod.text("/spec/nodeName").is_empty() {
        if !pod.is_terminating() {
            let binding = json!({"metadata": {"name": pod.name(), "uid": pod.uid()}, "target": {"name": NAME}});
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
