//! A hub's merge request, rendered and compared for every cluster.

use std::{collections::BTreeSet, fs};

use serde_json::Value;
use tandem_tests::{git::Repo, sandbox::Output};

use crate::review::fixture::{
    Platform, argo, changes, findings, items, object, tenant_engine, text,
};

const CLUSTERS: [&str; 3] = ["east", "north", "west"];
const SETTINGS: &str = "\
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}}
data: {cluster: {{ .Values.cluster }}, level: {{ .Values.level }}}
";

/// One set gives each enrolled cluster each component of a catalogue, from one chart.
struct Hub {
    platform: Platform,
    catalogue: Repo,
}

fn cluster(name: &str, enrolled: &str) -> String {
    let labels =
        format!("labels: {{argocd.argoproj.io/secret-type: cluster, addons: '{enrolled}'}}");
    let keys = format!(
        "stringData: {{name: {name}, server: 'https://{name}.example.com', config: \
         '{{bearerToken: hunter}}'}}"
    );
    object(
        "v1",
        "Secret",
        &format!("name: {name}, namespace: argocd, {labels}"),
        &keys,
    )
}

impl Hub {
    fn new() -> Self {
        let platform = Platform::with(&[(
            "clusters.yaml",
            &CLUSTERS.map(|name| cluster(name, "yes")).concat(),
        )]);
        let catalogue = platform.git.repo("catalogue");
        catalogue.write(
            "chart/Chart.yaml",
            "{apiVersion: v2, name: addon, version: 1.0.0}",
        );
        catalogue
            .write("chart/values.yaml", "level: info")
            .write("chart/templates/settings.yaml", SETTINGS);
        catalogue.write("components/dns.json", r#"{"component": "dns"}"#);
        catalogue
            .write("components/logs.json", r#"{"component": "logs"}"#)
            .commit("Start");
        let hub = Self {
            platform,
            catalogue,
        };
        hub.declare("");
        hub.platform.repo.commit("Add the set");
        hub
    }

    fn declare(&self, policy: &str) {
        self.declare_with(&format!("syncPolicy: {{{policy}}}"));
    }

    /// `more` are fields of the set's `spec`.
    fn declare_with(&self, more: &str) {
        let url = self.catalogue.url();
        let generators = format!(
            "generators: [{{matrix: {{generators: [{{clusters: {{selector: {{matchLabels: \
             {{addons: 'yes'}}}}}}}}, {{git: {{repoURL: '{url}', revision: HEAD, files: [{{path: \
             'components/*.json'}}]}}}}]}}}}]"
        );
        let template = "template: {metadata: {name: '{{component}}-{{name}}', \
            labels: {site: '{{name}}'}}, spec: {project: addons, \
            source: {repoURL: '@', path: chart, helm: {parameters: [{name: cluster, \
            value: '{{name}}'}]}}, destination: {server: '{{server}}', namespace: addons}, \
            syncPolicy: {automated: {prune: true}}}}";
        let set = format!("{generators}, {}, {more}", template.replace('@', &url));
        let project =
            format!("sourceRepos: ['{url}'], destinations: [{{server: '*', namespace: addons}}]");
        self.platform.repo.write(
            "addons.yaml",
            argo("ApplicationSet", "addons", &set) + &argo("AppProject", "addons", &project),
        );
    }

    /// Runs a command on both checkouts as they are on disk.
    async fn run(&self, arguments: &str) -> Output {
        let head = self.platform.render("head", "").await;
        tenant_engine(
            &self.catalogue,
            &format!(
                "{arguments} --platform {head} --checkout {}=.",
                self.catalogue.url()
            ),
        )
        .await
    }

    async fn diff(&self, format: &str) -> Output {
        let base = self.platform.render("base", "--revision HEAD").await;
        self.run(&format!(
            "diff --base-platform {base} --base HEAD -o {format}"
        ))
        .await
        .exits(1)
    }
}

fn of_kind(report: &Value, kind: &str) -> Vec<String> {
    changes(report)
        .into_iter()
        .filter(|change| change.contains(kind))
        .collect()
}

#[tokio::test]
async fn everything_is_rendered_and_a_change_to_all_apps_is_shown_once() {
    let hub = Hub::new();
    let objects = hub.run("render").await.exits(0).objects();
    let rendered: Vec<_> = objects
        .iter()
        .map(|it| format!("{} {}", it.name(), it.text("/data/cluster")))
        .collect();
    let expected = CLUSTERS
        .map(|cluster| ["dns", "logs"].map(|name| format!("{name}-{cluster} {cluster}")))
        .concat();
    assert_eq!(rendered, expected);

    hub.catalogue.write("chart/values.yaml", "level: debug");
    let report = hub.diff("json").await.json();
    assert_eq!(
        (
            items(&report["changes"]).len(),
            &report["changes"][0]["count"]
        ),
        (1, &6.into()),
        "{report}"
    );
    let page = hub.diff("markdown").await.stdout;
    assert!(
        page.matches("+  level: debug").count() == 1 && page.contains("6 to update"),
        "{page}"
    );
}

#[tokio::test]
async fn a_label_enrols_a_cluster_and_a_claim_there_refuses_its_app() {
    let hub = Hub::new();
    hub.platform
        .repo
        .write("south.yaml", cluster("south", "no"))
        .commit("Register a cluster");
    hub.platform
        .repo
        .write("south.yaml", cluster("south", "yes"));
    let expected = [
        "Application dns-south",
        "Application logs-south",
        "ConfigMap dns-south south",
        "ConfigMap logs-south south",
    ];
    assert_eq!(
        changes(&hub.diff("json").await.json()),
        expected.map(|change| format!("create {change}"))
    );

    hub.catalogue.write(
        ".git/south",
        object("v1", "ConfigMap", "name: dns-south, namespace: addons", ""),
    );
    let report = hub
        .run("vet --cluster south --claims south=.git/south -o json")
        .await
        .exits(1)
        .json();
    assert!(
        findings(&report).len() == 1
            && findings(&report)[0] == "error TDM5011 chart/templates/settings.yaml:2",
        "{report}"
    );
    assert!(
        hub.run("vet --claims suoth=.git/south")
            .await
            .exits(2)
            .stderr
            .contains("they deploy to east, north, south")
    );
    assert!(
        hub.run("vet --claims south=.git/south")
            .await
            .stdout
            .contains("owns on east, north, west is not known")
    );
}

#[tokio::test]
async fn a_sets_deletions_follow_its_policy_and_its_limit() {
    let hub = Hub::new();
    hub.platform.repo.write(
        "clusters.yaml",
        cluster("east", "yes") + &cluster("north", "yes"),
    );
    let report = hub.diff("json").await.json();
    assert_eq!(
        of_kind(&report, "dns"),
        [
            "delete Application dns-west",
            "delete ConfigMap dns-west west"
        ]
    );

    hub.platform
        .repo
        .write("clusters.yaml", cluster("east", "yes"));
    let report = hub.diff("json").await.json();
    assert!(
        changes(&report).len() == 8 && changes(&report).iter().all(|it| it.starts_with("hold")),
        "{report}"
    );

    hub.declare("applicationsSync: create-update");
    let report = hub.diff("json").await.json();
    assert_eq!(
        of_kind(&report, "dns"),
        [
            "release Application dns-north",
            "release Application dns-west"
        ]
    );

    hub.declare("preserveResourcesOnDeletion: true");
    hub.platform.repo.write(
        "clusters.yaml",
        cluster("east", "yes") + &cluster("north", "yes"),
    );
    let report = hub.diff("json").await.json();
    assert_eq!(
        of_kind(&report, "dns-west"),
        [
            "delete Application dns-west",
            "release ConfigMap dns-west west"
        ]
    );

    hub.platform
        .repo
        .write("clusters.yaml", cluster("east", "yes"));
    hub.platform.repo.commit("Keep the objects");
    hub.platform.repo.remove("addons.yaml");
    let report = hub.diff("json").await.json();
    assert_eq!(
        of_kind(&report, "dns"),
        [
            "delete Application dns-east",
            "release ConfigMap dns-east east"
        ]
    );
}

#[tokio::test]
async fn a_bad_element_is_named_and_deletes_nothing() {
    let hub = Hub::new();
    hub.catalogue.write("components/logs.json", "{");
    let report = hub.diff("json").await.json();
    assert!(
        changes(&report).is_empty()
            && text(&report["findings"][0]["message"]).contains("logs.json"),
        "{report}"
    );
    assert!(
        findings(&report)
            .iter()
            .all(|finding| finding.starts_with("error TDM550")),
        "{report}"
    );
}

#[tokio::test]
async fn a_fault_in_every_app_is_reported_once_at_its_line_in_the_template() {
    let hub = Hub::new();
    hub.catalogue.write(
        "chart/templates/settings.yaml",
        SETTINGS.replace("\ndata:", "\ndtaa:"),
    );
    let report = hub.run("vet -o json").await.exits(1).json();
    assert_eq!(
        findings(&report),
        ["error TDM5901 chart/templates/settings.yaml:4"]
    );
    assert_eq!(items(&report["findings"][0]["places"]).len(), 6);
}

#[tokio::test]
async fn a_catalogue_that_cannot_be_fetched_gives_no_verdict() {
    let hub = Hub::new();
    let head = hub.platform.render("head", "").await;
    hub.catalogue.fail();
    for command in [
        "vet".into(),
        format!("diff --allow-changes --base-platform {head}"),
    ] {
        let output = tenant_engine(&hub.catalogue, &format!("{command} --platform {head}"))
            .await
            .exits(2);
        assert!(
            output.stdout.contains("error: addons.yaml") && output.stdout.contains("TDM2001"),
            "{output}"
        );
    }
}

#[tokio::test]
async fn under_a_rollout_each_change_names_its_step_and_pruning_continues() {
    let hub = Hub::new();
    let step = |site: &str| {
        format!("{{matchExpressions: [{{key: site, operator: In, values: [{site}]}}]}}")
    };
    hub.declare_with(&format!(
        "strategy: {{type: RollingSync, rollingSync: {{steps: [{}, {}]}}}}",
        step("west"),
        step("east")
    ));
    hub.platform.repo.commit("Roll out in order");
    hub.catalogue
        .write(
            "chart/templates/old.yaml",
            SETTINGS.replace(".Name }}", ".Name }}-old"),
        )
        .commit("Add one");
    hub.catalogue
        .remove("chart/templates/old.yaml")
        .write("chart/values.yaml", "level: debug");
    let report = hub.diff("json").await.json();
    let words = |it: &Value| {
        [&it["action"], &it["objects"][0]["cluster"], &it["reason"]]
            .map(text)
            .join(" ")
    };
    let found: BTreeSet<_> = items(&report["changes"]).iter().map(words).collect();
    let expected = [
        "delete east ",
        "delete west ",
        "hold north until a sync with pruning",
        "update east in step 2 of its set's rollout",
        "update north at the next manual sync, since no step of its set's rollout selects it",
        "update west in step 1 of its set's rollout",
    ];
    assert_eq!(Vec::from_iter(found), expected);
}

#[tokio::test]
async fn a_narrower_project_is_shown_to_break_every_app_in_one_finding() {
    let hub = Hub::new();
    let project = format!(
        "sourceRepos: ['{}'], destinations: [{{server: '*', namespace: other}}]",
        hub.catalogue.url()
    );
    let all = fs::read_to_string(hub.platform.repo.path().join("addons.yaml")).unwrap();
    let (set, _) = all.rsplit_once("---").unwrap();
    hub.platform.repo.write(
        "addons.yaml",
        set.to_owned() + &argo("AppProject", "addons", &project),
    );
    let shown = hub.diff("text").await.stdout;
    assert!(
        shown.contains("[TDM5311]\n  6 times: in dns-east on east, "),
        "{shown}"
    );
    assert!(
        shown.ends_with("Compared 6 Applications on 3 clusters: 1 error.\n"),
        "{shown}"
    );
}

#[tokio::test]
async fn a_charts_file_that_helm_cannot_read_is_named_with_the_cause() {
    let hub = Hub::new();
    hub.catalogue.write(
        "chart/values.yaml",
        "# Defaults\nlevel:\u{a0}info\nmore: 1\n",
    );
    let report = hub.run("vet --cluster east -o json").await.exits(1).json();
    assert_eq!(findings(&report), ["error TDM1202 chart/values.yaml:2"]);
    assert!(
        text(&report["findings"][0]["message"]).contains("no-break space"),
        "{report}"
    );
}
