//! What a chart learns of its cluster: `lookup`, and which APIs are served.

use std::sync::{Arc, Mutex};

use futures::future::BoxFuture;
use serde_json::{Value, json};
use tandem_manifest::{Object, Problem, code};
use tandem_source::render::{Capabilities, LookupResult, Lookups, Query};

use crate::render::{
    fixture::{Fixture, config_map, object, refused},
    servers::archive,
};

/// Has one object of every kind, called `db`, and refuses the namespace `bank`.
struct OneOfEach {
    fields: Value,
    asked: Mutex<Vec<Query>>,
}

impl Lookups for OneOfEach {
    fn look_up<'a>(&'a self, query: &'a Query) -> BoxFuture<'a, Result<LookupResult, Problem>> {
        Box::pin(async move {
            if query.namespace == "bank" {
                return Err(Problem::new(
                    code::DESTINATION_NOT_PERMITTED,
                    format!("{query} failed"),
                ));
            }
            let mut asked = self.asked.lock().unwrap();
            asked.retain(|earlier| earlier != query);
            asked.push(query.clone());
            let mut object = json!({
                "apiVersion": query.api_version,
                "kind": query.kind,
                "metadata": {"name": "db"},
            });
            json_patch::merge(&mut object, &self.fields);
            Ok(match &*query.name {
                "db" => LookupResult::Object(Object(object)),
                "" => LookupResult::List(vec![Object(object)]),
                _ => LookupResult::Nothing,
            })
        })
    }

    fn answered(&self) -> Vec<Query> {
        self.asked.lock().unwrap().clone()
    }
}

fn connect(fixture: &mut Fixture, fields: Value) {
    fixture.caller.cluster = Some(Arc::new(OneOfEach {
        fields,
        asked: Mutex::default(),
    }));
}

const SUB: &str = "{apiVersion: v2, name: sub, version: 1.0.0}";

#[tokio::test]
async fn lookup_answers_in_templates_values_and_packed_subcharts() {
    let mut fixture = Fixture::new();
    let template = r#"data:
  whole: {{ lookup "v1" "Service" .Release.Namespace "db" | toJson | quote }}
  integer: "{{ eq (lookup "v1" "Service" "shop" "db").spec.size 30000000 }}"
  absent: "{{ if not ("other" | lookup "v1" "Service" "shop") }}yes{{ end }}"
  listed: "{{ range (lookup "v1" "Service" "shop" "").items }}{{ .metadata.name }}{{ end }}"
  value: {{ tpl .Values.text . | quote }}
  verbatim: {{ .Values.text | quote }}
"#;
    let text = r#"{{ (lookup "v1" "Service" "shop" "db").kind }}"#;
    let packed = config_map("packed") + &format!("data: {{kind: {text} }}");
    fixture
        .chart("app", "")
        .write("app/templates/a.yaml", config_map("a") + template);
    fixture.write("app/values.yaml", json!({"text": text}).to_string());
    fixture.write(
        "app/charts/sub-1.0.0.tgz",
        archive(&[("sub/Chart.yaml", SUB), ("sub/templates/b.yaml", &packed)]),
    );
    let spec =
        json!({"size": 30000000, "": [{"a.b": 1.5}, {}, [], "\"'\\\n\u{1}\u{7f}é}}"], "on": true});
    connect(&mut fixture, json!({"spec": spec}));

    let outcome = fixture.app("app", json!({})).await;
    let mut data = object(&outcome, "a")["data"].take();
    assert_eq!(
        serde_json::from_str::<Value>(data["whole"].take().as_str().unwrap()).unwrap()["spec"],
        spec
    );
    let expected = json!({
        "whole": null,
        "integer": "true",
        "absent": "yes",
        "listed": "db",
        "value": "Service",
        "verbatim": text,
    });
    assert_eq!(
        (data, &object(&outcome, "packed")["data"]["kind"]),
        (expected, &json!("Service"))
    );
    assert_eq!(
        fixture.renderer.runs(),
        5,
        "one for each of three lookups and one text, and the last"
    );
}

