//! `engine-root vet`.

use serde_json::json;
use tandem_tests::{platform::checkout, sandbox::Program};

use crate::review::fixture::{Platform, argo, findings, object, tenant, text};

const DEPLOYMENT: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
  namespace: kube-system
spec:
  replcas: 2
  template:
    spec:
      containers:
        - name: agent
          ports:
            - containerPort: \"80\"
";

#[tokio::test]
async fn the_example_platform_has_no_findings() {
    let vet = Program::root()
        .arg("vet")
        .arg(checkout().join("platform-repo"))
        .arg("--strict");
    let output = vet.succeeds().await;
    assert!(
        output.ends_with("no findings.\n") && !output.contains("note"),
        "{output}"
    );
}

#[tokio::test]
async fn one_run_reports_faults_of_every_sort_at_their_lines() {
    let needs = |name: &str, other: &str| {
        let annotation =
            format!("config.kubernetes.io/depends-on: /namespaces/default/ConfigMap/{other}");
        object(
            "v1",
            "ConfigMap",
            &format!("name: {name}, namespace: default, annotations: {{{annotation}}}"),
            "",
        )
    };
    let twice = object("v1", "Namespace", "name: tools", "").repeat(2);
    let sync = "spec: {git: {repo: 'https://git.example.com/a', auth: none}, overide: {}}";
    let platform = Platform::with(&[
        ("agent.yaml", DEPLOYMENT),
        (
            "app.yaml",
            &argo(
                "Application",
                "a",
                "project: a, destination: {}, syncPolicy: {automatd: {}}",
            ),
        ),
        ("circle.yaml", &(needs("a", "b") + &needs("b", "a"))),
        (
            "scope.yaml",
            &object("v1", "Namespace", "name: a, namespace: b", ""),
        ),
        (
            "sync.yaml",
            &object(
                "configsync.gke.io/v1beta1",
                "RootSync",
                "name: a, namespace: default",
                sync,
            ),
        ),
        ("twice.yaml", &twice),
    ]);
    let expected = [
        "error TDM5901 agent.yaml:7",
        "error TDM5902 agent.yaml:13",
        "error TDM5901 app.yaml:2",
        "error TDM4005 circle.yaml:2",
        "error TDM4005 circle.yaml:4",
        "error TDM4001 sync.yaml:2",
        "error TDM4002 twice.yaml:4",
        "warning TDM5904 scope.yaml:2",
    ];
    assert_eq!(
        findings(&platform.run("vet . -o json").await.exits(1).json()),
        expected
    );
    let annotations = platform
        .run("vet agent.yaml -o github")
        .await
        .exits(1)
        .stdout;
    assert!(
        annotations.starts_with("::error file=agent.yaml,line=7,title=TDM5901::Deployment"),
        "{annotations}"
    );
    assert!(!platform.run("vet .").await.stdout.contains('\u{1b}'));
}

