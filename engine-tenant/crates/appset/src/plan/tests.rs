use serde_json::{Value, json};
use tandem_manifest::{Owner, ownership::CASCADE};
use tenant_model::{
    application::REFRESH, appproject::AppProject, cluster, metadata::Metadata, project::Project,
};

use super::{update::KEPT_FINALIZERS, *};
use crate::set::fixture::set;

fn app(name: &str, patch: Value) -> Object {
    let mut app = json!({
        "metadata": {"name": name},
        "spec": {"project": "shop", "source": {"path": name}},
    });
    json_patch::merge(&mut app, &patch);
    Object(app)
}

fn shared(app: Object) -> Arc<Application> {
    Arc::new(Application::new(app))
}

fn edit(app: &mut Arc<Application>, patch: Value) {
    let mut object = app.object().clone();
    json_patch::merge(&mut object.0, &patch);
    *app = shared(object);
}

fn wanted(names: &str) -> Generation {
    Generation {
        applications: names
            .split_whitespace()
            .map(|name| shared(app(name, json!({}))))
            .collect(),
        ..Generation::default()
    }
}

fn stored(set: &Set, names: &str) -> Vec<Arc<Application>> {
    let metadata = |name| json!({"metadata": {"uid": format!("uid-{name}")}});
    names
        .split_whitespace()
        .map(|name| shared(with_owner(set, app(name, metadata(name)))))
        .collect()
}

/// The plan's writes, such as `+created ~updated -deleted`.
fn summary(plan: &Plan) -> String {
    let created = plan.create.iter().map(|app| format!("+{}", app.name()));
    let updated = plan.update.iter().map(|app| format!("~{}", app.name()));
    let deleted = plan.delete.iter().map(|app| format!("-{}", app.name()));
    let writes: Vec<_> = created.chain(updated).chain(deleted).collect();
    writes.join(" ")
}

/// The plan of a set that has no status yet, under the default policy.
fn first_plan(set: &Set, wanted: &Generation, live: &[Arc<Application>]) -> Plan {
    let status = Status::default();
    plan(set, ApplicationsSync::Sync, wanted, live, &status)
}

fn status_after(plan: Plan) -> Status {
    Status {
        baseline: Some(plan.baseline),
        deletion: plan.deletion,
        ..Status::default()
    }
}

#[test]
fn the_policy_decides_what_is_done_besides_creating() {
    let set = set(json!({}));
    let mut live = stored(&set, "a b c");
    edit(
        &mut live[1],
        json!({"spec": {"source": {"path": "edited"}}}),
    );
    live.push(shared(app("unrelated", json!({}))));
    for (policy, expected) in [
        (ApplicationsSync::Sync, "+d ~b -c"),
        (ApplicationsSync::CreateOnly, "+d"),
        (ApplicationsSync::CreateUpdate, "+d ~b"),
        (ApplicationsSync::CreateDelete, "+d -c"),
    ] {
        assert_eq!(
            summary(&plan(
                &set,
                policy,
                &wanted("a b d"),
                &live,
                &Status::default()
            )),
            expected
        );
    }
}

#[test]
fn an_incomplete_result_deletes_nothing_and_a_withheld_application_is_kept() {
    let set = set(json!({}));
    let planned = |wanted| summary(&first_plan(&set, &wanted, &stored(&set, "a b c d")));
    assert_eq!(
        planned(Generation {
            is_incomplete: true,
            ..wanted("a b e")
        }),
        "+e"
    );
    assert_eq!(
        planned(Generation {
            withheld: ["c".into()].into(),
            ..wanted("a b")
        }),
        "-d"
    );
}

#[test]
fn nothing_is_deleted_while_a_new_application_cannot_be_created() {
    let set = set(json!({}));
    let mut live = stored(&set, "a b c");
    live.push(shared(app("taken", json!({"spec": {"project": "bank"}}))));
    for wanted in [
        Generation {
            withheld: ["c2".into()].into(),
            ..wanted("a b")
        },
        wanted("a b taken"),
    ] {
        assert_eq!(summary(&first_plan(&set, &wanted, &live)), "");
    }
}

#[test]
fn nothing_is_deleted_while_a_wanted_application_is_terminating() {
    let set = set(json!({}));
    let mut live = stored(&set, "a b c c2");
    edit(
        &mut live[2],
        json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}),
    );
    assert_eq!(summary(&first_plan(&set, &wanted("a b c"), &live)), "");
    live.remove(2);
    assert_eq!(
        summary(&first_plan(&set, &wanted("a b c"), &live)),
        "+c -c2"
    );
}

