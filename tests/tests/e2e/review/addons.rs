//! `render`, `vet` and `diff` through RootSyncs that read charts and images.

use anyhow::Result;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tandem_tests::{
    charts::ChartServer,
    root::Root,
    sandbox::{Mock, Reply, Sandbox, unique},
};

use crate::review::fixture::{Platform, changes, crd, findings, items, object, rootsync, text};

const TEMPLATES: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: db}
data: {version: {{ quote .Chart.Version }}, size: {{ quote .Values.size }} }
---
apiVersion: v1
kind: Secret
metadata: {name: db}
stringData: {password: {{ randAlphaNum 20 | quote }} }
{{- range list "pre-install" "pre-upgrade" "pre-delete" }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ . }}, annotations: {helm.sh/hook: {{ . }} }}
{{- end }}
"#;

fn server() -> ChartServer {
    let server = ChartServer::start();
    let crd = crd("example.com");
    for version in ["1.0.0", "2.0.0"] {
        let files = [
            ("templates/all.yaml", TEMPLATES),
            ("crds/widget.yaml", &crd),
        ];
        server.publish("db", version, &files);
    }
    server
}

/// The RootSync `db`, which is deleted with its objects. `more` are fields of `spec.helm`.
fn addon(server: &ChartServer, version: &str, more: &str) -> String {
    let helm = format!(
        "repo: '{}', chart: db, version: {version}, auth: none, \
         valuesFileRefs: [{{name: values}}], {more}",
        server.url()
    );
    let policy = "annotations: {configsync.gke.io/deletion-propagation-policy: Foreground}";
    rootsync("db", &format!("sourceType: helm, helm: {{{helm}}}"))
        .replace("{name: db,", &format!("{{name: db, {policy},"))
}

fn values(size: u32) -> String {
    let metadata = "name: values, namespace: config-management-system";
    object(
        "v1",
        "ConfigMap",
        metadata,
        &format!("data: {{values.yaml: 'size: {size}'}}"),
    )
}

/// The reason for the change to the object of this name.
fn reason<'a>(report: &'a Value, name: &str) -> &'a str {
    let mut groups = items(&report["changes"]).iter();
    let group = groups.find(|group| group["objects"][0]["name"] == name);
    text(&group.expect(name)["reason"])
}

#[tokio::test]
async fn a_version_bump_shows_the_objects_and_hooks_that_it_changes_and_no_new_password() {
    let server = server();
    let at = |version| addon(&server, version, "includeCRDs: true");
    let platform = Platform::with(&[("db.yaml", &at("1.0.0")), ("values.yaml", &values(1))]);
    let diff = async || {
        let arguments = "diff . --base HEAD -o json";
        platform.run(arguments).await.exits(1).json()
    };
    let rendered = platform.run("render .").await.exits(0).stdout;
    let hook = format!(
        "# RootSync: db\n# Hook: pre-install\n# Source: {}/db//",
        server.url()
    );
    assert!(rendered.contains(&hook), "{rendered}");

    // The chart's objects name no namespace, which is a warning only in the repository's own files.
    let widget = object(
        "example.com/v1",
        "Widget",
        "name: a, namespace: default",
        "spec: {sise: 1}",
    );
    platform.repo.write("widget.yaml", widget);
    let report = platform.run("vet . -o json").await.exits(1).json();
    assert_eq!(findings(&report), ["error TDM5901 widget.yaml:2"]);

    platform
        .repo
        .remove("widget.yaml")
        .write("db.yaml", at("2.0.0"));
    let report = diff().await;
    let expected = [
        "create ConfigMap pre-upgrade",
        "update ConfigMap db",
        "update RootSync db",
    ];
    assert_eq!(changes(&report), expected, "{report:#}");
    assert_eq!(
        reason(&report, "pre-upgrade"),
        "a pre-upgrade hook, which runs once"
    );
    assert!(
        text(&report["changes"][0]["diff"]).contains("+  version: \"2.0.0\""),
        "{report:#}"
    );

    platform.repo.remove("db.yaml");
    let found = changes(&diff().await);
    for expected in ["create ConfigMap pre-delete", "delete ConfigMap db"] {
        assert!(found.contains(&expected.into()), "{found:?}");
    }

    server.set_down(true);
    platform
        .repo
        .write("db.yaml", at("1.0.0"))
        .write("values.yaml", values(2));
    let report = diff().await;
    assert_eq!(findings(&report), ["error TDM5924 db.yaml:2"]);
    assert_eq!(changes(&report), ["update ConfigMap values"]);
}

