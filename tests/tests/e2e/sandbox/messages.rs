//! Events and notifications.

use anyhow::{Context, Result};
use serde_json::json;
use tandem_service::{
    events::{Event, Events, reference},
    notify::{Notifier, Webhook},
};
use tandem_tests::sandbox::{Mock, Reply, Sandbox, eventually};

#[tokio::test]
async fn an_event_with_an_overlong_note_about_a_long_name_is_accepted() -> Result<()> {
    let cluster = Sandbox::shared().await;
    let ns = &cluster.namespace("events").await?;
    let name = "a-".repeat(126) + "z";
    let subject = cluster
        .apply_in(
            ns,
            &format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}}}"),
        )
        .await?;
    let related = cluster.get("ClusterRole", "", "view").await?;
    let events = Events::new(cluster.admin().config().try_into()?, "engine-test");
    events.publish(
        Event::warning(reference(&subject[0]), "DriftReverted", "é".repeat(900))
            .related(reference(&related)),
    );

    let event = eventually("it is written", async || {
        cluster.list("v1/Event", ns).await?.pop().context("none")
    })
    .await;
    let fields = ["/type", "/reason", "/involvedObject/uid", "/related/name"]
        .map(|pointer| event.text(pointer));
    assert_eq!(
        fields,
        ["Warning", "DriftReverted", subject[0].uid(), "view"]
    );
    assert!(event.text("/message").ends_with("é…"));
    Ok(())
}

#[tokio::test]
async fn notifications_keep_their_order_and_only_transient_failures_are_tried_again() -> Result<()>
{
    let chat = Mock::start();
    let mut replies = [
        Reply::status(503),
        Reply::status(200),
        Reply::status(307).header("location", "/other"),
    ]
    .into_iter();
    chat.answer(move |_| replies.next().unwrap_or(Reply::status(200)));
    let webhook =
        Webhook::new("chat", &chat.url("/hook"))?.header("Authorization", "Bearer token\n")?;
    let notifier = Notifier::default();
    (1..=3).for_each(|number| notifier.send("shop", &webhook, json!(number)));

    let received = chat.wait(4).await?;
    assert_eq!(
        Vec::from_iter(received.iter().map(|request| request.json())),
        [1, 1, 2, 3]
    );
    assert!(received.iter().all(
        |request| request.path == "/hook" && request.header("authorization") == "Bearer token"
    ));
    Ok(())
}
