//! The Pod Security Standards, as Kubernetes enforced them in each version up to 1.37.

use super::{Level, Policy};
use crate::pods::{self, Field};

const DEFAULT_CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
/// Each with the version that first allowed it.
const SAFE_SYSCTLS: [(&str, u32); 14] = [
    ("kernel.shm_rmid_forced", 0),
    ("net.ipv4.ip_local_port_range", 0),
    ("net.ipv4.ip_unprivileged_port_start", 0),
    ("net.ipv4.ping_group_range", 0),
    ("net.ipv4.tcp_syncookies", 0),
    ("net.ipv4.ip_local_reserved_ports", 27),
    ("net.ipv4.tcp_fin_timeout", 29),
    ("net.ipv4.tcp_keepalive_intvl", 29),
    ("net.ipv4.tcp_keepalive_probes", 29),
    ("net.ipv4.tcp_keepalive_time", 29),
    ("net.ipv4.tcp_rmem", 32),
    ("net.ipv4.tcp_wmem", 32),
    ("net.ipv4.tcp_notsent_lowat", 37),
    ("net.ipv4.tcp_slow_start_after_idle", 37),
];
/// Each with the version that first allowed it.
const SELINUX_TYPES: [(&str, u32); 5] = [
    ("", 0),
    ("container_t", 0),
    ("container_init_t", 0),
    ("container_kvm_t", 0),
    ("container_engine_t", 31),
];
const RESTRICTED_VOLUMES: [&str; 9] = [
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
];
/// A container's fields that can name a host to connect to.
const HANDLERS: [&str; 5] = [
    "livenessProbe",
    "readinessProbe",
    "startupProbe",
    "lifecycle.postStart",
    "lifecycle.preStop",
];
const APPARMOR_ANNOTATION: &str = "container.apparmor.security.beta.kubernetes.io/";
const CONFINED_PROFILE: &str = "must be RuntimeDefault or Localhost";

/// A field that breaks a rule.
pub struct Violation {
    pub path: String,
    /// What the field must be. It follows the path in a sentence.
    pub rule: &'static str,
}

/// `template` holds the Pod's `metadata` and `spec`.
pub fn violations(template: &Field, policy: Policy) -> Vec<Violation> {
    let spec = template.at("spec");
    let mut pod = Pod {
        containers: pods::containers(&spec),
        spec,
        policy,
        violations: Vec::new(),
    };
    pod.check_host_access();
    pod.check_volumes();
    pod.check_security_contexts();
    pod.check_apparmor_annotations(template);
    pod.check_capabilities();
    pod.check_sysctls();
    if policy.level == Level::Restricted {
        pod.check_user();
        pod.check_required_confinement();
    }
    pod.violations
}

struct Pod<'a> {
    spec: Field<'a>,
    containers: Vec<Field<'a>>,
    policy: Policy,
    violations: Vec<Violation>,
}

impl<'a> Pod<'a> {
    fn require(&mut self, is_met: bool, field: &Field, rule: &'static str) {
        if !is_met {
            let path = field.path.clone();
            self.violations.push(Violation { path, rule });
        }
    }

    fn is_since(&self, version: u32) -> bool {
        self.policy.version >= version
    }

    /// Whether a list of names, each with the version that first allowed it, has `name`.
    fn allows(&self, list: &[(&str, u32)], name: &str) -> bool {
        list.iter()
            .any(|(allowed, since)| *allowed == name && self.is_since(*since))
    }

    /// Whether one of the `restricted` rules that concern only Linux applies.
    fn has_linux_rule(&self, since: u32) -> bool {
        let is_exempt = self.is_since(25) && self.spec.at("os.name").text() == "windows";
        self.policy.level == Level::Restricted && self.is_since(since) && !is_exempt
    }

    /// Root in a user namespace is not root on the node.
    fn has_user_namespace(&self) -> bool {
        self.is_since(35) && *self.spec.at("hostUsers").value == false
    }