#[test]
fn no_cascade_is_left_waiting_for_a_project_or_cluster_to_come_back() {
    let projects = [("shop", "*"), ("mistyped", "https://elsewhere")].map(|(name, server)| {
        let spec = json!({"destinations": [{"server": server, "namespace": "*"}]});
        Arc::new(
            Project::parse(
                &AppProject::new(Object(json!({"metadata": {"name": name}, "spec": spec}))),
                "argocd",
            )
            .unwrap(),
        )
    });
    let duplicate = Object(json!({"stringData": {"name": "twice", "server": "https://twice"}}));
    let clusters = cluster::registered([&duplicate, &duplicate]);
    let unread = Problem::new(code::CLUSTER_CREDENTIALS, "cannot read the cluster Secrets");
    for (project, cluster, finalizers, expected) in [
        ("shop", "in-cluster", json!([CASCADE]), "-a"),
        ("shop", "away", json!([CASCADE]), "~a"),
        ("shop", "away", json!([]), "-a"),
        ("shop", "unread", json!([CASCADE]), ""),
        ("shop", "twice", json!([CASCADE]), ""),
        ("mistyped", "in-cluster", json!([CASCADE]), ""),
        ("invalid", "in-cluster", json!([CASCADE]), ""),
        ("invalid", "in-cluster", json!([]), "-a"),
    ] {
        let spec = json!({"project": project, "destination": {"name": cluster}});
        let app = app(
            "a",
            json!({"metadata": {"finalizers": finalizers}, "spec": spec}),
        );
        let mut plan = Plan {
            delete: vec![shared(app)],
            ..Plan::default()
        };
        plan.defer_unsafe_writes(
            &projects,
            if cluster == "unread" {
                Err(&unread)
            } else {
                Ok(&clusters)
            },
        );
        assert_eq!(plan.problems.len(), usize::from(expected.is_empty()));
        assert_eq!(summary(&plan), expected, "{project} on {cluster}");
        assert!(plan.update.iter().all(|app| app.finalizers().is_empty()));
    }
}

#[test]
fn a_preserving_set_removes_the_finalizer_before_deleting_unless_its_template_names_it() {
    let finalizer = format!("{CASCADE}/background");
    for (named, policy, expected) in [
        (json!([]), ApplicationsSync::Sync, "~c"),
        (json!([]), ApplicationsSync::CreateDelete, "~c"),
        (json!([]), ApplicationsSync::CreateOnly, ""),
        (json!([finalizer]), ApplicationsSync::Sync, "-c"),
    ] {
        let template = json!({"metadata": {"finalizers": named}});
        let set =
            set(json!({"syncPolicy": {"preserveResourcesOnDeletion": true}, "template": template}));
        let mut live = stored(&set, "a b c");
        edit(
            &mut live[2],
            json!({"metadata": {"finalizers": [finalizer, KEPT_FINALIZERS[0]]}}),
        );
        let plan = plan(&set, policy, &wanted("a b"), &live, &Status::default());
        assert_eq!(summary(&plan), expected);
        assert!(
            plan.update
                .iter()
                .all(|app| app.finalizers() == [KEPT_FINALIZERS[0]])
        );
    }
}

#[test]
fn renaming_everything_stays_held_until_that_very_deletion_is_approved() {
    let mut set = set(json!({}));
    let first = first_plan(&set, &wanted("x y"), &stored(&set, "a b"));
    assert_eq!(summary(&first), "+x +y");
    let status = status_after(first);
    let live = stored(&set, "a b x y");
    assert_eq!(
        summary(&plan(
            &set,
            ApplicationsSync::Sync,
            &wanted("x y"),
            &live,
            &status
        )),
        ""
    );
    set.approval = status.deletion.clone().unwrap().id;
    assert_eq!(
        summary(&plan(
            &set,
            ApplicationsSync::Sync,
            &wanted("x"),
            &live,
            &status
        )),
        ""
    );
    let approved = plan(&set, ApplicationsSync::Sync, &wanted("x y"), &live, &status);
    assert_eq!(summary(&approved), "-a -b");
    let status = status_after(approved);
    assert_eq!(
        summary(&plan(
            &set,
            ApplicationsSync::Sync,
            &wanted(""),
            &stored(&set, "b"),
            &status
        )),
        "-b"
    );
}

#[test]
fn applications_count_towards_the_baseline_from_the_reconcile_that_creates_them() {
    let set = set(json!({}));
    let status = status_after(first_plan(&set, &wanted("a b"), &[]));
    assert_eq!(
        summary(&plan(
            &set,
            ApplicationsSync::Sync,
            &wanted("a"),
            &stored(&set, "a b"),
            &status
        )),
        "-b"
    );
}