#[tokio::test]
async fn diff_against_a_cluster_shows_an_upgrade_and_takes_no_hook_for_a_deletion() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let server = server();
    let name = unique("db");
    let here = |manifest: String| {
        let renamed = manifest.replace("{name: db,", &format!("{{name: {name},"));
        root.fill(&renamed.replace("config-management-system", &root.home))
    };
    let at = |version| here(addon(&server, version, "deployNamespace: $NS"));
    root.cluster.apply(&here(values(1))).await?;
    root.sync(&[("db.yaml", &at("1.0.0"))]).await?;
    let synced = "/status/lastSyncedCommit";
    root.cluster
        .wait_for("RootSync", &root.home, &name, synced, "1.0.0")
        .await?;
    let shown = root.command(&["status", "--name", &name]).await.stdout;
    assert!(
        shown.contains(&format!("  chart       db 1.0.0 from {}", server.url())),
        "{shown}"
    );
    let path = root.repo.path().to_string_lossy();
    root.command(&["diff", &path]).await.exits(0);

    root.repo.write("db.yaml", at("2.0.0"));
    let report = root
        .command(&["diff", &path, "-o", "json"])
        .await
        .exits(1)
        .json();
    let sync = format!("update RootSync {name}");
    let expected = ["create ConfigMap pre-upgrade", "update ConfigMap db", &sync];
    assert_eq!(changes(&report), expected, "{report:#}");
    Ok(())
}

/// A registry whose every tag is an image of one file.
fn registry(manifests: &str) -> Mock {
    let mut tar = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_gnu();
    header.set_size(manifests.len() as u64);
    tar.append_data(&mut header, "all.yaml", manifests.as_bytes())
        .unwrap();
    let layer = tar.into_inner().unwrap();
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "layers": [{
            "mediaType": "application/vnd.oci.image.layer.v1.tar",
            "digest": format!("sha256:{}", hex::encode(Sha256::digest(&layer))),
            "size": layer.len(),
        }],
    });
    let mock = Mock::start();
    mock.answer(move |request| {
        if request.path.contains("/blobs/") {
            Reply::status(200).body(layer.clone())
        } else {
            Reply::json(&manifest)
        }
    });
    mock
}

#[tokio::test]
async fn an_image_is_followed_and_never_with_a_token_or_a_file_of_the_reviewers() {
    let registry = registry(&object("v1", "ConfigMap", "name: from-image", ""));
    let metadata_server = Mock::start();
    let image = registry.url("/policies:v1").replace("http://", "");
    let sync = |login: &str| {
        let oci = format!("image: '{image}', plainHTTP: true, {login}");
        rootsync("policies", &format!("sourceType: oci, oci: {{{oci}}}"))
    };
    let platform = Platform::with(&[("a.yaml", "")]);
    platform.repo.write("a.yaml", sync("auth: none"));
    let report = platform
        .run("diff . --base HEAD -o json")
        .await
        .exits(1)
        .json();
    assert_eq!(
        changes(&report),
        ["create ConfigMap from-image", "create RootSync policies"]
    );

    let requests = registry.received().len();
    platform.repo.write(
        "a.yaml",
        sync("auth: gcenode, sendGoogleTokenToAnyHost: true"),
    );
    let output = platform
        .command("vet . --strict")
        .env(
            "GCE_METADATA_HOST",
            metadata_server.url("").replace("http://", ""),
        )
        .output()
        .await;
    assert!(output.exits(1).stdout.contains("it needs a login"));
    assert_eq!(
        (metadata_server.received().len(), registry.received().len()),
        (0, requests)
    );

    let keys = format!(
        "stringData: {{url: '{}', username: a, password: b}}",
        registry.url("")
    );
    platform
        .repo
        .write("login.yaml", object("v1", "Secret", "name: a", &keys));
    let rendered = platform
        .run("render . --credentials login.yaml")
        .await
        .exits(0)
        .objects();
    assert_eq!(
        Vec::from_iter(rendered.iter().map(|it| it.name())),
        ["policies", "from-image"]
    );
    let generator = "configMapGenerator: [{name: copy, files: [login.yaml]}]";
    platform.repo.write("kustomization.yaml", generator);
    let output = platform
        .run("render . --credentials login.yaml")
        .await
        .exits(1);
    assert!(
        output.stderr.contains("login.yaml does not exist"),
        "{output}"
    );
}