#[tokio::test]
async fn a_file_gives_the_same_findings_however_it_is_saved_and_one_that_is_not_read_is_named() {
    let windows = format!("\u{feff}{}", DEPLOYMENT.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let platform = Platform::with(&[("Équipe 1, EU/b.yaml.txt", DEPLOYMENT)]);
    for content in [windows.into_bytes(), utf16] {
        platform.repo.write("Équipe 1, EU/a.yml", content);
        let expected = [
            "error TDM5901 @/a.yml:7",
            "error TDM5902 @/a.yml:13",
            "warning TDM5906 @/b.yaml.txt:1",
        ];
        let report = platform.run("vet . -o json").await.exits(1).json();
        assert_eq!(
            findings(&report),
            expected.map(|finding| finding.replace('@', "Équipe 1, EU"))
        );
    }
}

#[tokio::test]
async fn what_a_paste_leaves_in_a_file_is_named_at_its_line() {
    let platform = Platform::with(&[
        (
            "a.yaml",
            &DEPLOYMENT.replace("apiVersion: ", "apiVersion:\u{a0}"),
        ),
        (
            "b.yaml",
            &format!("# From the wiki\n```yaml\n{DEPLOYMENT}```\n"),
        ),
    ]);
    let shown = platform.run("vet .").await.exits(1).stdout;
    for expected in [
        "a.yaml:1: invalid YAML: this line has a no-break space",
        "b.yaml:2: invalid YAML: this line is a Markdown",
    ] {
        assert!(shown.contains(expected), "{shown}");
    }
}

#[tokio::test]
async fn tenants_are_checked_alone_and_against_each_other() {
    let overlapping = tenant("thief", "").replace("[thief]", "[shop]");
    let platform = Platform::with(&[
        ("a.yaml", &tenant("shop", "")),
        ("b.yaml", &overlapping),
        ("c.yaml", &tenant("c", "repo: []")),
    ]);
    let found = findings(&platform.run("vet . -o json").await.exits(1).json());
    assert!(
        found.iter().any(|it| it.starts_with("error TDM4502"))
            && found.contains(&"error TDM4501 c.yaml:7".into()),
        "{found:?}"
    );
}

#[tokio::test]
async fn each_cluster_is_checked_and_a_shared_fault_is_reported_once() {
    let only = |clusters: &str, body: &str| {
        let annotations =
            format!("annotations: {{configsync.gke.io/cluster-name-selector: '{clusters}'}}");
        object(
            "v1",
            "ConfigMap",
            &format!("name: a, namespace: default, {annotations}"),
            body,
        )
    };
    let platform = Platform::with(&[
        ("a.yaml", &only("east,west", "date: {}")),
        ("b.yaml", &only("west,lab", "")),
    ]);
    let report = platform.run("vet . -o json").await.exits(1).json();
    assert_eq!(
        findings(&report),
        ["error TDM5901 a.yaml:2", "error TDM4002 b.yaml:2"]
    );
    assert_eq!(
        report["findings"][0]["places"],
        json!([{"cluster": "east"}, {"cluster": "west"}])
    );
    assert_eq!(
        report["findings"][1]["places"],
        json!([{"cluster": "west"}])
    );
    platform.run("vet . --cluster-name lab").await.exits(0);
}

#[tokio::test]
async fn a_custom_kind_is_checked_against_its_crd_or_else_named_as_unchecked() {
    let schema =
        "{type: object, properties: {spec: {type: object, properties: {size: {type: integer}}}}}";
    let spec = format!(
        "spec: {{group: example.com, scope: Namespaced, names: {{kind: Widget, plural: widgets}}, \
         versions: [{{name: v1, served: true, storage: true, schema: {{openAPIV3Schema: \
         {schema}}}}}]}}"
    );
    let platform = Platform::with(&[
        (
            "crds/widget.yaml",
            &object(
                "apiextensions.k8s.io/v1",
                "CustomResourceDefinition",
                "name: widgets.example.com",
                &spec,
            ),
        ),
        (
            "main/a.yaml",
            &object(
                "example.com/v1",
                "Widget",
                "name: a, namespace: default",
                "spec: {size: big}",
            ),
        ),
    ]);
    for arguments in ["vet . -o json", "vet main --crds crds -o json"] {
        assert_eq!(
            findings(&platform.run(arguments).await.exits(1).json()),
            ["error TDM5902 main/a.yaml:2"]
        );
    }
    assert!(
        platform
            .run("vet main")
            .await
            .exits(0)
            .stdout
            .contains("fields of Widget.example.com")
    );
}

#[tokio::test]
async fn each_common_mistake_is_a_warning_and_its_correct_form_is_not() {
    let project = |spec: &str| argo("AppProject", "team", spec);
    let set = |generator: &str, project: &str, namespace: &str| {
        let template = format!(
            "metadata: {{name: a}}, spec: {{project: '{project}', destination: {{namespace: \
             '{namespace}'}}}}"
        );
        let git = format!(
            "git: {{repoURL: 'https://git.example.com/teams', {generator}: [{{path: '*'}}]}}"
        );
        let generators = format!(
            "[{{matrix: {{generators: [{{{git}}}, {{list: {{elements: [{{env: a}}]}}}}]}}}}]"
        );
        argo(
            "ApplicationSet",
            "teams",
            &format!("generators: {generators}, template: {{{template}}}"),
        )
    };
    let binding = |name: &str| {
        let body = format!(
            "roleRef: {{name: view}}, subjects: [{{kind: ServiceAccount, namespace: argocd, name: \
             {name}}}]"
        );
        object(
            "rbac.authorization.k8s.io/v1",
            "ClusterRoleBinding",
            "name: a",
            &body,
        )
    };
    let policy = "[{group: networking.k8s.io, kind: NetworkPolicy}]";
    let cases = [
        (
            "TDM5910",
            project("sourceRepos: ['*']"),
            project("sourceRepos: ['https://git.example.com/team/*']"),
        ),
        (
            "TDM5911",
            project("destinations: [{namespace: '!kube-system'}]"),
            project("destinations: [{namespace: a}]"),
        ),
        (
            "TDM5912",
            set("files", "{{ team }}", "a"),
            set("files", "{{ env }}", "{{ path.basename }}"),
        ),
        (
            "TDM5912",
            set("files", "a", "x-{{target.name}}"),
            set("directories", "a", "{{path.basename}}"),
        ),
        (
            "TDM5912",
            set("directories", "{{path[1]}}", "a"),
            set("directories", "{{env}}", "a"),
        ),
        (
            "TDM5913",
            project(&format!("clusterResourceBlacklist: {policy}")),
            project(&format!("namespaceResourceBlacklist: {policy}")),
        ),
        (
            "TDM5914",
            tenant("shop", "").replace("quota: {requests.cpu: 2}", ""),
            tenant("shop", ""),
        ),
        ("TDM5915", binding("engine-tenant"), binding("backup")),
    ];
    let platform = Platform::with(&[("a.yaml", "")]);
    for (code, faulty, correct) in cases {
        for (manifests, expected) in [(faulty, vec![code]), (correct, vec![])] {
            platform.repo.write(
                "a.yaml",
                manifests.clone() + &object("v1", "Namespace", "name: argocd", ""),
            );
            let found = findings(&platform.run("vet . -o json").await.exits(0).json());
            assert_eq!(
                found
                    .iter()
                    .filter_map(|it| it.split(' ').nth(1))
                    .collect::<Vec<_>>(),
                expected,
                "{manifests}"
            );
        }
    }
}

#[tokio::test]
async fn warnings_fail_only_when_strict_and_only_a_reviews_own_codes_can_be_ignored() {
    let platform = Platform::with(&[(
        "a.yaml",
        &object("v1", "ConfigMap", "name: a, namespace: shpo", ""),
    )]);
    let report = platform.run("vet . -o json").await.exits(0).json();
    assert!(
        text(&report["findings"][0]["message"])
            .contains("shpo, which this repository does not declare")
    );
    platform.run("vet . --strict").await.exits(1);
    platform
        .run("vet . --strict --ignore TDM5905")
        .await
        .exits(0);
    assert!(
        platform
            .run("vet . --ignore TDM4002")
            .await
            .exits(2)
            .stderr
            .contains("cannot be ignored")
    );
    let waived =
        "name: a, namespace: shpo, annotations: {tandem.gitops/vet-ignore: 'TDM5905, TDM4002'}";
    platform
        .repo
        .write("a.yaml", object("v1", "ConfigMap", waived, ""));
    platform.run("vet . --strict").await.exits(0);
    platform
        .repo
        .write("b.yaml", object("v1", "ConfigMap", waived, ""));
    platform.run("vet .").await.exits(1);
    platform.run("vet nowhere").await.exits(2);
}

#[tokio::test]
async fn a_sets_generators_template_and_source_are_checked_field_by_field() {
    let set = "\
apiVersion: argoproj.io/v1alpha1
kind: ApplicationSet
metadata: {name: a, namespace: argocd}
spec:
  generators:
    - matrix:
        generators:
          - list: {elements: [{any: thing}]}
          - clusters: {selector: {matchLabel: {a: b}}}
  template:
    metadata: {name: '{{name}}'}
    spec:
      source:
        helm: {valuesFiles: [a.yaml], valuesObject: {any: thing}}
      syncPolicy: {automated: {prune: '{{prune}}'}}
";
    let platform = Platform::with(&[("a.yaml", set)]);
    let expected = [
        "TDM5901 a.yaml:9",
        "TDM5903 a.yaml:12",
        "TDM5901 a.yaml:14",
        "TDM5902 a.yaml:15",
    ];
    assert_eq!(
        findings(&platform.run("vet a.yaml -o json").await.exits(1).json()),
        expected.map(|it| format!("error {it}"))
    );
}
