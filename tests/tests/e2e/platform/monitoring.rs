//! The alert rules and the dashboard, against what the engines export. `running.rs` runs the
//! scenario.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    sync::LazyLock,
};

use anyhow::{Context, Result, ensure};
use regex::Regex;
use serde_json::{Value, json};
use tandem_manifest::{Object, yaml};
use tandem_tests::{
    platform::{TENANT_NAMESPACE, checkout},
    sandbox::{Engine, Program, Sandbox, TIMEOUT, scratch, within},
};

/// Prometheus adds it to every series.
const TARGET_LABEL: &str = "instance";

/// For each metric, each label's values.
type Exported = BTreeMap<String, BTreeMap<String, BTreeSet<String>>>;

struct Query {
    expression: String,
    /// The legend or the annotations, which name the result's labels.
    text: String,
}

fn queries() -> Result<Vec<Query>> {
    let mut queries = Vec::new();
    let rules = fs::read(checkout().join("docs/alerts.yaml"))?;
    let rules = yaml::documents("alerts.yaml", &rules)
        .ok()
        .context("it is not YAML")?;
    let dashboard = fs::read(checkout().join("docs/dashboard.json"))?;
    for (document, outer, inner, text) in [
        (rules[0].value.clone(), "/groups", "/rules", "annotations"),
        (
            serde_json::from_slice(&dashboard)?,
            "/panels",
            "/targets",
            "legendFormat",
        ),
    ] {
        let before = queries.len();
        for group in Object(document).list(outer) {
            for item in Object(group.clone()).list(inner) {
                queries.push(Query {
                    expression: item["expr"].as_str().context("it has no expr")?.into(),
                    text: item[text].to_string(),
                });
            }
        }
        ensure!(queries.len() > before, "{outer} has no queries");
    }
    Ok(queries)
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

static SERIES: LazyLock<Regex> = LazyLock::new(|| regex(r"(tandem_\w+)(?:\{([^}]*)\})?"));
static MATCHER: LazyLock<Regex> = LazyLock::new(|| regex(r#"(\w+)(?:=|!=|=~|!~)"([^"]*)""#));
static GROUPING: LazyLock<Regex> = LazyLock::new(|| regex(r"(?:by|on|without) \(([^)]*)\)"));
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| regex(r"\{\{ ?(?:\$labels\.)?(\w+) ?\}\}"));

/// The first two groups of each match.
fn captures<'a>(pattern: &Regex, text: &'a str) -> Vec<[&'a str; 2]> {
    let groups =
        |found: regex::Captures<'a>| [1, 2].map(|n| found.get(n).map_or("", |it| it.as_str()));
    pattern.captures_iter(text).map(groups).collect()
}

fn exported(metrics: &str) -> Exported {
    let mut exported = Exported::new();
    let samples = metrics.lines().filter(|line| !line.starts_with('#'));
    for [name, labels] in samples.flat_map(|line| captures(&SERIES, line)) {
        let metric = exported.entry(name.into()).or_default();
        for [label, value] in captures(&MATCHER, labels) {
            metric.entry(label.into()).or_default().insert(value.into());
        }
    }
    exported
}

/// What a query uses that does not exist. A value that no series has now must be in the `manual`.
fn unknown_in(query: &Query, exported: &Exported, manual: &str) -> Vec<String> {
    let mut unknown = Vec::new();
    let mut labels = BTreeSet::from([TARGET_LABEL]);
    for [name, matchers] in captures(&SERIES, &query.expression) {
        let Some(metric) = exported.get(name) else {
            unknown.push(name.into());
            continue;
        };
        labels.extend(metric.keys().map(String::as_str));
        for [label, values] in captures(&MATCHER, matchers) {
            for value in values.split('|') {
                let is_documented = manual.contains(&format!("`{value}`"));
                if !metric
                    .get(label)
                    .is_some_and(|seen| seen.contains(value) || is_documented)
                {
                    unknown.push(format!("{name}{{{label}={value}}}"));
                }
            }
        }
    }
    let grouped = captures(&GROUPING, &query.expression);
    let shown = captures(&PLACEHOLDER, &query.text);
    for [list, _] in grouped.into_iter().chain(shown) {
        let names = list.split(", ").filter(|label| !labels.contains(label));
        unknown.extend(names.map(|label| format!("{label} in {}", query.expression)));
    }
    unknown
}

/// The platform must have retained data. The other series that appear only at need are made here.
pub async fn the_engines_export_what_the_queries_use(
    cluster: &Sandbox,
    engines: &[Engine; 2],
) -> Result<()> {
    let metadata = json!({"name": "monitored", "namespace": TENANT_NAMESPACE});
    let app = json!({
        "project": "absent",
        "source": {"repoURL": "/absent", "path": "."},
        "destination": {"name": "absent"},
    });
    let set = json!({
        "generators": [{"list": {"elements": []}}],
        "template": {"metadata": {"name": "none"}, "spec": app},
    });
    let objects = [("Application", app), ("ApplicationSet", set)];
    for (kind, spec) in &objects {
        let api_version = "argoproj.io/v1alpha1";
        let object =
            json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec});
        cluster.create(&Object(object)).await?;
    }
    let reposync = "{apiVersion: configsync.gke.io/v1beta1, kind: RepoSync, \
                    metadata: {name: monitored}, spec: {}}";
    cluster.apply_in("tenant-storefront", reposync).await?;
    cluster
        .delete("Service", "tenant-storefront", "web")
        .await?;

    let queries = queries()?;
    let pages = [
        "reference/application",
        "reference/health",
        "guides/monitoring",
    ]
    .map(|page| fs::read_to_string(checkout().join(format!("docs/{page}.md"))));
    let manual: String = pages.into_iter().collect::<Result<_, _>>()?;
    let found = within(TIMEOUT, "all that is used is exported", async || {
        let found = exported(&(engines[0].metrics().await? + &engines[1].metrics().await?));
        let unknown = queries
            .iter()
            .flat_map(|it| unknown_in(it, &found, &manual));
        let unknown: Vec<_> = unknown.collect();
        ensure!(unknown.is_empty(), "{unknown:#?}");
        Ok(found)
    })
    .await?;
    let wrong = Query {
        expression: r#"sum by (team) (tandem_none + tandem_app_info{health_status="Ill"})"#.into(),
        text: "{{owner}}".into(),
    };
    assert_eq!(unknown_in(&wrong, &found, &manual).len(), 4);
    cluster
        .delete("RepoSync", "tenant-storefront", "monitored")
        .await?;
    cluster
        .wait_gone("RepoSync", "tenant-storefront", "monitored")
        .await?;
    for (kind, _) in objects {
        cluster.delete(kind, TENANT_NAMESPACE, "monitored").await?;
        cluster
            .wait_gone(kind, TENANT_NAMESPACE, "monitored")
            .await?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs promtool; run .ci/monitoring"]
async fn prometheus_parses_every_query() -> Result<()> {
    let rule = |(index, query): (usize, Query)| {
        let expression = query.expression.replace("$__rate_interval", "5m");
        json!({"record": format!("query_{index}"), "expr": expression})
    };
    let rules: Value = queries()?.into_iter().enumerate().map(rule).collect();
    let folder = scratch("rules");
    let path = folder.path().join("rules.yaml");
    fs::write(
        &path,
        json!({"groups": [{"name": "all", "rules": rules}]}).to_string(),
    )?;
    let promtool = Program::at(env::var("TANDEM_PROMTOOL")?);
    promtool.args(["check", "rules"]).arg(path).succeeds().await;
    Ok(())
}
