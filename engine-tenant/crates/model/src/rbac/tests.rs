use std::sync::Arc;

use serde_json::{Value, json};
use tandem_manifest::{Object, ObjectId, Problem};

use super::{decision::decide_fields, *};
use crate::appproject::AppProject;

fn project(lines: &[&str]) -> (RbacPolicy, Vec<String>) {
    project_in(MatchMode::Glob, lines)
}

fn project_in(mode: MatchMode, lines: &[&str]) -> (RbacPolicy, Vec<String>) {
    let role = json!({"name": "dev", "policies": lines, "groups": ["devs", "user:ada"]});
    RbacPolicy::of_project(
        &AppProject::new(Object(
            json!({"metadata": {"name": "shop"}, "spec": {"roles": [role]}}),
        )),
        mode,
    )
}

fn platform(data: Value) -> (RbacPolicy, Vec<Problem>) {
    let config = json!({"kind": "ConfigMap", "metadata": {"name": CONFIG_MAP}, "data": data});
    RbacPolicy::of_platform(&[Arc::new(Object(config))])
}

fn may(policies: &[&RbacPolicy], subject: &Subject, permission: &str) -> bool {
    let [resource, action, object] = permission.split(' ').collect::<Vec<_>>()[..] else {
        panic!("{permission}")
    };
    decide_fields(
        policies,
        std::slice::from_ref(subject),
        policies[0].default_role(),
        [resource, action, object],
    ) == AccessDecision::Allowed
}

fn group(name: &str) -> Subject {
    Subject::Group(name.into())
}

#[test]
fn a_deny_wins_in_any_position() {
    let allow = "p, proj:shop:dev, applications, *, shop/*, allow";
    let deny = "p, proj:shop:dev, applications, sync, shop/prod-*, deny";
    let admins = platform(json!({"policy.csv": "g, devs, role:admin"})).0;
    for lines in [[allow, deny], [deny, allow]] {
        let policies = [&admins, &project(&lines).0];
        assert!(may(
            &policies,
            &group("devs"),
            "applications sync shop/dev-api"
        ));
        assert!(may(
            &policies,
            &group("devs"),
            "applications get shop/prod-api"
        ));
        assert!(!may(
            &policies,
            &group("devs"),
            "applications sync shop/prod-api"
        ));
    }
}

#[test]
fn a_name_from_the_provider_never_matches_a_role_or_another_type_of_member() {
    let policies = [
        &platform(json!({})).0,
        &project(&["p, proj:shop:dev, logs, get, shop/*, allow"]).0,
    ];
    for (subject, expected) in [
        (group("devs"), true),
        (Subject::User("ada".into()), true),
        (Subject::role("shop", "dev"), true),
        (Subject::User("devs".into()), false),
        (group("user:ada"), false),
        (group("proj:shop:dev"), false),
        (group("role:admin"), false),
    ] {
        assert_eq!(
            may(&policies, &subject, "logs get shop/api"),
            expected,
            "{subject:?}"
        );
        assert_eq!(
            may(&policies, &subject, "projects get shop"),
            expected,
            "{subject:?}"
        );
    }
}

#[test]
fn a_role_needs_no_prefix_and_may_have_other_roles() {
    let csv =
        "# On call\n\ng, devs, role:admin\ng, devs, careful\ng, careful, frozen\ng, frozen, careful
               p, frozen, applications, sync, shop/prod-*, deny\ng, bob, devs";
    let (platform, problems) = platform(json!({"policy.extra.csv": csv}));
    assert!(problems.is_empty(), "{problems:?}");
    let policies = [
        &platform,
        &project(&["p, proj:shop:dev, logs, get, shop/*, deny"]).0,
    ];
    for subject in [group("devs"), Subject::User("bob".into())] {
        assert!(may(&policies, &subject, "applications sync shop/dev-api"));
        assert!(!may(&policies, &subject, "applications sync shop/prod-api"));
        assert!(!may(&policies, &subject, "logs get shop/dev-api"));
    }
}

