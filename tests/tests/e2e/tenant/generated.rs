//! Passwords, certificates and other values that charts generate.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    path::Path,
};

use anyhow::{Context, Result};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tandem_manifest::{Object, yaml};
use tandem_tests::{
    git::Repo,
    sandbox::{Behaviour, Program},
    tenant::{Tenant, annotated, config_map, deployment, job},
};

use crate::tenant::{rendering::refresh_hard, writes};

const SECRETS: &str = r#"
{{- $password := .Values.password | default (randAlphaNum 20) }}
{{- $ca := genCAWithKey "ca" 30 (genPrivateKey "ecdsa") }}
apiVersion: v1
kind: Secret
metadata: {name: db}
stringData:
  password: {{ $password }}
  url: pg://app:{{ $password }}@{{ .Values.host }}/app
---
apiVersion: v1
kind: Secret
metadata: {name: tls, annotations: {helm.sh/hook: pre-install}}
data: {ca.crt: {{ b64enc $ca.Cert }}, ca.key: {{ b64enc $ca.Key }} }
---
apiVersion: v1
kind: ConfigMap
metadata: {name: ca}
data: {ca.crt: {{ quote $ca.Cert }} }
"#;
const OTHERS: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: stamp-{{ randAlpha 8 | lower }}, labels: {stamp: "yes"}}
data: {day: {{ now | date "2006-01-02" | quote }}, time: {{ now | quote }}, other: {{ quote .Values.other }} }
"#;

/// A Deployment with a checksum of the template `secrets.yaml`.
fn reader() -> String {
    let mut api = deployment("api", "1");
    api["spec"]["template"]["spec"]["containers"][0]["envFrom"] =
        json!([{"secretRef": {"name": "db"}}]);
    api["spec"]["template"]["metadata"]["annotations"] = json!({"checksum/secret": "CHECKSUM"});
    api.to_string().replace(
        "CHECKSUM",
        "{{ include (print .Template.BasePath `/secrets.yaml`) . | sha256sum }}",
    )
}

fn chart<'a>(repo: &'a Repo, name: &str, templates: &[(&str, &str)]) -> &'a Repo {
    repo.write(
        &format!("{name}/Chart.yaml"),
        format!("{{apiVersion: v2, name: {name}, version: 1.0.0}}"),
    );
    templates.iter().fold(repo, |repo, (file, text)| {
        repo.write(&format!("{name}/templates/{file}"), text)
    })
}

async fn set_values(t: &Tenant, name: &str, values: Value) -> Result<String> {
    let commit = t
        .repo
        .write(&format!("{name}/values.yaml"), values.to_string())
        .commit("Change the values");
    t.wait_synced(name, &commit).await?;
    Ok(commit)
}

/// Waits until a new process has rendered the Application, and finds it in sync.
async fn restart(t: &mut Tenant, name: &str) -> Result<()> {
    t.engine.restart().await?;
    assert_eq!(t.refresh(name).await?.text("/status/sync/status"), "Synced");
    Ok(())
}

async fn data(t: &Tenant, kind: &str, name: &str) -> Result<Value> {
    Ok(t.get(kind, name).await?.0["data"].take())
}

/// One key of a Secret.
async fn text(t: &Tenant, name: &str, key: &str) -> Result<String> {
    let data = data(t, "Secret", name).await?;
    Ok(String::from_utf8(
        BASE64_STANDARD.decode(data[key].as_str().context("no such key")?)?,
    )?)
}

async fn pod_template(t: &Tenant, kind: &str, name: &str) -> Result<Value> {
    Ok(t.get(kind, name).await?.0["spec"]["template"].take())
}

async fn forget_inventories(t: &Tenant) -> Result<()> {
    for secret in t
        .cluster
        .list("Secret", &t.home)
        .await?
        .iter()
        .filter(|it| it.name().starts_with("tandem-inventory"))
    {
        t.cluster.delete("Secret", &t.home, secret.name()).await?;
    }
    Ok(())
}

