//! A tenant's NetworkPolicies: the defaults, and the traffic that `spec.network` allows.
//!
//! The addresses here are only written into manifests. Nothing connects to them.

use ipnet::IpNet;
use serde_json::{Value, json};

use super::network_spec::{Network, Peer, Port, Protocol, Rule, WorkloadIdentity};

/// The names of the policies that every tenant has.
pub const DEFAULT_POLICIES: [&str; 3] = ["default-deny", "allow-same-namespace", "allow-dns"];

/// Where Pods send DNS queries when the resolver is on the node, and so matches no Pod selector.
const RESOLVERS: [&str; 9] = [
    // NodeLocal DNSCache, which GKE Autopilot always runs, and Kubespray's address for it.
    "169.254.20.10/32",
    "169.254.25.10/32",
    // Cloud DNS for GKE. The same address serves metadata, but not on port 53.
    "169.254.169.254/32",
    // AKS LocalDNS.
    "169.254.10.10/32",
    "169.254.10.11/32",
    // The DNS Service in the default Service ranges of GKE, EKS (two) and kubeadm. NodeLocal
    // DNSCache and EKS Auto Mode answer for that address on the node.
    "34.118.224.10/32",
    "10.100.0.10/32",
    "172.20.0.10/32",
    "10.96.0.10/32",
];

/// Where clouds give out a node's credentials. An egress rule for a wider range leaves these out.
const METADATA_RANGES: [&str; 4] = [
    "169.254.0.0/16",
    // Azure's WireServer.
    "168.63.129.16/32",
    // AWS and Google Cloud, over IPv6.
    "fd00:ec2::/64",
    "fd20:ce::254/128",
];

/// Each policy's name and `spec`, apart from its `podSelector`.
pub fn policies(network: &Network) -> Vec<(&'static str, Value)> {
    let deny = json!({"policyTypes": ["Ingress", "Egress"]});
    let same_namespace = json!({
        "policyTypes": ["Ingress", "Egress"],
        "ingress": [{"from": [{"podSelector": {}}]}],
        "egress": [{"to": [{"podSelector": {}}]}],
    });
    let defaults = [deny, same_namespace, egress_policy(dns_rules())];
    let mut policies: Vec<_> = DEFAULT_POLICIES.into_iter().zip(defaults).collect();
    if !network.ingress.is_empty() {
        let rules: Vec<_> = network.ingress.iter().map(ingress_rule).collect();
        let spec = json!({"policyTypes": ["Ingress"], "ingress": rules});
        policies.push(("tenant-ingress", spec));
    }
    if !network.egress.is_empty() {
        let rules = network.egress.iter().map(egress_rule).collect();
        policies.push(("tenant-egress", egress_policy(rules)));
    }
    if let Some(cloud) = network.workload_identity {
        let rules = workload_identity_rules(cloud);
        policies.push(("tenant-workload-identity", egress_policy(rules)));
    }
    policies
}

fn egress_policy(rules: Vec<Value>) -> Value {
    json!({"policyTypes": ["Egress"], "egress": rules})
}

fn dns_rules() -> Vec<Value> {
    let ports =
        |port: u16| json!([{"protocol": "UDP", "port": port}, {"protocol": "TCP", "port": port}]);
    vec![
        json!({"to": [namespace("kube-system")], "ports": ports(53)}),
        json!({"to": RESOLVERS.map(ip_block), "ports": ports(53)}),
        // A policy sees the Pod's port and not the Service's, and OpenShift's are different.
        json!({"to": [namespace("openshift-dns")], "ports": ports(5353)}),
    ]
}

fn workload_identity_rules(cloud: WorkloadIdentity) -> Vec<Value> {
    let rule = |cidr: &str, ports: &[u16]| {
        let ports = ports
            .iter()
            .map(|port| json!({"protocol": "TCP", "port": port}));
        json!({"to": [ip_block(cidr)], "ports": ports.collect::<Value>()})
    };
    match cloud {
        // The GKE metadata server, with Dataplane V2 and without it.
        WorkloadIdentity::Gke => vec![
            rule("169.254.169.254/32", &[80, 8080]),
            rule("169.254.169.252/32", &[987, 988]),
        ],
        // The EKS Pod Identity Agent.
        WorkloadIdentity::Eks => vec![
            rule("169.254.170.23/32", &[80]),
            rule("fd00:ec2::23/128", &[80]),
        ],
    }
}

fn ingress_rule(rule: &Rule) -> Value {
    with_ports(json!({"from": [peer(&rule.peer, &[])]}), &rule.ports)
}

fn egress_rule(rule: &Rule) -> Value {
    let metadata: Vec<IpNet> = METADATA_RANGES.iter().flat_map(|it| it.parse()).collect();
    with_ports(json!({"to": [peer(&rule.peer, &metadata)]}), &rule.ports)
}

/// A range leaves out each of `excluded` that it is wider than.
fn peer(peer: &Peer, excluded: &[IpNet]) -> Value {
    match peer {
        Peer::Pods {
            namespace: name,
            labels,
        } => {
            let mut peer = namespace(name);
            if !labels.is_empty() {
                peer["podSelector"] = json!({"matchLabels": labels});
            }
            peer
        }
        Peer::Addresses { cidr, except } => {
            let implied = excluded.iter().filter(|range| {
                cidr.contains(*range)
                    && cidr != *range
                    && !except.iter().any(|listed| listed.contains(*range))
            });
            let except: Vec<_> = except.iter().chain(implied).map(IpNet::to_string).collect();
            let mut peer = ip_block(&cidr.to_string());
            if !except.is_empty() {
                peer["ipBlock"]["except"] = json!(except);
            }
            peer
        }
    }
}