#[test]
fn the_default_role_gives_its_allows_and_takes_nothing_away() {
    let csv = r#"g, "CN=a,DC=b", role:admin
                 p, role:none, *, *, */*, deny
                 p, role:guest, applications, get, */*, allow
                 p, role:guest, applications, get, hr/*, deny
                 p, barred, applications, get, shop/*, deny"#;
    for (default, subject, permission, expected) in [
        ("role:none", "CN=a,DC=b", "applications sync shop/api", true),
        ("role:none", "staff", "applications get shop/api", false),
        ("role:guest", "staff", "applications get shop/api", true),
        ("role:guest", "staff", "applications get hr/api", false),
        ("role:guest", "CN=a,DC=b", "applications get hr/api", true),
        ("role:guest", "barred", "applications get shop/api", false),
    ] {
        let policy = platform(json!({"policy.csv": csv, "policy.default": default})).0;
        assert_eq!(
            may(&[&policy], &group(subject), permission),
            expected,
            "{default}: {subject} {permission}"
        );
    }
}

#[test]
fn a_malformed_line_is_reported_and_denies_only_what_it_may_have_meant_to() {
    let csv =
        "g, devs, role:admin\ng, ops, role:admin\np, role:frozen, applications, sync, */*, deny";
    let own = project(&["p, proj:shop:dev, applications, *, shop/*, allow"]).0;
    for (line, devs_sync, ops_sync) in [
        ("p, devs, applications, get, allow", true, true),
        ("p, devs, applications, get, shop/[, allow", true, true),
        ("g, CN=a,DC=b, role:admin", true, true),
        ("g, CN=a,DC=b, role:frozen-too", true, true),
        ("p, devs, applications, sync, shop/[, deny", false, true),
        ("p, devs, applications, sync, shop/*, dney", false, true),
        ("p, devs, applications, sync, deny", false, true),
        (
            "p, CN=a,DC=b, applications, sync, shop/*, deny",
            false,
            false,
        ),
        ("g, devs role:frozen", false, false),
    ] {
        let (policy, problems) = platform(json!({"policy.csv": format!("{csv}\r\n{line}")}));
        assert!(
            problems.len() == 1 && problems[0].message.contains("policy.csv, line 4"),
            "{problems:?}"
        );
        for (name, expected) in [("devs", devs_sync), ("ops", ops_sync)] {
            assert_eq!(
                may(&[&policy, &own], &group(name), "applications sync shop/api"),
                expected,
                "{name}: {line}"
            );
            assert!(
                may(&[&policy, &own], &group(name), "applications get shop/api"),
                "{name}: {line}"
            );
        }
    }
}

#[test]
fn a_malformed_line_of_a_project_still_denies_what_the_platform_allows() {
    let admins = platform(json!({"policy.csv": "g, devs, role:admin\ng, ops, role:admin"})).0;
    for (line, fault, syncs) in [
        (
            "p, proj:shop:dev, applications, sync, shop/*, dney",
            "must read",
            false,
        ),
        (
            "p, proj:shop:dev, applications, sync, shop/*",
            "must read",
            false,
        ),
        (
            "p, proj:shop:dev, applications, sync, shop/[, deny",
            "not a valid pattern",
            false,
        ),
        (
            "p, proj:shop:dev, applications, sync, api, deny",
            "must start with shop/",
            false,
        ),
        (
            "p, proj:shpo:dev, applications, sync, shop/*, deny",
            "subject must be proj:shop:dev",
            false,
        ),
        (
            "p, proj:hr:dev, logs, get, shop/*, allow",
            "subject must be proj:shop:dev",
            true,
        ),
        (
            "p, proj:shop:dev, projects, update, shop/*, allow",
            "resource must be one of",
            true,
        ),
        (
            "p, proj:shop:dev, logs, get, */*, allow",
            "must start with shop/",
            true,
        ),
        (
            "p, proj:shop:dev, logs, get, shop/[, allow",
            "not a valid pattern",
            true,
        ),
        ("g, devs, role:admin", "must read", true),
    ] {
        let (own, faults) = project(&["p, proj:shop:dev, applications, get, shop/*, allow", line]);
        assert!(
            faults[0].starts_with("spec.roles[0].policies[1]") && faults[0].contains(fault),
            "{faults:?}"
        );
        assert!(
            may(&[&own], &group("devs"), "applications get shop/api"),
            "{line}"
        );
        assert!(!may(&[&own], &group("devs"), "logs get shop/api"), "{line}");
        assert_eq!(
            may(
                &[&admins, &own],
                &group("devs"),
                "applications sync shop/api"
            ),
            syncs,
            "{line}"
        );
        assert!(
            may(
                &[&admins, &own],
                &group("ops"),
                "applications sync shop/api"
            ),
            "{line}"
        );
    }
}

