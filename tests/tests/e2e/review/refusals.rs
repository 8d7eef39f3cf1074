//! What `vet` says that a cluster would refuse or ignore.

use std::collections::BTreeSet;

use anyhow::Result;
use http::Method;
use serde_json::{Value, json};
use tandem_manifest::{kinds, yaml};
use tandem_tests::{
    root::Root,
    sandbox::{Program, Sandbox, unique},
};

use crate::review::fixture::{Platform, argo, findings, items, object, tenant, text};

/// A Pod that meets `restricted`.
const POD: &str = "
spec:
  securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: a
      image: a
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
";

/// Merge patches of [`POD`], each with the JSON pointer that it applies at.
const PATCHES: [(&str, &str); 33] = [
    ("", "{}"),
    (
        "",
        "{metadata: {annotations: {container.apparmor.security.beta.kubernetes.io/a: unconfined}}}",
    ),
    ("/spec", "{hostNetwork: true}"),
    ("/spec", "{hostPID: false, hostIPC: true}"),
    ("/spec", "{volumes: [{name: a, hostPath: {path: /a}}]}"),
    (
        "/spec",
        "{volumes: [{name: a, nfs: {server: a, path: /a}}]}",
    ),
    (
        "/spec",
        "{volumes: [{name: a}, {name: b, secret: {secretName: b}}]}",
    ),
    ("/spec", "{initContainers: [{name: b, image: b}]}"),
    (
        "/spec",
        "{os: {name: windows}, securityContext: {seccompProfile: null}, containers: [{name: a, image: a}]}",
    ),
    ("/spec/securityContext", "{runAsNonRoot: null}"),
    ("/spec/securityContext", "{runAsUser: 0}"),
    ("/spec/securityContext", "{runAsUser: 1000}"),
    ("/spec/securityContext", "{seccompProfile: null}"),
    (
        "/spec/securityContext",
        "{seccompProfile: {type: Unconfined}}",
    ),
    (
        "/spec/securityContext",
        "{appArmorProfile: {type: Unconfined}}",
    ),
    (
        "/spec/securityContext",
        "{seLinuxOptions: {type: container_t, level: s0}}",
    ),
    ("/spec/securityContext", "{seLinuxOptions: {type: spc_t}}"),
    ("/spec/securityContext", "{seLinuxOptions: {user: root}}"),
    (
        "/spec/securityContext",
        "{sysctls: [{name: net.ipv4.tcp_rmem, value: '1'}]}",
    ),
    (
        "/spec/securityContext",
        "{sysctls: [{name: kernel.msgmax, value: '1'}]}",
    ),
    (
        "/spec/containers/0",
        "{ports: [{containerPort: 80, hostPort: 80}]}",
    ),
    (
        "/spec/containers/0",
        "{ports: [{containerPort: 80, name: fifteen-letters}]}",
    ),
    (
        "/spec/containers/0",
        "{ports: [{containerPort: 80, name: sixteen-letters1}]}",
    ),
    (
        "/spec/containers/0",
        "{livenessProbe: {tcpSocket: {port: 80, host: db}}}",
    ),
    ("/spec/containers/0", "{securityContext: null}"),
    (
        "/spec/containers/0/securityContext",
        "{allowPrivilegeEscalation: null, privileged: true}",
    ),
    (
        "/spec/containers/0/securityContext",
        "{allowPrivilegeEscalation: true}",
    ),
    (
        "/spec/containers/0/securityContext",
        "{runAsNonRoot: false}",
    ),
    (
        "/spec/containers/0/securityContext",
        "{procMount: Unmasked}",
    ),
    (
        "/spec/containers/0/securityContext",
        "{capabilities: {add: [NET_BIND_SERVICE]}}",
    ),
    (
        "/spec/containers/0/securityContext",
        "{capabilities: {add: [CHOWN]}}",
    ),
    (
        "/spec/containers/0/securityContext",
        "{capabilities: {add: [NET_ADMIN]}}",
    ),
    (
        "/spec/containers/0/securityContext",
        "{capabilities: {drop: [NET_RAW]}}",
    ),
];

fn parse(text: &str) -> Value {
    yaml::parse("a test", text.as_bytes()).unwrap()
}

fn merge(value: &mut Value, patch: &Value) {
    match (value.as_object_mut(), patch.as_object()) {
        (Some(fields), Some(changes)) => {
            for (key, change) in changes {
                merge(fields.entry(key).or_insert(Value::Null), change);
            }
        }
        _ => *value = patch.clone(),
    }
}

