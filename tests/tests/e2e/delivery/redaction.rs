//! Credentials are planted wherever a team can put one, and looked for in all of the engine's
//! output.

use anyhow::{Result, ensure};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_tests::{
    sandbox::{Mock, Reply, TIMEOUT, eventually},
    tenant::{ACCOUNT, PROJECT, Tenant, config_map, deployment},
};

use crate::delivery::{NO_POLLING, apply_secret, configure, wait_value};

/// Every planted value has this in it.
const MARKER: &str = "marker";
/// It matches no credential pattern, so it can be recognised only because it is in the platform's
/// Secret.
const PLATFORM_TOKEN: &str = "marker7Lm2Zx9Vb4Nc8Kd1Rt6";
const LOOKUP: &str = "{{ (lookup `v1` `Secret` .Release.Namespace `db`).data.pin | b64dec }}";
const APPS: [&str; 6] = ["web", "helm", "slip", "refused", "parent", "member"];

fn with_login(tenant: &Tenant, password: &str) -> String {
    tenant
        .repo
        .url()
        .replace("://", &format!("://ci:{password}@"))
}

fn chart(tenant: &Tenant, name: &str, objects: &[Value]) {
    let documents: Vec<_> = objects
        .iter()
        .map(|object| format!("---\n{object}\n"))
        .collect();
    tenant.repo.write(
        &format!("{name}/Chart.yaml"),
        format!("{{apiVersion: v2, name: {name}, version: 1.0.0}}"),
    );
    tenant
        .repo
        .write(&format!("{name}/templates/all.yaml"), documents.concat());
}

fn web_chart(tenant: &Tenant, version: &str) {
    let mut workload = deployment("web", "work");
    workload["spec"]["template"]["spec"]["containers"][0]["env"] =
        json!([{"name": "PIN", "value": LOOKUP}]);
    let metadata = json!({"name": "key", "annotations": {"example.com/copy": "marker-annotation"}});
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": metadata,
        "stringData": {"a": "marker-data"},
    });
    let version = config_map("version", &format!("{{{{ .Values.word }}}} {version}"));
    chart(
        tenant,
        "web",
        &[workload, secret, config_map("copy", LOOKUP), version],
    );
}

/// Declares the Applications and the set, and returns the commit.
async fn plant(tenant: &Tenant, values: &Mock, receiver: &Mock) -> Result<String> {
    let url = with_login(tenant, "marker-git");
    tenant.repo.require_token("marker-git");
    values.answer(|request| match &*request.query {
        "token=marker-query" => Reply::status(200).body("word: version"),
        _ => Reply::status(403),
    });
    let resources = ["applications", "applicationsets", "logs"];
    let policies = resources
        .map(|resource| format!("p, proj:{PROJECT}:owner, {resource}, *, {PROJECT}/*, allow"));
    let roles = json!([{"name": "owner", "policies": policies}]);
    tenant
        .project(
            PROJECT,
            json!({"sourceRepos": [url, values.url("/*")], "roles": roles}),
        )
        .await?;
    let rule = json!({"apiGroups": ["argoproj.io"], "resources": ["applications"], "verbs": ["*"]});
    tenant
        .grant(&tenant.namespace, ACCOUNT, json!([rule]))
        .await?;
    configure(
        tenant,
        "argocd-cm",
        json!({"resource.sensitive.mask.annotations": "a, example.com/copy"}),
    )
    .await?;
    apply_secret(
        tenant,
        "argocd-notifications-secret",
        "",
        json!({"token": PLATFORM_TOKEN}),
    )
    .await?;
    let notifications = json!({
        "service.webhook.ci": format!("url: {}", receiver.url("/hook")),
        "subscriptions": "[{recipients: [ci], triggers: [on-sync-status-unknown, on-sync-failed]}]",
    });
    configure(tenant, "argocd-notifications-cm", notifications).await?;
    let secret =
        "{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {pin: 'marker-pin!'}}";
    tenant.cluster.apply_in(&tenant.namespace, secret).await?;

    web_chart(tenant, "1");
    let failure = format!(
        "{{{{ fail `no route to https://ci:marker-helm@example.com with {PLATFORM_TOKEN}` }}}}"
    );
    chart(tenant, "helm", &[config_map("helm", &failure)]);
    let mut refused = config_map("refused", "1");
    refused["metadata"]["labels"] = json!({"pin": LOOKUP});
    chart(tenant, "refused", &[refused]);
    let malformed =
        "apiVersion: v1\nkind: Secret\nmetadata: {name: slip}\nstringData: {password:marker-key}\n";
    tenant.repo.write("slip/all.yaml", malformed);
    let mut child = tenant.application(
        "child",
        json!({"source": {"repoURL": with_login(tenant, "marker-child")}}),
    );
    child.set_namespace(&tenant.namespace);
    tenant.stage("parent", &[child.0]);
    let commit = tenant.push("member", &[config_map("member", "1")]);

    let helm = json!({"valueFiles": [values.url("/values.yaml?token=marker-query")]});
    let mut web = tenant.application("web", json!({"source": {"repoURL": url, "helm": helm}}));
    web.set_annotation(
        "kubectl.kubernetes.io/last-applied-configuration",
        &web.0.to_string(),
    );
    tenant.cluster.apply_object(&web).await?;
    for name in ["helm", "slip"] {
        tenant
            .app(name, json!({"source": {"repoURL": url}}))
            .await?;
    }
    tenant
        .app(
            "refused",
            json!({"source": {"repoURL": url}, "syncPolicy": {"retry": {"limit": 0}}}),
        )
        .await?;
    tenant
        .app(
            "parent",
            json!({"source": {"repoURL": url}, "syncPolicy": null}),
        )
        .await?;
    let member = tenant.application("member", json!({"source": {"repoURL": url}}));
    let everyone = json!({"key": "wave", "operator": "In", "values": ["1"]});
    let set = json!({
        "generators": [{
            "git": {"repoURL": url, "revision": "main", "directories": [{"path": "member"}]},
        }],
        "strategy": {
            "type": "RollingSync",
            "rollingSync": {"steps": [{"matchExpressions": [everyone]}]},
        },
        "template": {
            "metadata": {"name": "member", "labels": {"wave": "1"}},
            "spec": member.0["spec"],
        },
    });
    tenant
        .cluster
        .apply_object(&tenant.argo("ApplicationSet", "fleet", set))
        .await?;
    Ok(commit)
}