#[test]
fn patterns_may_be_regular_expressions_which_leave_a_tenant_s_globs_alone() {
    let csv = "g, ops, role:admin\np, ops, applications, sync|delete, ^shop/(prod|live)-, deny";
    let (platform, problems) = platform(json!({"policy.csv": csv, "policy.matchMode": "regex"}));
    assert!(problems.is_empty(), "{problems:?}");
    let lines = [
        "p, proj:shop:dev, applications, delete/*, shop/*, allow",
        "p, proj:shop:dev, applications, sync, shop/.*, allow",
        "p, proj:shop:dev, applications, sync, shop/prod-.*, deny",
        "p, proj:shop:dev, applications, sync, shop/*-db, deny",
    ];
    let policies = [&platform, &project_in(platform.match_mode(), &lines).0];
    for (name, permission, expected) in [
        ("ops", "applications sync shop/dev-api", true),
        ("ops", "applications sync shop/live-api", false),
        ("devs", "applications sync shop/dev-api", true),
        ("devs", "applications sync shop/prod-api", false),
        ("devs", "applications sync shop/dev-db", false),
        (
            "devs",
            "applications delete/apps/Deployment/shop/api shop/api",
            true,
        ),
        ("devs", "applications delete shop/api", false),
    ] {
        assert_eq!(
            may(&policies, &group(name), permission),
            expected,
            "{name}: {permission}"
        );
    }
}

#[test]
fn a_key_that_is_not_read_is_named() {
    let data = json!({
        "policy.cvs": "",
        "policy.matchMode": "exact",
        "scopes": "[groups]",
        "policy.default": "",
    });
    let messages: Vec<_> = platform(data)
        .1
        .into_iter()
        .map(|problem| problem.message)
        .collect();
    assert!(
        messages.len() == 2
            && messages[0].contains("matchMode")
            && messages[1].contains("policy.cvs")
    );
}

#[test]
fn each_permission_is_spelt_as_in_argo_cd() {
    let claim = ObjectId::new("", "PersistentVolumeClaim", "shop", "data");
    for (resource, action, words) in [
        (
            RbacResource::Applications,
            RbacAction::Sync,
            "applications, sync",
        ),
        (
            RbacResource::Applications,
            RbacAction::Rollback,
            "applications, rollback",
        ),
        (
            RbacResource::Applications,
            RbacAction::Override,
            "applications, override",
        ),
        (
            RbacResource::Applications,
            RbacAction::Delete,
            "applications, delete",
        ),
        (
            RbacResource::Applications,
            RbacAction::DeleteObject(&claim),
            "applications, delete//PersistentVolumeClaim/shop/data",
        ),
        (
            RbacResource::Applications,
            RbacAction::OnRollout("abort"),
            "applications, action/argoproj.io/Rollout/abort",
        ),
        (
            RbacResource::ApplicationSets,
            RbacAction::Get,
            "applicationsets, get",
        ),
        (RbacResource::Logs, RbacAction::Get, "logs, get"),
        (
            RbacResource::Projects,
            RbacAction::Update,
            "projects, update",
        ),
        (
            RbacResource::Repositories,
            RbacAction::Create,
            "repositories, create",
        ),
    ] {
        let (policy, _) =
            platform(json!({"policy.csv": format!("p, devs, {words}, shop/web, allow")}));
        let permission = Permission {
            resource,
            action,
            object: "shop/web",
        };
        assert_eq!(
            decide(&[&policy], &[group("devs")], None, permission),
            AccessDecision::Allowed,
            "{words}"
        );
    }
}
