//! A Tenant's `spec.network`. A NetworkPolicy reads a missing peer or an empty list as "all", so
//! whatever could be a mistake is refused here.
//!
//! The doc comments on types that derive `JsonSchema`, and on their fields, are the descriptions in
//! the published schema, line breaks included.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tandem_manifest::is_dns_label;

use super::names::{is_label_key, is_label_value};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Network {
    /// Who may connect to the team's Pods.
    #[serde(default)]
    #[schemars(with = "Vec<WrittenRule>")]
    pub ingress: Vec<Rule>,
    /// What the team's Pods may connect to.
    #[serde(default)]
    #[schemars(with = "Vec<WrittenRule>")]
    pub egress: Vec<Rule>,
    /// The cloud whose credentials server on the node the Pods may reach.
    pub workload_identity: Option<WorkloadIdentity>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum WorkloadIdentity {
    Gke,
    Eks,
}

/// Either a namespace or a cidr.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct WrittenRule {
    /// The Pods of this namespace.
    namespace: Option<String>,
    /// Only those of the namespace's Pods that have these labels.
    pod_labels: Option<BTreeMap<String, String>>,
    /// A range of addresses, such as 10.0.0.0/8.
    cidr: Option<String>,
    /// Ranges within the cidr to leave out.
    except: Option<Vec<String>>,
    /// Such as 443, 53/UDP or 8000-8100. The default is every port.
    ports: Option<Vec<Value>>,
}

/// One valid entry of `ingress` or `egress`.
#[derive(Deserialize)]
#[serde(try_from = "WrittenRule")]
pub struct Rule {
    pub peer: Peer,
    /// Empty for every port.
    pub ports: Vec<Port>,
}

pub enum Peer {
    Pods {
        namespace: String,
        labels: BTreeMap<String, String>,
    },
    Addresses {
        cidr: IpNet,
        except: Vec<IpNet>,
    },
}

/// A range of ports, which includes both ends.
pub struct Port {
    pub first: u16,
    pub last: u16,
    pub protocol: Protocol,
}

pub enum Protocol {
    Tcp,
    Udp,
    Sctp,
}

#[derive(Debug, thiserror::Error)]
enum RuleError {
    #[error("give either a namespace, with any podLabels, or a cidr, with any except")]
    Peer,
    #[error("{0:?} is not a namespace's name; give one exact name")]
    Namespace(String),
    #[error("{0:?} is not a valid label; correct podLabels")]
    Label(String),
    #[error("{0:?} is not a range of addresses, such as 10.0.0.0/8 or 192.0.2.1/32")]
    Cidr(String),
    #[error("{written} has bits set after its prefix; write {range}, or a longer prefix")]
    HostBits { written: IpNet, range: IpNet },
    #[error("{except} is not a smaller range within {cidr}; correct or remove it")]
    Except { except: IpNet, cidr: IpNet },
    #[error("ports is empty; list some, or remove the field to allow every port")]
    NoPorts,
    #[error("{0} is not a port, such as 443, 53/UDP or 8000-8100")]
    Port(Value),
}

impl TryFrom<WrittenRule> for Rule {
    type Error = RuleError;

    fn try_from(rule: WrittenRule) -> Result<Self, RuleError> {
        let peer = match (rule.namespace, rule.pod_labels, rule.cidr, rule.except) {
            (Some(namespace), labels, None, None) => pods(namespace, labels.unwrap_or_default())?,
            (None, None, Some(cidr), except) => addresses(&cidr, &except.unwrap_or_default())?,
            _ => return Err(RuleError::Peer),
        };
        if rule.ports.as_ref().is_some_and(Vec::is_empty) {
            return Err(RuleError::NoPorts);
        }
        let mut ports = Vec::new();
        for written in rule.ports.unwrap_or_default() {
            ports.push(port(&written).ok_or(RuleError::Port(written))?);
        }
        Ok(Self { peer, ports })
    }
}