/// The path of each route in the API's and the console's tables, for each Application.
fn paths(tenant: &Tenant) -> Vec<String> {
    let tables = [
        include_str!("../../../../engine-tenant/crates/server/src/api/routes.rs"),
        include_str!("../../../../engine-tenant/crates/server/src/console/mod.rs"),
    ];
    let routes = tables
        .iter()
        .flat_map(|table| table.split(".route(").skip(1))
        .filter_map(|call| call.split('"').nth(1));
    let mut paths = vec!["/api/v1/applications".to_owned()];
    for route in routes
        .filter(|route| *route != "/live")
        .map(|route| route.replace("{namespace}", &tenant.home))
    {
        // The log of a container's previous run is not followed, and so has an end.
        let route = route
            .replace("/{app}", "/api/v1/applications/{name}")
            .replace("/stream", "/stream?previous=true");
        let names = match &*route {
            route if route.contains("/applications/") => &APPS[..],
            route if route.contains("/projects/") => &[PROJECT],
            _ => &["fleet"],
        };
        paths.extend(names.iter().map(|name| route.replace("{name}", name)));
    }
    for pick in [
        "Secret",
        "Deployment",
        "ReplicaSet",
        "Pod",
        "ConfigMap&resourceName=copy",
    ] {
        paths.push(format!("/api/v1/applications/web/resource?kind={pick}"));
        paths.push(format!(
            "/applications/{}/web/resource?kind={pick}",
            tenant.home
        ));
    }
    paths
}

/// Every output by name.
async fn outputs(tenant: &Tenant, token: &str, receiver: &Mock) -> Result<Vec<(String, String)>> {
    tandem_service::cli::install_tls_provider();
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .timeout(TIMEOUT);
    let client = client.redirect(reqwest::redirect::Policy::none()).build()?;
    let form = client
        .post(tenant.engine.url("/login"))
        .header("content-type", "application/x-www-form-urlencoded");
    let signed_in = form.body(format!("token={token}")).send().await?;
    let cookies = signed_in.headers().get_all("set-cookie").iter();
    let cookies =
        Vec::from_iter(cookies.filter_map(|line| line.to_str().ok()?.split(';').next())).join("; ");
    let mut outputs = Vec::new();
    for path in paths(tenant) {
        let request = client
            .get(tenant.engine.url(&path))
            .bearer_auth(token)
            .header("cookie", &cookies);
        outputs.push((
            path.replace(&tenant.home, "NS"),
            request.send().await?.text().await?,
        ));
    }
    for command in [
        "app list",
        "app get web -o yaml",
        "app history web",
        "app manifests web",
        "appset get fleet -o json",
    ] {
        let output = tenant.cli(command).output().await.exits(0);
        outputs.push((command.into(), output.stdout + &output.stderr));
    }
    for (kind, part) in [
        ("Application", "/status"),
        ("ApplicationSet", "/status"),
        ("Event", ""),
    ] {
        let objects = tenant.cluster.list(kind, &tenant.home).await?;
        outputs.push((
            kind.into(),
            json!(Vec::from_iter(objects.iter().map(|it| it.0.pointer(part)))).to_string(),
        ));
    }
    outputs.push((
        "notifications".into(),
        receiver
            .received()
            .into_iter()
            .map(|request| request.body)
            .collect(),
    ));
    outputs.push(("log".into(), tenant.engine.log()));
    Ok(outputs)
}