    /// A field below each container.
    fn in_containers(&self, path: &str) -> Vec<Field<'a>> {
        self.containers.iter().map(|it| it.at(path)).collect()
    }

    /// A field below the Pod's `spec`, and below each container.
    fn everywhere(&self, path: &str) -> Vec<Field<'a>> {
        let mut fields = vec![self.spec.at(path)];
        fields.extend(self.in_containers(path));
        fields
    }

    fn check_host_access(&mut self) {
        for name in ["hostNetwork", "hostPID", "hostIPC"] {
            let field = self.spec.at(name);
            self.require(*field.value != true, &field, "must not be true");
        }
        for port in self.in_containers("ports").iter().flat_map(Field::items) {
            let field = port.at("hostPort");
            let is_unset = field.value.as_i64().unwrap_or_default() == 0;
            self.require(is_unset, &field, "must not be set");
        }
        if !self.is_since(34) {
            return;
        }
        for handler in HANDLERS {
            for action in ["httpGet", "tcpSocket"] {
                for host in self.in_containers(&format!("{handler}.{action}.host")) {
                    self.require(host.text().is_empty(), &host, "must not be set");
                }
            }
        }
    }

    fn check_volumes(&mut self) {
        for volume in self.spec.at("volumes").items() {
            for (source, field) in volume.entries() {
                let is_allowed = match self.policy.level {
                    Level::Baseline => source != "hostPath",
                    Level::Restricted => source == "name" || RESTRICTED_VOLUMES.contains(&source),
                };
                self.require(is_allowed, &field, "is not an allowed type of volume");
            }
        }
    }

    fn check_security_contexts(&mut self) {
        let may_unmask = self.policy.level == Level::Baseline && self.has_user_namespace();
        for context in self.in_containers("securityContext") {
            let privileged = context.at("privileged");
            self.require(*privileged.value != true, &privileged, "must not be true");
            let mount = context.at("procMount");
            let is_masked = !mount.is_set() || mount.text() == "Default";
            self.require(is_masked || may_unmask, &mount, "must be Default");
        }
        for context in self.everywhere("securityContext") {
            let host_process = context.at("windowsOptions.hostProcess");
            self.require(
                *host_process.value != true,
                &host_process,
                "must not be true",
            );

            for (name, since) in [("appArmorProfile", 0), ("seccompProfile", 19)] {
                let profile = context.at(name);
                if profile.is_set() && self.is_since(since) {
                    let field = profile.at("type");
                    let is_confined = matches!(field.text(), "RuntimeDefault" | "Localhost");
                    self.require(is_confined, &field, CONFINED_PROFILE);
                }
            }

            let field = context.at("seLinuxOptions.type");
            let is_allowed = self.allows(&SELINUX_TYPES, field.text());
            self.require(is_allowed, &field, "must be a type such as container_t");
            for name in ["seLinuxOptions.user", "seLinuxOptions.role"] {
                let field = context.at(name);
                self.require(field.text().is_empty(), &field, "must not be set");
            }
        }
    }

    fn check_apparmor_annotations(&mut self, template: &Field) {
        for (key, field) in template.at("metadata.annotations").entries() {
            let profile = field.text();
            let is_confined =
                matches!(profile, "" | "runtime/default") || profile.starts_with("localhost/");
            if key.starts_with(APPARMOR_ANNOTATION) {
                self.require(
                    is_confined,
                    &field,
                    "must be runtime/default or localhost/NAME",
                );
            }
        }
    }

    fn check_capabilities(&mut self) {
        let is_restricted = self.has_linux_rule(22);
        // `restricted` replaces the rule of `baseline`, even for the Pods that it exempts.
        if self.policy.level == Level::Restricted && self.is_since(22) && !is_restricted {
            return;
        }
        for capabilities in self.in_containers("securityContext.capabilities") {
            for added in capabilities.at("add").items() {
                if is_restricted {
                    let is_allowed = added.text() == "NET_BIND_SERVICE";
                    self.require(is_allowed, &added, "may only be NET_BIND_SERVICE");
                } else {
                    let is_allowed = DEFAULT_CAPABILITIES.contains(&added.text());
                    self.require(is_allowed, &added, "must be a default capability");
                }
            }
            let dropped = capabilities.at("drop");
            let drops_all = dropped.items().iter().any(|item| item.text() == "ALL");
            self.require(drops_all || !is_restricted, &dropped, "must list ALL");
        }
    }

    fn check_sysctls(&mut self) {
        for sysctl in self.spec.at("securityContext.sysctls").items() {
            let name = sysctl.at("name");
            let is_safe = self.allows(&SAFE_SYSCTLS, name.text());
            self.require(is_safe, &name, "must be a safe sysctl");
        }
    }

    fn check_user(&mut self) {
        if self.has_user_namespace() {
            return;
        }
        for field in self.everywhere("securityContext.runAsNonRoot") {
            self.require(*field.value != false, &field, "must be true");
        }
        self.require_on_pod_or_containers("securityContext.runAsNonRoot", "must be true");
        if self.is_since(23) {
            for field in self.everywhere("securityContext.runAsUser") {
                self.require(*field.value != 0, &field, "must not be 0");
            }
        }
    }

    fn check_required_confinement(&mut self) {
        if self.has_linux_rule(8) {
            for field in self.in_containers("securityContext.allowPrivilegeEscalation") {
                self.require(*field.value == false, &field, "must be false");
            }
        }
        if self.has_linux_rule(19) {
            self.require_on_pod_or_containers(
                "securityContext.seccompProfile",
                "must have the type RuntimeDefault or Localhost",
            );
        }
    }

    /// Requires a field that containers inherit from the Pod. It is reported on the Pod, where one
    /// line fixes every container.
    fn require_on_pod_or_containers(&mut self, path: &str, rule: &'static str) {
        let on_pod = self.spec.at(path);
        let is_set = on_pod.is_set() || self.in_containers(path).iter().all(Field::is_set);
        self.require(is_set, &on_pod, rule);
    }
}
