//! The fault proxy, between real clients and the real API server.

use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use http::Method;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{WatchEvent, WatchParams},
};
use serde_json::json;
use tandem_tests::sandbox::{Client, Fault, FaultProxy, Sandbox};

async fn proxied() -> Result<(&'static Sandbox, String, FaultProxy, Client)> {
    let cluster = Sandbox::shared().await;
    let proxy = FaultProxy::start(&cluster.cluster_admin().await?).await?;
    let client = proxy.access().client();
    Ok((cluster, cluster.namespace("proxy").await?, proxy, client))
}

fn settings(name: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, labels: {{watched: \
         'yes'}}}}}}"
    )
}

#[tokio::test]
async fn a_rule_affects_only_its_matches_and_only_a_lost_answer_reaches_the_server() -> Result<()> {
    let (cluster, ns, proxy, client) = proxied().await?;
    for (fault, code, is_written) in [
        (Fault::Throttle(3), 429, false),
        (Fault::Status(500), 500, false),
        (Fault::Expire, 410, false),
        (Fault::Cut, 0, false),
        (Fault::LoseAnswer, 0, true),
    ] {
        proxy.next(1, fault, |call| call.is_write() && call.name == "target");
        client.apply_in(&ns, &settings("other")).await?;
        assert_eq!(
            client
                .apply_in(&ns, &settings("target"))
                .await
                .unwrap_err()
                .code,
            code,
            "{fault:?}"
        );
        assert_eq!(
            cluster.find("ConfigMap", &ns, "target").await?.is_some(),
            is_written,
            "{fault:?}"
        );
    }
    client.apply_in(&ns, &settings("target")).await?;
    assert_eq!(proxy.injected().len(), 5);
    Ok(())
}

#[tokio::test]
async fn kubectl_is_told_when_to_retry_and_keeps_its_own_identity() -> Result<()> {
    let cluster = Sandbox::shared().await;
    let proxy = FaultProxy::start(&cluster.user("ada", &["devs"])).await?;
    // kubectl tries again only if there is a Retry-After.
    proxy.next(2, Fault::Throttle(0), |call| {
        call.resource == "selfsubjectreviews"
    });
    let me = proxy
        .access()
        .kubectl()
        .args(["auth", "whoami", "-o", "json"])
        .output()
        .await
        .exits(0)
        .json();
    assert_eq!(
        me["status"]["userInfo"],
        json!({"username": "ada", "groups": ["devs", "system:authenticated"]})
    );
    assert_eq!(proxy.injected().len(), 2);
    Ok(())
}

#[tokio::test]
async fn calls_are_described_as_the_audit_log_describes_them() -> Result<()> {
    let (cluster, ns, proxy, client) = proxied().await?;
    let audit = cluster.audit();
    proxy.always(Fault::Delay(Duration::from_millis(1)), |_| true);
    for (method, path) in [
        (Method::GET, "/apis/apps/v1".into()),
        (Method::GET, "/apis/apps/v1/deployments?limit=1".into()),
        (
            Method::GET,
            format!("/apis/apps/v1/namespaces/{ns}/deployments/web/scale"),
        ),
        (Method::GET, format!("/api/v1/namespaces/{ns}/secrets")),
        (
            Method::DELETE,
            format!("/api/v1/namespaces/{ns}/secrets?dryRun=All"),
        ),
        (
            Method::DELETE,
            format!("/api/v1/namespaces/{ns}/secrets/absent"),
        ),
    ] {
        client.request(method, &path, None).await.ok();
    }
    let calls = proxy.injected();
    let requests = audit.requests(proxy.access().user());
    let calls = calls.iter().map(|(c, _)| {
        (
            c.verb,
            [&c.resource, &c.subresource, &c.namespace, &c.name],
            c.dry_run,
        )
    });
    let logged = requests.iter().map(|r| {
        (
            &*r.verb,
            [&r.resource, &r.subresource, &r.namespace, &r.name],
            r.dry_run,
        )
    });
    assert_eq!(requests.len(), 6);
    assert_eq!(Vec::from_iter(calls), Vec::from_iter(logged));
    Ok(())
}

#[tokio::test]
async fn a_held_request_is_forwarded_when_the_proxy_heals() -> Result<()> {
    let (cluster, ns, proxy, client) = proxied().await?;
    proxy.always(Fault::Hold, |call| call.is_write());
    let text = settings("held");
    let release = async {
        proxy.wait_injected(1).await?;
        assert_eq!(cluster.find("ConfigMap", &ns, "held").await?, None);
        proxy.heal();
        anyhow::Ok(())
    };
    let (applied, released) = tokio::join!(client.apply_in(&ns, &text), release);
    released?;
    assert_eq!(applied?[0].name(), "held");
    Ok(())
}

#[tokio::test]
async fn watches_flow_until_they_are_muted_expired_or_cut() -> Result<()> {
    let (cluster, ns, proxy, _) = proxied().await?;
    let api = Api::<ConfigMap>::namespaced(proxy.access().config().try_into()?, &ns);
    let params = WatchParams::default().labels("watched").disable_bookmarks();
    let is_expiry =
        |event| matches!(event, Some(WatchEvent::<ConfigMap>::Error(status)) if status.code == 410);

    let mut watch = api.watch(&params, "0").await?.boxed();
    cluster.apply_in(&ns, &settings("seen")).await?;
    assert!(matches!(
        watch.try_next().await?,
        Some(WatchEvent::Added(_))
    ));
    assert_eq!(proxy.open_watches(), 1);
    proxy.mute_watches();
    cluster.apply_in(&ns, &settings("missed")).await?;
    cluster.get("ConfigMap", &ns, "missed").await?;
    proxy.expire_watches();
    assert!(is_expiry(watch.try_next().await?));
    assert!(watch.next().await.is_none());

    proxy.next(1, Fault::Expire, |call| call.verb == "watch");
    assert!(is_expiry(
        api.watch(&params, "0").await?.boxed().try_next().await?
    ));

    let mut watch = api.watch(&params.labels("nothing"), "0").await?.boxed();
    proxy.cut_watches();
    assert!(!matches!(watch.next().await, Some(Ok(_))));
    Ok(())
}

#[tokio::test]
async fn a_storm_repeats_with_its_seed() -> Result<()> {
    let admin = Sandbox::shared().await.admin();
    let storm = async |seed| {
        let proxy = FaultProxy::start(&admin).await?;
        proxy.storm(seed, 0.5, |_| true);
        let client = proxy.access().client();
        for number in 0..10 {
            client
                .request(Method::GET, &format!("/version?n={number}"), None)
                .await
                .ok();
        }
        anyhow::Ok(proxy.injected())
    };
    let (first, again, other) = tokio::try_join!(storm(1), storm(1), storm(2))?;
    assert!((1..10).contains(&first.len()), "{first:?}");
    assert_eq!(first, again);
    assert_ne!(first, other);
    Ok(())
}