fn with_ports(mut rule: Value, ports: &[Port]) -> Value {
    if !ports.is_empty() {
        rule["ports"] = ports.iter().map(port).collect();
    }
    rule
}

fn port(port: &Port) -> Value {
    let protocol = match port.protocol {
        Protocol::Tcp => "TCP",
        Protocol::Udp => "UDP",
        Protocol::Sctp => "SCTP",
    };
    let mut entry = json!({"protocol": protocol, "port": port.first});
    if port.last != port.first {
        entry["endPort"] = json!(port.last);
    }
    entry
}

fn namespace(name: &str) -> Value {
    json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}})
}

fn ip_block(cidr: &str) -> Value {
    json!({"ipBlock": {"cidr": cidr}})
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use tandem_manifest::{Manifest, Object};

    use super::*;
    use crate::platform::fixture::{expanded, find, tenant};

    fn shop(network: &str) -> Vec<Manifest> {
        let spec = format!("namespaces: [shop], network: {{{network}}}");
        expanded(&tenant("shop", &spec), None)
    }

    /// Whether the policies let a Pod connect to an address, or to a namespace's Pods, over TCP.
    fn may_reach(objects: &[Manifest], target: &str, port: u16) -> bool {
        let holds = |cidr: &Value| {
            let range = cidr.as_str().map(|text| text.parse::<IpNet>().unwrap());
            let address = target.parse::<IpAddr>().ok();
            range.zip(address).is_some_and(|(it, ip)| it.contains(&ip))
        };
        let is_peer = |peer: &Value| {
            let excluded = Object(peer.clone())
                .list("/ipBlock/except")
                .iter()
                .any(holds);
            *peer == namespace(target) || holds(&peer["ipBlock"]["cidr"]) && !excluded
        };
        let wanted = json!({"protocol": "TCP", "port": port});
        let mut rules = objects.iter().flat_map(|it| it.object.list("/spec/egress"));
        rules.any(|rule| {
            let rule = Object(rule.clone());
            let ports = rule.list("/ports");
            assert!(!rule.list("/to").is_empty(), "it allows every peer");
            rule.list("/to").iter().any(is_peer) && (ports.is_empty() || ports.contains(&wanted))
        })
    }

    #[test]
    fn each_setting_allows_what_it_names_and_no_more() {
        let everywhere = "egress: [{cidr: 0.0.0.0/0}, {cidr: '::/0'}]";
        for (network, target, port, expected) in [
            ("", "kube-system", 53, true),
            ("", "169.254.20.10", 53, true),
            ("", "169.254.169.254", 53, true),
            ("", "169.254.10.11", 53, true),
            ("", "10.100.0.10", 53, true),
            ("", "openshift-dns", 5353, true),
            ("", "169.254.169.254", 80, false),
            ("", "kube-system", 443, false),
            ("", "10.0.0.2", 53, false),
            ("", "192.0.2.53", 53, false),
            ("workloadIdentity: gke", "169.254.169.254", 80, true),
            ("workloadIdentity: gke", "169.254.169.252", 988, true),
            ("workloadIdentity: eks", "169.254.170.23", 80, true),
            ("workloadIdentity: eks", "169.254.169.254", 80, false),
            (everywhere, "192.0.2.1", 80, true),
            (everywhere, "2001:db8::1", 80, true),
            (everywhere, "169.254.169.254", 80, false),
            (everywhere, "168.63.129.16", 80, false),
            (everywhere, "fd00:ec2::254", 80, false),
            (everywhere, "fd20:ce::254", 80, false),
            ("egress: [{cidr: 169.254.1.1/32}]", "169.254.1.1", 80, true),
            ("egress: [{namespace: db, ports: [5432]}]", "db", 5432, true),
            ("egress: [{namespace: db, ports: [5432]}]", "db", 22, false),
        ] {
            let found = may_reach(&shop(network), target, port);
            assert_eq!(found, expected, "{network}: {target} port {port}");
        }
    }

    #[test]
    fn each_line_is_one_rule() {
        let objects = shop(
            "ingress: [{namespace: edge, podLabels: {app: proxy}, ports: [80, 53/UDP, 90-99]}, \
             {cidr: 10.0.0.0/8, except: [10.1.0.0/16]}]",
        );
        let mut proxy = namespace("edge");
        proxy["podSelector"] = json!({"matchLabels": {"app": "proxy"}});
        let ports = json!([
            {"protocol": "TCP", "port": 80},
            {"protocol": "UDP", "port": 53},
            {"protocol": "TCP", "port": 90, "endPort": 99},
        ]);
        let range = json!({"ipBlock": {"cidr": "10.0.0.0/8", "except": ["10.1.0.0/16"]}});
        assert_eq!(
            find(&objects, "NetworkPolicy", "tenant-ingress").0["spec"],
            json!({
                "podSelector": {},
                "policyTypes": ["Ingress"],
                "ingress": [{"from": [proxy], "ports": ports}, {"from": [range]}],
            })
        );
    }
}