#[tokio::test]
async fn vet_refuses_exactly_the_pods_and_sizes_that_the_api_server_refuses() -> Result<()> {
    let cluster = Sandbox::shared().await;
    let mut namespaces = String::new();
    let mut objects = Vec::new();
    let mut add = |namespace: &str, kind: &str, mut object: Value| {
        let metadata = json!({"name": format!("case-{}", objects.len()), "namespace": namespace});
        merge(
            &mut object,
            &json!({"apiVersion": "v1", "kind": kind, "metadata": metadata}),
        );
        objects.push(object);
    };
    let names = ["baseline", "restricted"].map(|level| (level, unique(level)));
    for (level, namespace) in &names {
        let labels = format!(
            "pod-security.kubernetes.io/enforce: {level}, \
             pod-security.kubernetes.io/enforce-version: v1.34"
        );
        let metadata = format!("name: {namespace}, labels: {{{labels}}}");
        namespaces += &object("v1", "Namespace", &metadata, "");
        let metadata = format!("name: default, namespace: {namespace}");
        namespaces += &object("v1", "ServiceAccount", &metadata, "");
        for (pointer, patch) in PATCHES {
            let mut pod = parse(POD);
            merge(pod.pointer_mut(pointer).unwrap(), &parse(patch));
            add(namespace, "Pod", pod);
        }
    }
    let namespace = &names[0].1;
    for excess in [0, 1] {
        let value = |bytes: usize| json!({"a": "a".repeat(bytes + excess)});
        add(namespace, "ConfigMap", json!({"data": value(1 << 20)}));
        let annotations = json!({"annotations": value((256 << 10) - 1)});
        add(namespace, "Secret", json!({"metadata": annotations}));
        add(
            namespace,
            "Secret",
            json!({"stringData": {"a".repeat(253 + excess): ""}}),
        );
    }
    cluster.apply(&namespaces).await?;

    let mut refused = BTreeSet::new();
    let platform = Platform::with(&[("namespaces.yaml", &namespaces)]);
    for object in &objects {
        let name = text(&object["metadata"]["name"]);
        let path = format!(
            "/api/v1/namespaces/{}/{}?dryRun=All",
            text(&object["metadata"]["namespace"]),
            kinds::plural(text(&object["kind"]))
        );
        if cluster
            .request(Method::POST, &path, Some(object))
            .await
            .is_err()
        {
            refused.insert(name);
        }
        platform
            .repo
            .write(&format!("{name}.json"), object.to_string());
    }
    let report = platform.run("vet . -o json").await.exits(1).json();
    let found = items(&report["findings"]).iter();
    let reported: BTreeSet<_> = found.map(|it| text(&it["object"]["name"])).collect();
    assert_eq!(reported, refused, "{report:#}");
    assert!(refused.len() > 40 && refused.len() < objects.len() - 20);
    Ok(())
}

#[tokio::test]
async fn a_tenants_level_and_extra_kinds_are_checked_at_their_lines() {
    let workload = "\
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent, namespace: shop}
spec:
  template:
    spec:
      hostNetwork: true
";
    let extra = "podSecurity: baseline
  extraKinds:
    - {group: networking.k8s.io, kind: NetworkPolicy, resource: networkpolicies}
    - {group: argoproj.io, kind: Application, resource: applications}";
    let platform = Platform::with(&[
        ("agent.yaml", workload),
        (
            "argocd.yaml",
            &object("v1", "Namespace", "name: argocd", ""),
        ),
        ("shop.yaml", &tenant("shop", extra)),
    ]);
    let report = platform.run("vet . -o json").await.exits(1).json();
    let expected = ["error TDM5908 agent.yaml:7", "error TDM5917 shop.yaml:10"];
    assert_eq!(findings(&report), expected);

    platform
        .repo
        .write("agent.yaml", workload.replace("shop", "kube-system"))
        .write(
            "own.yaml",
            argo("AppProject", "own", "sourceNamespaces: [shop]"),
        );
    platform.run("vet . --strict").await.exits(0);
}

#[tokio::test]
async fn a_kustomizations_objects_name_their_files_and_a_file_that_it_omits_is_reported()
-> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let map = |name: &str| object("v1", "ConfigMap", &format!("name: {name}"), "");
    let kustomization = "\
resources: [namespace.yaml, base]
namespace: $NS
namePrefix: prod-
patches: [{path: patch.yaml}]
configMapGenerator: [{name: made, files: [key=embedded.yaml]}]
";
    root.sync(&[
        ("kustomization.yaml", kustomization),
        ("base/kustomization.yaml", "resources: [maps.yaml]"),
        ("base/maps.yaml", &(map("a") + &map("b"))),
        ("base/forgotten.yaml", &map("c")),
        ("patch.yaml", &map("a")),
        ("embedded.yaml", &map("d")),
        ("values.yaml", "replicas: 1"),
        ("tenants/shop.yaml", &tenant("shop", "")),
        ("more/kustomization.yaml", "resources: [e.yaml]"),
        ("more/e.yaml", &map("e")),
    ])
    .await?;
    let explained = Program::root()
        .access(&root.cluster.admin())
        .args(["explain", "cm/prod-b", "-n", &root.ns])
        .args(["--engine-namespace", &root.home])
        .succeeds()
        .await;
    assert!(
        explained.contains("  file        base/maps.yaml:4\n"),
        "{explained}"
    );

    let patch = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndate: {a: b}\n";
    root.repo.write("patch.yaml", patch);
    let path = root.repo.path().to_string_lossy();
    let report = root
        .command(&["vet", &path, "-o", "json"])
        .await
        .exits(1)
        .json();
    let expected = [
        "error TDM5901 patch.yaml:4",
        "warning TDM5909 base/forgotten.yaml:2",
        "warning TDM5909 more/kustomization.yaml:1",
        "warning TDM5909 tenants/shop.yaml:1",
    ];
    assert_eq!(findings(&report), expected);
    Ok(())
}