#[tokio::test]
async fn generated_values_last_until_git_sets_them() -> Result<()> {
    let mut t = Tenant::start().await?;
    chart(
        &t.repo,
        "web",
        &[
            ("secrets.yaml", SECRETS),
            ("others.yaml", OTHERS),
            ("api.yaml", &reader()),
        ],
    );
    t.app("web", json!({})).await?;
    let commit = set_values(&t, "web", json!({"host": "db1"})).await?;
    let lasting = async |t: &Tenant| -> Result<_> {
        let db = data(t, "Secret", "db").await?;
        let tls = data(t, "Secret", "tls").await?;
        let ca = data(t, "ConfigMap", "ca").await?;
        Ok([db, tls, ca, pod_template(t, "Deployment", "api").await?])
    };
    let first = lasting(&t).await?;

    let audit = t.cluster.audit();
    restart(&mut t, "web").await?;
    refresh_hard(&t).await?;
    let diff = Program::tenant().access(&t.cluster.admin()).args([
        "app",
        "diff",
        "web",
        "--namespace",
        &t.home,
    ]);
    diff.output().await.exits(0);
    // With no inventory, as after Argo CD.
    t.engine.kill();
    forget_inventories(&t).await?;
    restart(&mut t, "web").await?;
    assert_eq!(writes(&t, &audit), [""; 0]);

    t.engine.kill();
    t.cluster.delete("Secret", &t.namespace, "db").await?;
    t.engine.restart().await?;
    set_values(&t, "web", json!({"host": "db1", "other": "2"})).await?;
    assert_eq!(lasting(&t).await?, first);
    t.sync("web", json!({"revision": commit})).await?;
    assert_eq!(lasting(&t).await?, first);

    set_values(&t, "web", json!({"host": "db2"})).await?;
    let moved = lasting(&t).await?;
    assert_eq!(
        (&moved[0]["password"], &moved[1..3]),
        (&first[0]["password"], &first[1..3])
    );
    assert!(moved[0]["url"] != first[0]["url"] && moved[3] != first[3]);

    set_values(&t, "web", json!({"host": "db2", "password": "from-git"})).await?;
    let set = lasting(&t).await?;
    assert!(set[0]["password"] == "ZnJvbS1naXQ=" && set[3] != moved[3]);
    set_values(&t, "web", json!({"host": "db2"})).await?;
    assert_eq!(lasting(&t).await?, set);
    Ok(())
}

#[tokio::test]
async fn no_sync_overwrites_a_password_that_appeared_after_its_render() -> Result<()> {
    let t = Tenant::start().await?;
    let secret = |name: &str| {
        format!(
            "{{apiVersion: v1, kind: Secret, metadata: {{name: {name}}}, stringData: {{password: \
             x{{{{ randAlpha 20 }}}} }} }}"
        )
    };
    let hashed = "{apiVersion: v1, kind: Secret, metadata: {name: login}, \
        stringData: {auth: '{{ htpasswd `ada` .Values.pin }}'}}";
    chart(
        &t.repo,
        "web",
        &[
            ("a.yaml", &secret("a")),
            ("b.yaml", &secret("b")),
            ("login.yaml", hashed),
        ],
    );
    let old = t
        .repo
        .write("web/values.yaml", "pin: one")
        .commit("Add a chart");
    let new = t
        .repo
        .write("web/values.yaml", "{pin: one, other: 2}")
        .commit("Change a value");
    t.app("web", json!({"syncPolicy": null})).await?;
    t.wait_for("web", "/status/sync/revision", &*new).await?;

    let restored = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "a"},
        "stringData": {"password": "backup"},
    });
    t.cluster
        .apply_in(&t.namespace, &restored.to_string())
        .await?;
    t.sync("web", json!({"revision": old})).await?;
    t.wait_synced("web", &new).await?;
    let b = data(&t, "Secret", "b").await?;
    let login = data(&t, "Secret", "login").await?;
    t.sync("web", json!({})).await?;
    assert_eq!(data(&t, "Secret", "a").await?["password"], "YmFja3Vw");
    assert_eq!(
        (
            &data(&t, "Secret", "b").await?,
            &data(&t, "Secret", "login").await?
        ),
        (&b, &login)
    );

    t.repo
        .write("web/values.yaml", "pin: two")
        .commit("Change the password of a salted hash");
    t.sync("web", json!({})).await?;
    assert_ne!(data(&t, "Secret", "login").await?, login);

    // A commit that supersedes a waiting sync has the same password, and so the same objects.
    let wait = annotated(job("wait", "hang"), &[("hook", "PreSync")]).to_string();
    chart(
        &t.repo,
        "slow",
        &[("c.yaml", &secret("c")), ("wait.yaml", &wait)],
    )
    .commit("Add a chart with a hook");
    t.app("slow", json!({})).await?;
    let started = t.wait_operation("slow", "Running", "hook").await?;
    let commit = t
        .repo
        .write("slow/values.yaml", "unused: 1")
        .commit("Change nothing that is rendered");
    t.wait_for("slow", "/status/sync/revision", &*commit)
        .await?;
    t.cluster
        .set_behaviour(&t.namespace, "wait", Behaviour::Work);
    let ended = t.wait_synced("slow", &commit).await?;
    assert_eq!(
        ended.text("/status/operationState/id"),
        started.text("/status/operationState/id")
    );
    Ok(())
}

