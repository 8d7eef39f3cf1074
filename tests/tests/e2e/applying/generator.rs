//! Manifests of the common kinds, and seeded changes to them.

use fastrand::Rng;
use serde_json::{Value, json};
use tandem_manifest::{Object, yaml};

/// A field and the values that it can take, as YAML. `-` leaves it out. A step that is a number is
/// a list's index.
type Choice = (&'static str, &'static [&'static str]);

const METADATA: &[Choice] = &[
    ("metadata/labels", &["-", "null", "{a: x}", "{a: z, b: x}"]),
    (
        "metadata/annotations",
        &["-", "null", "{}", "{note: x}", "{note: z, other: x}"],
    ),
];

const POD: &[Choice] = &[
    ("metadata/annotations", &["-", "null", "{a: x}", "{b: x}"]),
    ("metadata/creationTimestamp", &["-", "null"]),
    ("spec/containers/0/image", &["app:1", "app:2"]),
    (
        "spec/containers/0/args",
        &["-", "null", "[]", "[a]", "[a, b]"],
    ),
    (
        "spec/containers/0/env",
        &[
            "-",
            "null",
            "[]",
            "[{name: A, value: x}]",
            "[{name: A, value: null}, {name: B, value: x}]",
            "[{name: B, value: z}, {name: A, value: x}]",
            "[{name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}, {name: C, value: x}]",
        ],
    ),
    (
        "spec/containers/0/ports",
        &[
            "-",
            "[{containerPort: 80}]",
            "[{containerPort: 80, name: a}, {containerPort: 81}]",
        ],
    ),
    (
        "spec/containers/0/resources",
        &[
            "-",
            "null",
            "{}",
            "{limits: {cpu: 1000m}}",
            "{requests: {cpu: 0.5, memory: 1Gi}}",
        ],
    ),
    (
        "spec/containers/0/livenessProbe",
        &[
            "-",
            "{httpGet: {port: 80}}",
            "{tcpSocket: {port: 80}, periodSeconds: 5}",
            "{exec: {command: [ok]}}",
        ],
    ),
    (
        "spec/containers/0/securityContext",
        &["-", "{}", "{runAsUser: 1}", "{capabilities: {drop: [ALL]}}"],
    ),
    (
        "spec/containers/1",
        &[
            "-",
            "{name: side, image: 'side:1'}",
            "{name: other, image: 'other:1', args: [a]}",
        ],
    ),
    (
        "spec/volumes",
        &[
            "-",
            "[{name: a, emptyDir: {}}]",
            "[{name: a, configMap: {name: a}}]",
            "[{name: b, emptyDir: {}}, {name: a, secret: {secretName: a}}]",
        ],
    ),
    (
        "spec/nodeSelector",
        &["-", "null", "{a: x}", "{a: z, b: x}"],
    ),
    (
        "spec/tolerations",
        &[
            "-",
            "[{operator: Exists}]",
            "[{key: a, operator: Exists}, {operator: Exists}]",
        ],
    ),
    (
        "spec/imagePullSecrets",
        &["-", "null", "[{name: a}]", "[{name: b}, {name: a}]"],
    ),
];

/// kubectl's own merge mangles a list with a repeated key when the list changes, so these lists
/// never do.
const REPEATS: &str =
    "{name: twice, image: 'twice:1', env: [{name: A, value: x}, {name: B, value: $(A)}, \
     {name: A, value: z}],
    ports: [{containerPort: 90, name: x}, {containerPort: 90, name: z}]}";

/// One kind's manifests.
pub struct Family {
    name: &'static str,
    /// What they all have.
    base: &'static str,
    choices: &'static [Choice],
    /// Where the Pod template is, if there is one.
    template: Option<&'static str>,
}

const fn family(name: &'static str, base: &'static str, choices: &'static [Choice]) -> Family {
    Family {
        name,
        base,
        choices,
        template: None,
    }
}

const fn workload(name: &'static str, base: &'static str, choices: &'static [Choice]) -> Family {
    Family {
        name,
        base,
        choices,
        template: Some("spec/template"),
    }
}

const DEPLOYMENT: &str =
    "{apiVersion: apps/v1, kind: Deployment, spec: {selector: {matchLabels: {app: a}}}}";
const DEPLOYMENT_CHOICES: &[Choice] = &[
    ("spec/replicas", &["-", "null", "0", "3"]),
    (
        "spec/strategy",
        &[
            "-",
            "{}",
            "{type: Recreate}",
            "{type: Recreate, rollingUpdate: null}",
            "{rollingUpdate: {maxSurge: 2}}",
        ],
    ),
    ("spec/revisionHistoryLimit", &["-", "2"]),
];

pub static FAMILIES: [Family; 16] = [
    workload("deployment", DEPLOYMENT, DEPLOYMENT_CHOICES),
    workload("repeats", DEPLOYMENT, DEPLOYMENT_CHOICES),
    workload(
        "statefulset",
        "{apiVersion: apps/v1, kind: StatefulSet, \
         spec: {selector: {matchLabels: {app: a}}, serviceName: a,
          volumeClaimTemplates: [{metadata: {name: data, annotations: null},
            spec: {accessModes: [ReadWriteOnce], storageClassName: null, \
                resources: {requests: {storage: 1Gi}}}}]}}",
        &[
            ("spec/replicas", &["-", "2"]),
            (
                "spec/updateStrategy",
                &[
                    "-",
                    "{type: OnDelete}",
                    "{type: RollingUpdate, rollingUpdate: {partition: 1}}",
                ],
            ),
        ],
    ),
    workload(
        "daemonset",
        "{apiVersion: apps/v1, kind: DaemonSet, spec: {selector: {matchLabels: {app: a}}}}",
        &[(
            "spec/updateStrategy",
            &[
                "-",
                "{type: OnDelete}",
                "{rollingUpdate: {maxUnavailable: 2}}",
            ],
        )],
    ),
    Family {
        name: "cronjob",
        base: "{apiVersion: batch/v1, kind: CronJob, spec: {jobTemplate: {spec: {template: {spec: \
         {restartPolicy: Never}}}}}}",
        choices: &[
            ("spec/schedule", &["'0 0 1 1 *'", "'0 0 2 1 *'"]),
            ("spec/suspend", &["-", "true", "false"]),
        ],
        template: Some("spec/jobTemplate/spec/template"),
    },
    family(
        "service",
        "{apiVersion: v1, kind: Service}",
        &[
            (
                "spec",
                &[
                    "{selector: {app: a}, ports: [{port: 80}]}",
                    "{type: ClusterIP, selector: {app: a, b: x}, ports: [{port: 80, name: a, \
                     targetPort: 8080}, {port: 81, name: b}]}",
                    "{type: NodePort, selector: {app: a}, ports: [{port: 80, name: a, nodePort: \
                     null}]}",
                    "{type: LoadBalancer, externalTrafficPolicy: Local, ports: [{port: 81, name: \
                     a}]}",
                    "{type: ExternalName, externalName: a.example.com}",
                ],
            ),
            ("spec/sessionAffinity", &["-", "None", "ClientIP"]),
        ],
    ),
    family(
        "configmap",
        "{apiVersion: v1, kind: ConfigMap}",
        &[
            (
                "data",
                &[
                    "-",
                    "null",
                    "{}",
                    "{a: x}",
                    "{a: '', b: x}",
                    "{a: null, b: z}",
                ],
            ),
            ("binaryData", &["-", "{c: eA==}"]),
        ],
    ),
    family(
        "secret",
        "{apiVersion: v1, kind: Secret, data: {base: eA==}}",
        &[("data/a", &["-", "eA==", "eg==", "''"])],
    ),
    family(
        "account",
        "{apiVersion: v1, kind: ServiceAccount}",
        &[
            ("automountServiceAccountToken", &["-", "null", "false"]),
            (
                "imagePullSecrets",
                &["-", "[{name: a}]", "[{name: a}, {name: b}]", "[{}]"],
            ),
        ],
    ),
    family(
        "claim",
        "{apiVersion: v1, kind: PersistentVolumeClaim,
          spec: {accessModes: [ReadWriteOnce], storageClassName: null, \
              resources: {requests: {storage: 1024Mi}}}}",
        &[],
    ),
    family(
        "ingress",
        "{apiVersion: networking.k8s.io/v1, kind: Ingress}",
        &[
            (
                "spec/defaultBackend",
                &[
                    "{service: {name: a, port: {number: 80}}}",
                    "{service: {name: a, port: {name: a}}}",
                ],
            ),
            (
                "spec/rules",
                &[
                    "-",
                    "[{host: a.example.com}]",
                    "[{host: a.example.com}, {host: b.example.com}]",
                ],
            ),
            ("spec/ingressClassName", &["-", "null", "a"]),
        ],
    ),
    family(
        "budget",
        "{apiVersion: policy/v1, kind: PodDisruptionBudget}",
        &[
            (
                "spec",
                &[
                    "{minAvailable: 1}",
                    "{maxUnavailable: 25%, minAvailable: null}",
                ],
            ),
            ("spec/selector", &["{}", "{matchLabels: {a: x}}"]),
        ],
    ),
    family(
        "autoscaler",
        "{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, spec: {scaleTargetRef: \
         {apiVersion: apps/v1, kind: Deployment, name: absent}}}",
        &[
            ("spec/maxReplicas", &["3", "5"]),
            ("spec/minReplicas", &["-", "2"]),
            (
                "spec/metrics",
                &[
                    "-",
                    "[{type: Resource, resource: {name: memory, target: {type: AverageValue, \
                 averageValue: 1Gi}}}]",
                ],
            ),
            (
                "spec/behavior",
                &["-", "{scaleDown: {stabilizationWindowSeconds: 10}}"],
            ),
        ],
    ),
    family(
        "policy",
        "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, spec: {policyTypes: [Ingress]}}",
        &[
            ("spec/podSelector", &["{}", "{matchLabels: {a: x}}"]),
            (
                "spec/ingress",
                &[
                    "-",
                    "null",
                    "[{}]",
                    "[{ports: [{port: 80}], from: [{podSelector: {}}]}]",
                ],
            ),
        ],
    ),
    family(
        "role",
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role}",
        &[(
            "rules",
            &[
                "-",
                "[]",
                "[{apiGroups: [''], resources: [pods], verbs: [get], resourceNames: null}]",
            ],
        )],
    ),
    family(
        "widget",
        "{apiVersion: WIDGETS, kind: Widget, spec: {}}",
        &[
            ("spec/size", &["-", "null", "1", "2"]),
            (
                "spec/tls",
                &["-", "null", "{}", "{insecure: true}", "{insecure: null}"],
            ),
            (
                "spec/parts",
                &[
                    "-",
                    "null",
                    "[]",
                    "[{name: a, path: null}]",
                    "[{name: b}, {name: a, path: x}]",
                ],
            ),
            (
                "spec/free",
                &["-", "{a: {b: 1}}", "{a: {c: [1, 2]}, d: null}", "{a: 1}"],
            ),
        ],
    ),
];