fn pods(namespace: String, labels: BTreeMap<String, String>) -> Result<Peer, RuleError> {
    if !is_dns_label(&namespace) {
        return Err(RuleError::Namespace(namespace));
    }
    for (key, value) in &labels {
        if !is_label_key(key) || !is_label_value(value) {
            return Err(RuleError::Label(format!("{key}: {value}")));
        }
    }
    Ok(Peer::Pods { namespace, labels })
}

fn addresses(cidr: &str, written_except: &[String]) -> Result<Peer, RuleError> {
    let cidr = range(cidr)?;
    let mut except = Vec::new();
    for text in written_except {
        let part = range(text)?;
        if part == cidr || !cidr.contains(&part) {
            return Err(RuleError::Except { except: part, cidr });
        }
        except.push(part);
    }
    Ok(Peer::Addresses { cidr, except })
}

/// Refuses leading zeros and IPv4-mapped addresses, which programs read in different ways.
fn range(text: &str) -> Result<IpNet, RuleError> {
    let parse = || {
        let (address, prefix) = text.split_once('/')?;
        let address = address.parse::<IpAddr>().ok()?;
        if address.to_canonical() != address {
            return None;
        }
        IpNet::new(address, prefix.parse().ok()?).ok()
    };
    let written = parse().ok_or_else(|| RuleError::Cidr(text.into()))?;
    let range = written.trunc();
    if written == range {
        Ok(range)
    } else {
        Err(RuleError::HostBits { written, range })
    }
}

fn port(written: &Value) -> Option<Port> {
    let text = match written {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let (numbers, protocol) = text.split_once('/').unwrap_or((&text, "TCP"));
    let protocol = match protocol.to_ascii_uppercase().as_str() {
        "TCP" => Protocol::Tcp,
        "UDP" => Protocol::Udp,
        "SCTP" => Protocol::Sctp,
        _ => return None,
    };
    let (first, last) = numbers.split_once('-').unwrap_or((numbers, numbers));
    let (first, last) = (first.parse().ok()?, last.parse().ok()?);
    (1..=last).contains(&first).then_some(Port {
        first,
        last,
        protocol,
    })
}

#[cfg(test)]
mod tests {
    use crate::platform::fixture::{refusal, tenant};

    #[test]
    fn a_rule_that_may_be_a_mistake_is_refused_by_its_index() {
        for (rule, expected) in [
            ("", "either a namespace"),
            ("ports: [443]", "either a namespace"),
            ("namespace: a, cidr: 10.0.0.0/8", "either a namespace"),
            ("namespace: a, except: [10.0.0.0/8]", "either a namespace"),
            ("cidr: 10.0.0.0/8, podLabels: {a: b}", "either a namespace"),
            ("namespace: '*'", "one exact name"),
            ("namespace: a, port: 80", "unknown field `port`"),
            ("namespace: a, podLabels: {a: 'b c'}", "not a valid label"),
            ("namespace: a, podLabels: {a/b/c: d}", "not a valid label"),
            ("cidr: example.com", "not a range"),
            ("cidr: 10.0.0.1", "not a range"),
            ("cidr: 010.0.0.0/8", "not a range"),
            ("cidr: 10.0.0.0/33", "not a range"),
            ("cidr: '::ffff:10.0.0.0/104'", "not a range"),
            ("cidr: 10.1.2.3/8", "write 10.0.0.0/8"),
            ("cidr: 10.0.0.0/8, except: [10.0.0.0/8]", "smaller range"),
            ("cidr: 10.0.0.0/8, except: [11.0.0.0/16]", "smaller range"),
            ("namespace: a, ports: []", "ports is empty"),
            ("namespace: a, ports: [0]", "not a port"),
            ("namespace: a, ports: [65536]", "not a port"),
            ("namespace: a, ports: [90-80]", "not a port"),
            ("namespace: a, ports: [http]", "not a port"),
            ("namespace: a, ports: [53/ICMP]", "not a port"),
        ] {
            let spec = format!("namespaces: [shop], network: {{egress: [{{{rule}}}]}}");
            let message = refusal(&tenant("shop", &spec)).message;
            assert!(
                message.starts_with("spec.network.egress[0]") && message.contains(expected),
                "{rule}: {message}"
            );
        }
    }
}