#[tokio::test]
async fn a_chart_that_looks_up_its_own_secrets_comes_to_rest() -> Result<()> {
    let mut t = Tenant::start().await?;
    let secrets = r#"
{{- $old := lookup "v1" "Secret" .Release.Namespace "db" }}
apiVersion: v1
kind: Secret
metadata: {name: db}
data:
  password: {{ dig "data" "password" (.Values.password | default (randAlphaNum 20) | b64enc) $old }}
  host: {{ b64enc .Values.host }}
  {{- if not $old }}
  token: {{ .Values.password | default (randAlphaNum 20) | b64enc }}
  {{- end }}
{{- if not (lookup "v1" "Secret" .Release.Namespace "once") }}
---
{apiVersion: v1, kind: Secret, metadata: {name: once}, stringData: {key: x{{ randAlpha 20 }} }}
{{- end }}"#;
    let other = config_map("other", "{{ .Values.other }}").to_string();
    chart(
        &t.repo,
        "web",
        &[
            ("secrets.yaml", secrets),
            ("api.yaml", &reader()),
            ("other.yaml", &other),
        ],
    );
    t.app("web", json!({})).await?;
    set_values(&t, "web", json!({"host": "db1"})).await?;
    let audit = t.cluster.audit();
    t.refresh("web").await?;
    restart(&mut t, "web").await?;
    set_values(&t, "web", json!({"host": "db1", "other": "2"})).await?;
    t.engine.kill();
    forget_inventories(&t).await?;
    restart(&mut t, "web").await?;
    assert_eq!(writes(&t, &audit), ["patch other"]);

    let before = (
        data(&t, "Secret", "db").await?,
        pod_template(&t, "Deployment", "api").await?,
    );
    set_values(&t, "web", json!({"host": "db2"})).await?;
    assert_eq!(
        data(&t, "Secret", "db").await?["password"],
        before.0["password"]
    );
    assert_ne!(pod_template(&t, "Deployment", "api").await?, before.1);
    assert!(before.0["token"].is_string());

    // Git wins over what the chart looks up. Each change rolls the Pods once.
    for (password, encoded, generation) in [("one", "b25l", 3), ("two", "dHdv", 4), ("", "dHdv", 4)]
    {
        set_values(&t, "web", json!({"host": "db2", "password": password})).await?;
        assert_eq!(
            t.refresh("web").await?.text("/status/sync/status"),
            "Synced"
        );
        let db = data(&t, "Secret", "db").await?;
        assert_eq!([&db["password"], &db["token"]], [encoded; 2]);
        assert_eq!(
            t.get("Deployment", "api").await?.0["metadata"]["generation"],
            generation,
            "{password}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn secrets_behind_one_lookup_all_stay_with_their_live_values() -> Result<()> {
    let mut t = Tenant::start().await?;
    let secrets = r#"
{{- if not (lookup "v1" "Secret" .Release.Namespace "admin") }}
{{- range .Values.secrets }}
---
{apiVersion: v1, kind: Secret, metadata: {name: {{ . }} }, stringData: {key: x{{ randAlpha 20 }} }}
{{- end }}
{{- end }}"#;
    let other = config_map("other", "{{ .Values.other }}").to_string();
    chart(
        &t.repo,
        "web",
        &[("secrets.yaml", secrets), ("other.yaml", &other)],
    );
    t.app(
        "web",
        json!({"syncPolicy": {"automated": {"selfHeal": false}}}),
    )
    .await?;
    let values = |other: &str| json!({"secrets": ["admin", "encryption", "spare"], "other": other});
    set_values(&t, "web", values("one")).await?;
    let encryption = data(&t, "Secret", "encryption").await?;
    restart(&mut t, "web").await?;

    let edited = json!({"key": "ZWRpdGVk"});
    for name in ["admin", "spare"] {
        t.cluster
            .merge("Secret", &t.namespace, name, json!({"data": edited}))
            .await?;
    }
    set_values(&t, "web", values("two")).await?;
    for (name, expected) in [
        ("admin", &edited),
        ("encryption", &encryption),
        ("spare", &edited),
    ] {
        assert_eq!(&data(&t, "Secret", name).await?, expected, "{name}");
    }

    let fewer = json!({"source": {"helm": {"valuesObject": {"secrets": ["admin", "encryption"]}}}});
    t.patch("web", json!({"spec": fewer})).await?;
    t.wait_held("web", &["Secret/spare"]).await?;
    assert_eq!(
        (
            data(&t, "Secret", "spare").await?,
            data(&t, "Secret", "encryption").await?
        ),
        (edited, encryption)
    );
    Ok(())
}

#[tokio::test]
async fn a_secret_behind_a_lookup_follows_git_and_rolls_its_pods_only_then() -> Result<()> {
    let mut t = Tenant::start().await?;
    let secret = r#"
{{- if not (lookup "v1" "Secret" .Release.Namespace "db") }}
{{- $password := randAlphaNum 20 }}
apiVersion: v1
kind: Secret
metadata: {name: db}
stringData: {password: x{{ $password }}, url: "pg://app:x{{ $password }}@{{ .Values.host }}/app"}
{{- end }}"#;
    chart(
        &t.repo,
        "web",
        &[("secrets.yaml", secret), ("api.yaml", &reader())],
    );
    t.app("web", json!({})).await?;
    set_values(&t, "web", json!({"host": "db1"})).await?;
    let password = text(&t, "db", "password").await?;
    restart(&mut t, "web").await?;
    for (host, other, generation) in [("db1", 1, 1), ("db2", 1, 2), ("db3", 1, 3), ("db3", 2, 3)] {
        set_values(&t, "web", json!({"host": host, "other": other})).await?;
        assert_eq!(
            text(&t, "db", "url").await?,
            format!("pg://app:{password}@{host}/app")
        );
        assert_eq!(
            t.get("Deployment", "api").await?.0["metadata"]["generation"],
            generation,
            "{host}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn config_maps_beside_a_looked_up_secret_keep_their_values_and_roll_nothing() -> Result<()> {
    let mut t = Tenant::start().await?;
    let template = r#"
{{- $found := lookup "v1" "Secret" .Release.Namespace "db" }}
{{- $password := randAlphaNum 20 }}
{{- if $found }}{{ $password = b64dec $found.data.password }}{{ else }}
{{- $ca := genCAWithKey "ca" 30 (genPrivateKey "ecdsa") }}
{apiVersion: v1, kind: Secret, metadata: {name: db}, data: {password: {{ b64enc $password }}, ca: {{ b64enc $ca.Cert }} }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: ca}, data: {ca: {{ quote $ca.Cert }} }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: plain}, data: {a: b}}
{{- end }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: users}, data: {xml: "{{ .Values.host }} {{ sha256sum $password }}"}}"#;
    // With no Secret named, the checksum stands for all four objects.
    let api = reader()
        .replace("secretRef", "configMapRef")
        .replace("\"db\"", "\"other\"");
    chart(
        &t.repo,
        "web",
        &[("secrets.yaml", template), ("api.yaml", &api)],
    );
    t.app("web", json!({})).await?;
    set_values(&t, "web", json!({"host": "one"})).await?;
    let ca = data(&t, "ConfigMap", "ca").await?;
    let users = t.get("ConfigMap", "users").await?;
    restart(&mut t, "web").await?;
    for (host, generation) in [("one", 1), ("other-host", 2)] {
        set_values(&t, "web", json!({"host": host, "unused": 1})).await?;
        assert_eq!(
            data(&t, "ConfigMap", "users").await?["xml"],
            users.text("/data/xml").replace("one", host)
        );
        assert_eq!(
            (
                &data(&t, "ConfigMap", "ca").await?,
                t.find("ConfigMap", "plain").await?.is_some()
            ),
            (&ca, true)
        );
        assert_eq!(
            t.get("Deployment", "api").await?.0["metadata"]["generation"],
            generation,
            "{host}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_list_of_passwords_follows_the_list_of_users_in_another_object() -> Result<()> {
    let t = Tenant::start().await?;
    let secret = r#"
{{- $passwords := list }}
{{- range .Values.users }}{{ $passwords = append $passwords (randAlphaNum 10) }}{{ end }}
apiVersion: v1
kind: Secret
metadata: {name: users}
stringData: {all: {{ join "," $passwords | quote }}, first: {{ first $passwords | quote }} }"#;
    let names = config_map("names", "{{ join `,` .Values.users }}").to_string();
    chart(
        &t.repo,
        "web",
        &[("secret.yaml", secret), ("names.yaml", &names)],
    );
    t.app("web", json!({})).await?;
    let mut passwords = BTreeMap::new();
    for users in [
        &["bob"][..],
        &["bob", "carol"],
        &["alice", "bob", "carol"],
        &["alice", "carol"],
    ] {
        set_values(&t, "web", json!({"users": users})).await?;
        let all = text(&t, "users", "all").await?;
        assert_eq!(all.split(',').count(), users.len());
        for (user, password) in users.iter().zip(all.split(',')) {
            assert_eq!(
                passwords.entry(user).or_insert_with(|| password.to_owned()),
                password,
                "{user}"
            );
        }
    }
    assert_eq!(BTreeSet::from_iter(passwords.values()).len(), 3);
    Ok(())
}

#[tokio::test]
async fn each_user_in_one_key_keeps_their_password_or_the_change_is_refused() -> Result<()> {
    let mut t = Tenant::start().await?;
    let secret = r#"
{{- $users := dict }}
{{- range .Values.users }}{{ $_ := set $users . (dict "password" (randAscii 16) "key" (randBytes 32)) }}{{ end }}
apiVersion: v1
kind: Secret
metadata: {name: users}
stringData:
  json: {{ toJson $users | quote }}
  yaml: {{ toYaml $users | quote }}"#;
    chart(&t.repo, "web", &[("users.yaml", secret)]);
    t.app("web", json!({})).await?;
    let users = async |t: &Tenant| -> Result<Value> {
        let users: Value = serde_json::from_str(&text(t, "users", "json").await?)?;
        assert_eq!(
            yaml::parse("yaml", text(t, "users", "yaml").await?.as_bytes())?,
            users
        );
        Ok(users)
    };
    set_values(&t, "web", json!({"users": ["bob", "carol"]})).await?;
    let first = users(&t).await?;
    restart(&mut t, "web").await?;
    set_values(&t, "web", json!({"users": ["alice", "bob", "carol"]})).await?;
    let second = users(&t).await?;
    assert_eq!(
        (&second["bob"], &second["carol"]),
        (&first["bob"], &first["carol"])
    );
    assert!(
        second["alice"]["password"] != first["bob"]["password"]
            && second["alice"]["key"] != first["bob"]["key"]
    );

    t.repo
        .write("web/values.yaml", "users: [alice, carol, dave]")
        .commit("Replace a user");
    t.wait_condition(
        "web",
        "ComparisonError",
        "/data/json holds several generated values",
    )
    .await?;
    assert_eq!(users(&t).await?, second);
    set_values(&t, "web", json!({"users": ["alice", "carol"]})).await?;
    assert_eq!(
        users(&t).await?,
        json!({"alice": second["alice"], "carol": first["carol"]})
    );
    Ok(())
}

#[tokio::test]
async fn a_secret_that_cannot_be_read_is_not_taken_for_absent() -> Result<()> {
    let t = Tenant::start().await?;
    let closed = t.cluster.namespace("closed").await?;
    t.project(
        "team",
        json!({"destinations": [{"server": "*", "namespace": closed}]}),
    )
    .await?;
    chart(&t.repo, "web", &[("secrets.yaml", SECRETS)]).commit("Add a chart");
    t.app("web", json!({"destination": {"namespace": closed}}))
        .await?;
    t.wait_condition("web", "ComparisonError", "cannot read the generated values")
        .await
        .map(drop)
}

fn copy(folder: &Path, repo: &Repo, to: &str) -> Result<()> {
    for entry in fs::read_dir(folder).with_context(|| folder.display().to_string())? {
        let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
        let to = format!("{to}/{}", name.to_string_lossy());
        if path.is_dir() {
            copy(&path, repo, &to)?;
        } else {
            repo.write(&to, fs::read(path)?);
        }
    }
    Ok(())
}

/// `TANDEM_BITNAMI` names a folder with Bitnami's charts `postgresql` and `common`.
#[tokio::test]
#[ignore = "needs Bitnami's charts"]
async fn bitnamis_postgresql_keeps_its_password_and_its_pods() -> Result<()> {
    let charts = env::var("TANDEM_BITNAMI").context("set TANDEM_BITNAMI")?;
    let mut t = Tenant::start().await?;
    copy(&Path::new(&charts).join("postgresql"), &t.repo, "db")?;
    copy(
        &Path::new(&charts).join("common"),
        &t.repo,
        "db/charts/common",
    )?;
    let mut chart = tandem_manifest::yaml::parse(
        "Chart.yaml",
        &fs::read(t.repo.path().join("db/Chart.yaml"))?,
    )?;
    chart["dependencies"] = json!([{"name": "common", "version": "*"}]);
    let commit = t
        .repo
        .write("db/Chart.yaml", chart.to_string())
        .remove("db/Chart.lock")
        .commit("Add PostgreSQL");
    let spec = |more: Value| {
        let primary =
            json!({"persistence": {"enabled": false}, "networkPolicy": {"enabled": false}});
        let mut values = json!({"auth": {"username": "app"}, "primary": primary});
        json_patch::merge(&mut values, &more);
        json!({"source": {"helm": {"valuesObject": values}}})
    };
    t.app("db", spec(json!({}))).await?;
    t.wait_synced("db", &commit).await?;
    let state = async |t: &Tenant| -> Result<_> {
        Ok((
            data(t, "Secret", "db-postgresql").await?,
            pod_template(t, "StatefulSet", "db-postgresql").await?,
        ))
    };
    let first = state(&t).await?;
    assert!(first.0["postgres-password"].is_string() && first.0["password"].is_string());
    let audit = t.cluster.audit();
    for _ in 0..2 {
        restart(&mut t, "db").await?;
    }
    assert_eq!(writes(&t, &audit), [""; 0]);
    t.app(
        "db",
        spec(json!({"primary": {"service": {"annotations": {"changed": "yes"}}}})),
    )
    .await?;
    let is_changed = |service: &Object| service.annotation("changed").is_some();
    t.cluster
        .wait("Service", &t.namespace, "db-postgresql", is_changed)
        .await?;
    t.wait_synced("db", &commit).await?;
    assert_eq!(state(&t).await?, first);
    Ok(())
}

#[tokio::test]
async fn one_checksum_of_a_generated_secret_and_a_config_map_changes_with_the_config_map()
-> Result<()> {
    let t = Tenant::start().await?;
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: db}, \
        stringData: {password: '{{ randAlphaNum 20 }}'}}";
    let settings = config_map("settings", "{{ .Values.level }}").to_string();
    let mut api = deployment("api", "1");
    let sources = json!([{"secretRef": {"name": "db"}}, {"configMapRef": {"name": "settings"}}]);
    api["spec"]["template"]["spec"]["containers"][0]["envFrom"] = sources;
    api["spec"]["template"]["metadata"]["annotations"] = json!({"checksum/config": "CHECKSUM"});
    let both = "{{ print (include `web/templates/secret.yaml` .) (include \
        `web/templates/map.yaml` .) | sha256sum }}";
    let api = api.to_string().replace("CHECKSUM", both);
    chart(
        &t.repo,
        "web",
        &[
            ("secret.yaml", secret),
            ("map.yaml", &settings),
            ("api.yaml", &api),
        ],
    );
    t.app("web", json!({})).await?;
    let mut generations = Vec::new();
    for values in [
        json!({"level": "a"}),
        json!({"level": "a", "other": 1}),
        json!({"level": "b"}),
    ] {
        set_values(&t, "web", values).await?;
        generations.push(t.get("Deployment", "api").await?.0["metadata"]["generation"].take());
    }
    assert_eq!(generations, [1, 1, 2]);

    // The first inputs come back after the Secret has been deleted, and must not bring their cached
    // password.
    let before = data(&t, "Secret", "db").await?;
    chart(&t.repo, "web", &[("secret.yaml", "")]);
    t.app("web", json!({"syncPolicy": null})).await?;
    let commit = t.repo.commit("Remove the Secret");
    t.wait_for("web", "/status/sync/revision", &*commit).await?;
    t.cluster.delete("Secret", &t.namespace, "db").await?;
    t.sync("web", json!({"prune": true})).await?;
    t.repo
        .write("web/values.yaml", json!({"level": "a"}).to_string());
    chart(&t.repo, "web", &[("secret.yaml", secret)]).commit("Add the Secret again");
    t.sync("web", json!({})).await?;
    assert_ne!(data(&t, "Secret", "db").await?, before);
    Ok(())
}

#[tokio::test]
async fn a_hooks_delete_policy_removes_no_generated_password() -> Result<()> {
    let t = Tenant::start().await?;
    let secrets = r#"
{{- range $name, $value := dict "generated" (randAlpha 20) "fixed" "from-git" }}
---
apiVersion: v1
kind: Secret
metadata: {name: {{ $name }}, annotations: {helm.sh/hook: pre-install, helm.sh/hook-delete-policy: hook-succeeded}}
stringData: {password: {{ $value }} }
{{- end }}"#;
    let other = config_map("other", "{{ .Values.other }}").to_string();
    chart(
        &t.repo,
        "web",
        &[("secrets.yaml", secrets), ("other.yaml", &other)],
    );
    t.app("web", json!({})).await?;
    set_values(&t, "web", json!({"other": "one"})).await?;
    let password = text(&t, "generated", "password").await?;
    set_values(&t, "web", json!({"other": "two"})).await?;
    assert_eq!(
        (
            text(&t, "generated", "password").await?,
            t.find("Secret", "fixed").await?
        ),
        (password, None)
    );
    Ok(())
}

#[tokio::test]
async fn a_typo_that_drops_a_generated_key_fails_the_sync_and_its_revert_finds_the_value()
-> Result<()> {
    let t = Tenant::start().await?;
    let secret = r#"
apiVersion: v1
kind: Secret
metadata: {name: db}
stringData:
  host: db
  {{- if .Values.enabled }}
  key: x{{ randAlphaNum 20 }}
  {{- end }}"#;
    chart(&t.repo, "web", &[("secret.yaml", secret)]);
    t.app("web", json!({})).await?;
    set_values(&t, "web", json!({"enabled": true})).await?;
    let before = data(&t, "Secret", "db").await?;

    t.repo
        .write("web/values.yaml", "enable: true")
        .commit("Make a typo");
    t.wait_condition(
        "web",
        "SyncError",
        "would lose the generated value of the key key",
    )
    .await?;
    set_values(&t, "web", json!({"enabled": true})).await?;
    assert_eq!(data(&t, "Secret", "db").await?, before);

    t.patch(
        "web",
        json!({"metadata": {"annotations": {"tandem.gitops/deletion": "allowed"}}}),
    )
    .await?;
    set_values(&t, "web", json!({"enabled": false})).await?;
    assert_eq!(data(&t, "Secret", "db").await?, json!({"host": "ZGI="}));
    Ok(())
}