#[tokio::test]
async fn an_answer_reaches_no_other_render_and_no_error() {
    let mut fixture = Fixture::new();
    let template = r#"{{ $pin := (lookup "v1" "Secret" (.Values.in | default "shop") "db").data.pin }}
{{ if eq (toString .Values.fail) "always" }}{{ fail (print "bad " (b64dec $pin)) }}{{ end }}
{{ if eq (toString .Values.fail) $pin }}{{ fail "guessed" }}{{ end }}
data: {pin: {{ quote $pin }} }"#;
    fixture
        .chart("app", "")
        .write("app/templates/a.yaml", config_map("a") + template);
    for pin in ["first-pin", "other-pin"] {
        connect(&mut fixture, json!({"data": {"pin": pin}}));
        assert_eq!(
            object(&fixture.app("app", json!({})).await, "a")["data"]["pin"],
            pin
        );
    }
    let with = async |values: &str| {
        fixture
            .app("app", json!({"helm": {"values": values}}))
            .await
    };
    let message = refused(
        with("fail: always").await,
        code::RENDER_FAILED,
        "templates/a.yaml",
    );
    assert!(message.contains("bad ********"), "{message}");
    refused(
        with("fail: other-pin").await,
        code::RENDER_FAILED,
        "its message is not shown",
    );
    refused(
        with("in: bank").await,
        code::DESTINATION_NOT_PERMITTED,
        r#"lookup "v1" "Secret" "bank" "db" failed"#,
    );
}

#[tokio::test]
async fn a_chart_sees_only_the_apis_that_are_served_also_through_kustomize() {
    let mut fixture = Fixture::new();
    let template = r#"{{ $all := .Capabilities }}data:
  seen: >-
    {{ .Capabilities.APIVersions.Has "policy/v1beta1" }} {{ $all.APIVersions.Has "a/v1/B" }}
    {{ $.Capabilities.APIVersions }} {{ tpl .Values.text . }} {{ .Values.APIVersions }}
    {{ $all.KubeVersion.GitVersion }} {{ (lookup "v1" "Service" "shop" "db").kind }}
"#;
    fixture.chart("top/charts/app", "").write(
        "top/charts/app/templates/a.yaml",
        config_map("a") + template,
    );
    let values =
        json!({"text": r#"{{ has "apps/v1" .Capabilities.APIVersions }}"#, "APIVersions": "own"});
    fixture.write("top/charts/app/values.yaml", values.to_string());
    fixture.write(
        "top/kustomization.yaml",
        "helmCharts: [{name: app, releaseName: web}]",
    );
    for path in ["top/charts/app", "top"] {
        connect(&mut fixture, json!({}));
        let mut request = fixture.request(path, json!({}));
        let api_versions = vec!["v1".into(), "a/v1/B".into()];
        request.capabilities = Capabilities {
            kube_version: "v1.34.1".into(),
            api_versions,
        }
        .into();
        let seen = object(&fixture.render(request).await, "a")["data"]["seen"].take();
        assert_eq!(
            seen, "false true [a/v1/B v1] false own v1.34.1 Service",
            "{path}"
        );
    }

    // With no cluster, a chart sees the stable APIs.
    fixture.caller.cluster = None;
    for path in ["top/charts/app", "top"] {
        let seen = object(&fixture.app(path, json!({})).await, "a")["data"]["seen"].to_string();
        assert!(
            seen.starts_with("\"false false [admissionregistration.k8s.io/v1 ")
                && seen.contains("] true own"),
            "{seen}"
        );
    }

    connect(&mut fixture, json!({}));
    // A chart that is given its own APIs has Helm's as well.
    fixture.write(
        "top/kustomization.yaml",
        "helmCharts: [{name: app, releaseName: web, apiVersions: [a/v1/B]}]",
    );
    let seen = object(&fixture.app("top", json!({})).await, "a")["data"]["seen"].to_string();
    assert!(seen.starts_with("\"true true ["), "{seen}");
}