#[test]
fn in_reverse_order_a_step_waits_until_the_later_ones_are_gone() {
    let step =
        |env| json!({"matchExpressions": [{"key": "env", "operator": "In", "values": [env]}]});
    let steps = json!({"steps": [step("dev"), step("prod")]});
    let set = set(json!({
        "strategy": {"type": "RollingSync", "deletionOrder": "Reverse", "rollingSync": steps},
    }));
    let in_env = |env: &str, deleted_at: Value| {
        shared(app(
            env,
            json!({"metadata": {"labels": {"env": env}, "deletionTimestamp": deleted_at}}),
        ))
    };
    let next = |apps| {
        Vec::from_iter(
            next_to_delete(&set, apps)
                .iter()
                .map(|app| app.name().to_owned()),
        )
    };
    assert_eq!(
        next(vec![
            in_env("dev", Value::Null),
            in_env("prod", Value::Null)
        ]),
        ["prod"]
    );
    assert!(
        next(vec![
            in_env("dev", Value::Null),
            in_env("prod", "2026-01-01T00:00:00Z".into())
        ])
        .is_empty()
    );
}

#[test]
fn only_an_ownerless_application_of_the_same_project_is_adopted() {
    let set = set(json!({}));
    let others = json!([
        {"kind": "ApplicationSet", "name": "other", "uid": "set-2", "controller": true},
    ]);
    let mut root_owned = app("a", json!({}));
    Owner::Root("root-sync".into()).set_ownership_markers(&mut root_owned, "");
    for (live, expected) in [
        (
            app("a", json!({"metadata": {"ownerReferences": others}})),
            "belongs to ApplicationSet other",
        ),
        (
            app("a", json!({"spec": {"project": "bank"}})),
            "belongs to the project bank",
        ),
        (root_owned, "belongs to RootSync root-sync"),
    ] {
        let plan = first_plan(&set, &wanted("a"), &[shared(live)]);
        assert!(
            summary(&plan).is_empty() && plan.problems[0].message.contains(expected),
            "{:?}",
            plan.problems
        );
    }
    let plan = first_plan(&set, &wanted("a"), &[shared(app("a", json!({})))]);
    assert!(is_owned(&plan.update[0], &set.uid));
}

#[test]
fn a_jq_expression_keeps_its_fields_and_one_that_fails_leaves_the_application_as_it_is() {
    let sources = |tag| json!({"spec": {"sources": [{"ref": "a", "tag": tag}, {"tag": tag}]}});
    let planned = |expression: &str| {
        let set =
            set(json!({"ignoreApplicationDifferences": [{"jqPathExpressions": [expression]}]}));
        let wanted = Generation {
            applications: vec![shared(app("a", sources("git")))],
            ..Generation::default()
        };
        first_plan(
            &set,
            &wanted,
            &[shared(with_owner(&set, app("a", sources("edited"))))],
        )
    };
    let kept = planned(r#".spec.sources[] | select(has("ref") | not) | .tag"#);
    assert_eq!(
        kept.update[0].0["spec"]["sources"],
        json!([{"ref": "a", "tag": "git"}, {"tag": "edited"}])
    );
    let failed = planned(".spec.sources[] | repeat(.)");
    assert!(failed.update.is_empty() && failed.problems[0].message.contains("too many steps"));
}

#[test]
fn nothing_is_created_in_a_project_that_is_being_deleted() {
    let metadata = json!({"name": "shop", "deletionTimestamp": "2026-01-01T00:00:00Z"});
    let project = Project::parse(
        &AppProject::new(Object(json!({"metadata": metadata, "spec": {}}))),
        "argocd",
    )
    .unwrap();
    let set = set(json!({}));
    let projects = [Arc::new(project)];
    for (names, expected, problems) in [("a b", "-c", 0), ("a b renamed", "", 1)] {
        let mut plan = first_plan(&set, &wanted(names), &stored(&set, "a b c"));
        plan.defer_unsafe_writes(&projects, Ok(&[]));
        assert_eq!(
            (&*summary(&plan), plan.problems.len()),
            (expected, problems)
        );
    }
}

#[test]
fn an_update_keeps_preserved_and_ignored_fields() {
    let set = set(json!({
        "preservedFields": {"labels": ["kept"]},
        "ignoreApplicationDifferences": [
            {"jsonPointers": ["/spec/syncPolicy"]},
            {"name": "b", "jsonPointers": ["/spec/source"]},
        ],
    }));
    let metadata = json!({
        "labels": {"kept": "1", "manual": "1"},
        "annotations": {REFRESH: "hard", "manual": "1"},
        "finalizers": ["example.com/manual", KEPT_FINALIZERS[0]],
    });
    let live = app(
        "a",
        json!({"metadata": metadata, "spec": {"source": {"path": "edited"}}, "operation": {}}),
    );
    let new = updated(
        &set,
        &app("a", json!({"spec": {"syncPolicy": {"automated": {}}}})),
        &live,
    )
    .unwrap();
    let metadata = json!({
        "labels": {"kept": "1"},
        "annotations": {REFRESH: "hard"},
        "finalizers": [KEPT_FINALIZERS[0]],
    });
    assert_eq!(
        new.0,
        with_owner(
            &set,
            app("a", json!({"metadata": metadata, "operation": {}}))
        )
        .0
    );
}
