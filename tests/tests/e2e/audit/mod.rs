//! The audit trail of both engines.

mod root;
mod tenant;

use std::fs;

use anyhow::{Result, ensure};
use http::Method;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_tests::{
    platform::checkout,
    sandbox::{ApiError, Engine, Mock, Program, Sandbox, eventually, eventually_eq},
};

/// Puts the example platform's policy in force in one namespace of the shared cluster, and waits
/// until it refuses a false name on an object there. `collection` is the path of its kind.
async fn guard(cluster: &Sandbox, collection: &str, namespace: &str, name: &str) -> Result<()> {
    let text = fs::read_to_string(checkout().join("platform-repo/guard/audit.yaml"))?;
    let binding = "kind: ValidatingAdmissionPolicyBinding\nmetadata:\n  name: ";
    ensure!(text.contains(binding));
    let text = text.replace(binding, &format!("{binding}{namespace}-"));
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}});
    let scope = format!("  matchResources: {{namespaceSelector: {selector}}}\n");
    cluster.apply(&(text + &scope)).await?;
    let path = format!("/apis/{collection}/{name}?dryRun=All").replace("$NS", namespace);
    let patch = json!({"metadata": {"annotations": {"tandem.gitops/any.actor": "x nobody"}}});
    eventually("the policy is in force", async || {
        let headers = [("content-type", "application/merge-patch+json")];
        let answer = cluster
            .send(Method::PATCH, &path, &headers, patch.to_string().into())
            .await;
        ensure!(is_refused(&answer), "{answer:?}");
        Ok(())
    })
    .await;
    Ok(())
}

fn is_refused<T>(answer: &Result<T, ApiError>) -> bool {
    matches!(answer, Err(error) if error.message.contains("tandem-guard-audit"))
}

/// Makes `mock` the sink of the engine in `namespace`.
async fn use_sink(cluster: &Sandbox, namespace: &str, mock: &Mock) -> Result<()> {
    let secret = Object(json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"namespace": namespace, "name": "tandem-audit-sink"},
        "stringData": {"url": mock.url("/audit"), "authorization": "Bearer s3"},
    }));
    cluster.apply_object(&secret).await?;
    Ok(())
}

/// `engine-root history` with these flags.
fn history(cluster: &Sandbox, flags: &str) -> Program {
    Program::root()
        .access(&cluster.admin())
        .arg("history")
        .args(flags.split(' '))
}

async fn records(cluster: &Sandbox, flags: &str) -> Vec<Value> {
    let output = history(cluster, flags).args(["-o", "json"]).output().await;
    serde_json::from_value(output.exits(0).json()).expect("it prints a list")
}

/// `ACTION TYPE NAME`, with a `?` after a name that is not verified.
fn summary(record: &Value) -> String {
    let record = Object(record.clone());
    let mut parts = ["/action", "/actor/type", "/actor/name"]
        .map(|it| record.text(it))
        .to_vec();
    if record.0["actor"]["verified"] != true {
        parts.push("?");
    }
    parts.retain(|part| !part.is_empty());
    parts.join(" ")
}

/// The records in an engine's log, over all of its restarts.
fn logged(engine: &Engine) -> Vec<Value> {
    let parse = |line: &str| match line.split_once(" INFO audit ") {
        Some((_, record)) => serde_json::from_str(record).ok(),
        None => serde_json::from_str::<Value>(line)
            .ok()?
            .get("audit")
            .cloned(),
    };
    engine.log().lines().filter_map(parse).collect()
}

/// Follows the records that engines log.
#[derive(Default)]
struct Expected(Vec<String>);

impl Expected {
    /// Waits until the engines have logged just these records since the last call, and returns
    /// them.
    async fn next(&mut self, engines: &[&Engine], summaries: &[&str]) -> Vec<Value> {
        let start = self.0.len();
        self.0.extend(summaries.iter().map(|it| it.to_string()));
        let all = || {
            let mut records = Vec::from_iter(engines.iter().flat_map(|engine| logged(engine)));
            records.sort_by_key(time);
            records
        };
        eventually_eq("the log has the records", self.0.clone(), async || {
            Ok(Vec::from_iter(all().iter().map(summary)))
        })
        .await;
        all().split_off(start)
    }
}

fn time(record: &Value) -> Timestamp {
    serde_json::from_value(record["time"].clone()).expect("a record has a time")
}

/// Waits until the sink has been sent just these records, whatever it has been sent twice.
async fn wait_delivered(mock: &Mock, skipped_requests: usize, expected: &[Value]) {
    eventually_eq("the sink has every record", expected.to_vec(), async || {
        let mut received = Vec::new();
        for request in &mock.received()[skipped_requests..] {
            ensure!(request.header("authorization") == "Bearer s3");
            received.extend(Object(request.json()).list("/records").iter().cloned());
        }
        received.sort_by_key(time);
        received.dedup();
        Ok(received)
    })
    .await;
}
