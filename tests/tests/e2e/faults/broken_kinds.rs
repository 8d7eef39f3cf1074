//! A kind that the API server cannot serve affects only its users, and none of its objects is lost.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_tests::{
    root::Root,
    sandbox::{Mock, eventually},
    tenant::ACCOUNT,
};

use crate::faults::{replica::OwnCluster, world::World};

const KIND: &str = "Widget.example.com";

/// Widgets are stored as `v1` and declared as `v2`, so each request needs a conversion.
fn definition(conversion: &Value) -> Object {
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    let version = |name: &str| {
        json!({
            "name": name,
            "served": true,
            "storage": name == "v1",
            "schema": schema,
        })
    };
    let names = json!({"kind": "Widget", "plural": "widgets"});
    let versions = [version("v1"), version("v2")];
    Object(json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "widgets.example.com"},
        "spec": {
            "group": "example.com",
            "scope": "Namespaced",
            "names": names,
            "versions": versions,
            "conversion": conversion,
        },
    }))
}

/// Commits these Widgets for each engine.
fn declare(world: &World, names: &[&str]) {
    let widget = |owner: &str, name: &str| {
        let metadata =
            json!({"name": format!("{owner}-{name}"), "namespace": world.tenant.namespace});
        json!({"apiVersion": "example.com/v2", "kind": "Widget", "metadata": metadata})
    };
    let text: String = names
        .iter()
        .map(|name| format!("---\n{}\n", widget("root", name)))
        .collect();
    world.root.push(&[("widgets.yaml", &text)]);
    world.tenant.push(
        "widgets",
        &Vec::from_iter(names.iter().map(|name| widget("app", name))),
    );
}

/// Waits until these are all the Widgets of each engine, and returns their UIDs.
async fn converge(world: &mut World, names: &[&str]) -> Result<Vec<String>> {
    world.settle().await?;
    world
        .tenant
        .wait_synced("widgets", &world.tenant.repo.head())
        .await?;
    let wanted = ["app", "root"]
        .map(|owner| Vec::from_iter(names.iter().map(|name| format!("{owner}-{name}"))))
        .concat();
    Ok(eventually("the Widgets are as declared", async || {
        let widgets = world.cluster.list(KIND, &world.tenant.namespace).await?;
        ensure!(widgets.iter().map(Object::name).eq(&wanted), "{widgets:?}");
        Ok(widgets
            .iter()
            .map(|widget| widget.uid().to_owned())
            .collect())
    })
    .await)
}

/// With the kind broken and the engines started afresh, a commit removes one Widget of each, and
/// changes other things.
async fn carry_on(world: &mut World, names: &[&str]) -> Result<()> {
    let path = format!(
        "/apis/example.com/v2/namespaces/{}/widgets",
        world.tenant.namespace
    );
    eventually("the kind is broken", async || {
        ensure!(
            world
                .cluster
                .request(http::Method::GET, &path, None)
                .await
                .is_err()
        );
        Ok(())
    })
    .await;
    for engine in world.engines() {
        engine.restart().await?;
    }
    declare(world, names);
    world.commit();
    world.drift().await?;
    world.converge().await?;
    world.root.mentions("sync/errors", "Widget").await?;
    world
        .tenant
        .wait_condition("widgets", "ComparisonError", "Widget")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_dead_aggregated_api_or_conversion_webhook_delays_no_other_kind_and_loses_nothing()
-> Result<()> {
    let own = OwnCluster::start().await?;
    let cluster = own.0;
    let plain = definition(&json!({"strategy": "None"}));
    cluster.apply_object(&plain).await?;
    let mut world = World::start(cluster, 4, false).await?;
    world
        .tenant
        .grant(
            "",
            ACCOUNT,
            json!([{"apiGroups": ["example.com"], "resources": ["*"], "verbs": ["*"]}]),
        )
        .await?;
    declare(&world, &["a", "b", "c"]);
    let in_background =
        json!({"syncPolicy": {"syncOptions": ["PrunePropagationPolicy=background"]}});
    world.tenant.app("widgets", in_background).await?;
    let uids = converge(&mut world, &["a", "b", "c"]).await?;

    // The group is handed to a Service that does not exist.
    let backend = json!({
        "service": {"namespace": "default", "name": "nowhere"},
        "insecureSkipTLSVerify": true,
    });
    let managed =
        |value: Value| json!({"labels": {"kube-aggregator.kubernetes.io/automanaged": value}});
    cluster
        .merge(
            "APIService",
            "",
            "v2.example.com",
            json!({"metadata": managed(Value::Null), "spec": backend}),
        )
        .await?;
    carry_on(&mut world, &["a", "b"]).await?;
    // A Namespace may hold objects of that group, so its deletion waits and names it.
    let other = Root::start(cluster).await?;
    other.sync(&[]).await?;
    other.push(&[("namespace.yaml", ""), ("README.md", "moved")]);
    other.mentions("sync/errors", "example.com").await?;
    drop(other);
    let local = json!({
        "metadata": managed(json!("true")),
        "spec": {"service": null, "insecureSkipTLSVerify": null},
    });
    cluster
        .merge("APIService", "", "v2.example.com", local)
        .await?;
    assert_eq!(
        converge(&mut world, &["a", "b"]).await?,
        [0, 1, 3, 4].map(|index| uids[index].clone())
    );

    // The mock does not speak TLS, so no conversion succeeds.
    let mock = Mock::start();
    let webhook = json!({
        "conversionReviewVersions": ["v1"],
        "clientConfig": {"url": mock.url("/").replace("http:", "https:")},
    });
    cluster
        .apply_object(&definition(
            &json!({"strategy": "Webhook", "webhook": webhook}),
        ))
        .await?;
    carry_on(&mut world, &["a"]).await?;
    cluster.apply_object(&plain).await?;
    assert_eq!(
        converge(&mut world, &["a"]).await?,
        [0, 3].map(|index| uids[index].clone())
    );
    Ok(())
}