/// The schemas that the Widgets' spec has, one after another: it gains a default, a list becomes
/// keyed, and a map becomes atomic.
pub const WIDGET_SCHEMAS: [&str; 3] = [
    "{type: object, properties: {size: {type: integer}, \
     tls: {type: object, properties: {insecure: {type: boolean}}},
      free: {type: object, x-kubernetes-preserve-unknown-fields: true},
      parts: {type: array, items: {type: object, required: [name], \
          properties: {name: {type: string}, path: {type: string}}}}}}",
    "{type: object, properties: {size: {type: integer}, \
     tls: {type: object, properties: {insecure: {type: boolean}}},
      free: {type: object, x-kubernetes-preserve-unknown-fields: true}, \
          colour: {type: string, default: red},
      parts: {type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [name],
        items: {type: object, required: [name], \
            properties: {name: {type: string}, path: {type: string}}}}}}",
    "{type: object, properties: {size: {type: integer},
      tls: {type: object, x-kubernetes-map-type: atomic, properties: {insecure: {type: boolean}}},
      free: {type: object, x-kubernetes-preserve-unknown-fields: true},
      parts: {type: array, items: {type: object, required: [name], \
          properties: {name: {type: string}, path: {type: string}}}}}}",
];

/// One object's manifest, as the value that it has chosen for each field.
#[derive(Clone)]
pub struct Draft {
    family: &'static Family,
    pub name: String,
    chosen: Vec<usize>,
}

