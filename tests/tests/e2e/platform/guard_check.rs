//! `bootstrap`'s check of the guard. `bootstrap.rs` runs this scenario.

use anyhow::Result;
use tandem_tests::{
    platform::{Repos, replace},
    sandbox::Sandbox,
};

const DEPLOYER: &str = "ServiceAccount argocd/tenant-payments";

pub async fn only_a_working_guard_passes_and_nothing_is_stored(cluster: &Sandbox) -> Result<()> {
    let repos = Repos::publish().await?;
    let platform = &repos.platform;
    let bootstrap = repos.bootstrap(cluster);
    let audit = cluster.audit();
    // An admin who is also a member is exempt, and that is no failure.
    let member = "- {group: payments-devs, role: edit}";
    let members = format!("{member}\n    - {{user: root, role: edit}}");
    replace(platform, "tenants/payments.yaml", member, &members)?;
    let admin = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, \
        metadata: {name: admins}, \
        roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}, \
        subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: root}]}";
    platform.write("admins.yaml", admin);
    platform
        .remove("tenants/storefront.yaml")
        .commit("Keep one");
    let output = bootstrap.output().await.exits(0);
    assert!(
        output.stdout.contains("The guard denied 12 dry runs")
            && output.stderr.contains("User root has the verb bypass")
            && !output.stderr.contains("cannot check"),
        "{output}"
    );

    let expect_failures = async |expected: &[&str]| {
        platform.commit("Weaken the guard");
        let output = bootstrap.output().await.exits(1);
        let (_, report) = output
            .stdout
            .split_once("failed its check:\n")
            .expect("a report");
        let failures = Vec::from_iter(report.lines().filter(|line| line.starts_with(' ')));
        for expected in expected {
            assert!(
                failures.iter().any(|it| it.contains(expected)),
                "{expected}: {output}"
            );
        }
        failures.len()
    };
    let deny = "validationActions: [Deny]";
    let elsewhere = "validationActions: [Deny]\n  matchResources: {namespaceSelector: \
        {matchLabels: {kubernetes.io/metadata.name: argocd}}}";
    replace(
        platform,
        "guard/delegation.yaml",
        deny,
        "validationActions: [Warn]",
    )?;
    replace(platform, "guard/traffic.yaml", deny, elsewhere)?;
    replace(
        platform,
        "guard/ownership.yaml",
        " || variables.claimed",
        "",
    )?;
    let count = expect_failures(&[
        &format!("{DEPLOYER} must not bind a role"),
        &format!("{DEPLOYER} must not use a name that root claims in tenant-payments"),
        "must not set a Service's externalIPs in tenant-payments (and 1 more",
    ])
    .await;
    assert_eq!(count, 3);

    let everyone = "kind: Group, name: 'system:authenticated'";
    platform.write(
        "admins.yaml",
        admin.replace("kind: User, name: root", everyone),
    );
    platform.remove("guard/ownership.yaml");
    expect_failures(&[
        "ValidatingAdmissionPolicy tandem-guard is missing",
        "must not have the verb bypass",
        "must not change a root-owned AppProject",
        "must not update a root-owned object",
        "must not delete a root-owned object",
        "must not autoscale a root-owned object",
        "must not set the root engine's ownership markers",
    ])
    .await;

    let mut probes = audit.writes(cluster.admin().user());
    probes.retain(|write| !write.impersonated.is_empty());
    assert!(
        probes
            .iter()
            .any(|it| it.verb == "delete" && it.code == 200)
    );
    assert!(probes.iter().all(|write| write.dry_run), "{probes:#?}");
    cluster
        .get("RoleBinding", "tenant-payments", "tandem:tenant-deployer")
        .await?;
    for kind in [
        "ConfigMap",
        "Service",
        "RoleBinding",
        "HorizontalPodAutoscaler",
    ] {
        for object in cluster.list(kind, "").await? {
            assert!(!object.0.to_string().contains("guard-check"), "{object:?}");
        }
    }
    Ok(())
}