#[tokio::test]
async fn no_output_shows_a_planted_credential_and_syncs_and_rollbacks_still_work() -> Result<()> {
    let mut tenant =
        Tenant::start_with(&[&NO_POLLING[..], &["--log-format", "json"]].concat()).await?;
    let values = Mock::start();
    let receiver = Mock::start();
    let first = plant(&tenant, &values, &receiver).await?;
    let synced = tenant.wait_synced("web", &first).await?;
    let standing = "/status/applicationStatus/0/status";
    tenant
        .cluster
        .wait_for("ApplicationSet", &tenant.home, "fleet", standing, "Healthy")
        .await?;
    tenant
        .wait_for("parent", "/status/sync/status", "OutOfSync")
        .await?;
    tenant
        .wait_operation(
            "refused",
            "Failed",
            "metadata.labels: Invalid value: \"********\"",
        )
        .await?;
    receiver.wait(3).await?;
    assert_eq!(
        tenant.get("ConfigMap", "copy").await?.text("/data/key"),
        "marker-pin!"
    );

    let token = tenant
        .cli(&format!("proj role create-token {PROJECT} owner"))
        .succeeds()
        .await
        .trim()
        .to_owned();
    let outputs = outputs(&tenant, &token, &receiver).await?;
    for (name, text) in &outputs {
        assert!(
            !text.contains(MARKER) && !text.contains(&BASE64_STANDARD.encode(MARKER)),
            "{name} shows it: {text}"
        );
    }
    let causes = [
        "no route to https://********@example.com with ********",
        "stringData has the key password:********",
    ];
    let login = ["http://********@127.0.0.1"];
    for (name, words) in [
        ("Application", &causes[..]),
        ("Event", &causes),
        ("log", &causes),
        ("notifications", &causes),
        ("/api/v1/applications", &causes),
        ("/applications/NS/helm", &causes[..1]),
        ("/applications/NS/web", &["127.0.0.1"]),
        ("/applications/NS/parent/diff", &login),
        ("/applications/NS/web/resource?kind=Pod", &["PIN"]),
        (
            "/api/v1/applications/web/resource?kind=Secret",
            &["example.com/copy"],
        ),
        (
            "/api/v1/applications/web/managed-resources",
            &["PIN", "version 1"],
        ),
        ("/api/v1/applications/parent/manifests", &login),
        ("/api/v1/applicationsets/fleet", &login),
        ("/api/v1/projects/team", &login),
        ("app get web -o yaml", &["values.yaml?token=********"]),
    ] {
        let text = outputs
            .iter()
            .find(|output| output.0 == name)
            .map_or("", |output| &output.1);
        assert!(
            words.iter().all(|words| text.contains(words)),
            "expected {words:?} in {name}: {text}"
        );
    }

    // An earlier release stored the sources as they are, and a Secret's key as the API server named
    // it.
    tenant.engine.kill();
    let mut old = synced.0["status"].clone();
    for place in [
        "/sync/comparedTo/source",
        "/operationState/syncResult/source",
        "/history/0/source",
    ] {
        old.pointer_mut(place)
            .expect("it has a copy")
            .clone_from(&synced.0["spec"]["source"]);
    }
    old["operationState"]["message"] =
        "the server answered 422 over data[password:marker-old]".into();
    tenant.patch("web", json!({"status": old})).await?;
    tenant.engine.restart().await?;
    let is_clean = |app: &Object| !app.0["status"].to_string().contains(MARKER);
    tenant.wait("web", is_clean).await?;
    let cleaned = tenant.refresh("web").await?;
    assert_eq!(
        cleaned.0["status"]["history"], synced.0["status"]["history"],
        "the same revision is not synced again"
    );
    tenant
        .cluster
        .merge(
            "ConfigMap",
            &tenant.namespace,
            "version",
            json!({"data": {"key": "drift"}}),
        )
        .await?;
    wait_value(&tenant, "version", "version 1").await?;

    web_chart(&tenant, "2");
    let second = tenant.repo.commit("Second");
    tenant.repo.require_token("marker-next");
    tenant
        .patch(
            "web",
            json!({"spec": {"source": {"repoURL": with_login(&tenant, "marker-next")}}}),
        )
        .await?;
    tenant.wait_synced("web", &second).await?;
    tenant.cli("app rollback web 0").succeeds().await;
    eventually("the rollback has used the new password", async || {
        let app = tenant
            .cluster
            .get("Application", &tenant.home, "web")
            .await?;
        ensure!(
            app.text("/status/hold/revision") == first && is_clean(&app),
            "{}",
            app.0["status"]
        );
        Ok(())
    })
    .await;
    wait_value(&tenant, "version", "version 1").await?;
    assert!(!tenant.engine.log().contains(MARKER));
    Ok(())
}