impl Draft {
    pub fn new(family: &'static Family, number: usize, random: &mut Rng) -> Self {
        let chosen = family
            .fields()
            .iter()
            .map(|(_, values)| random.usize(..values.len()))
            .collect();
        Self {
            family,
            name: format!("{}-{number}", family.name),
            chosen,
        }
    }

    /// The same as an earlier applier's. Unlike kubectl, the engine removes no key from a Secret
    /// that it adopts, so a Secret gets none that a later manifest could drop.
    pub fn for_adoption(mut self) -> Self {
        if self.family.name == "secret" {
            self.chosen[METADATA.len()..].fill(0);
        }
        self
    }

    /// The same, with about a third of its fields chosen again.
    pub fn changed(&self, random: &mut Rng) -> Self {
        let mut changed = self.clone();
        for (chosen, (_, values)) in changed.chosen.iter_mut().zip(self.family.fields()) {
            if random.u8(..3) == 0 {
                *chosen = random.usize(..values.len());
            }
        }
        changed
    }

    /// `widgets` is the API version of the custom kind.
    pub fn manifest(&self, namespace: &str, widgets: &str) -> Object {
        let mut manifest = parse(&self.family.base.replace("WIDGETS", widgets));
        manifest["metadata"] = json!({"name": self.name, "namespace": namespace});
        if let Some(template) = self.family.template {
            *place(&mut manifest, &format!("{template}/metadata/labels")) = json!({"app": "a"});
            *place(&mut manifest, &format!("{template}/spec/containers")) =
                json!([{"name": "app"}]);
        }
        for ((path, values), chosen) in self.family.fields().iter().zip(&self.chosen) {
            if values[*chosen] != "-" {
                *place(&mut manifest, path) = parse(values[*chosen]);
            }
        }
        if self.family.name == "repeats" {
            *place(&mut manifest, "spec/template/spec/initContainers") = json!([parse(REPEATS)]);
        }
        Object(manifest)
    }
}

impl Family {
    fn fields(&self) -> Vec<(String, &'static [&'static str])> {
        let own = METADATA
            .iter()
            .chain(self.choices)
            .map(|(path, values)| (path.to_string(), *values));
        let pod = self.template.iter().flat_map(|at| {
            POD.iter()
                .map(move |(path, values)| (format!("{at}/{path}"), *values))
        });
        own.chain(pod).collect()
    }
}

fn parse(text: &str) -> Value {
    let documents = yaml::documents(
        "the generator",
        format!("value: {text}").replace('\n', " ").as_bytes(),
    );
    documents.unwrap().remove(0).value["value"].take()
}

/// Makes room for a value.
fn place<'a>(mut value: &'a mut Value, path: &str) -> &'a mut Value {
    for step in path.split('/') {
        value = match (step.parse::<usize>(), value) {
            (Ok(index), Value::Array(items)) => {
                items.resize(items.len().max(index + 1), Value::Null);
                &mut items[index]
            }
            (_, value) => &mut value[step],
        };
    }
    value
}
