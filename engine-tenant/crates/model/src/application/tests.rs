use tandem_sync::health;

use super::{
    overview::HoldKind,
    parse::operation,
    status::{ConditionKind, OperationState, Phase, Position, SourceType, SyncStage, SyncStatus},
    *,
};

fn app(patch: Value) -> Application {
    let mut spec = json!({
        "project": "shop",
        "source": {
            "repoURL": "https://git.example.com/shop.git",
            "helm": {"valuesObject": {"limits": null}},
        },
        "destination": {"name": "in-cluster", "namespace": "shop"},
    });
    spec.as_object_mut()
        .unwrap()
        .extend(patch.as_object().unwrap().clone());
    Application::new(Object(json!({"spec": spec})))
}

fn with_status(status: Value) -> Application {
    Application::new(Object(json!({"status": status})))
}

#[test]
fn a_bad_spec_names_the_field() {
    for (patch, expected) in [
        (
            json!({"syncPolicy": {"automated": {"prun": true}}}),
            "spec.syncPolicy.automated.prun is not a field",
        ),
        (
            json!({"ignoreDifferences": [{"kind": "A", "paths": []}]}),
            "spec.ignoreDifferences[0].paths is not",
        ),
        (
            json!({"syncPolicy": {"automated": {"prune": "yes"}}}),
            "spec.syncPolicy.automated.prune: invalid type",
        ),
        (json!({"project": null}), "missing field `project`"),
        (json!({"source": null}), "needs a source"),
        (
            json!({"sourceHydrator": {}}),
            "spec.sourceHydrator is not supported",
        ),
        (
            json!({"destination": {"name": "a", "server": "b"}}),
            "both a server and a name",
        ),
        (
            json!({"destination": {"namespace": "a"}}),
            "needs a server or a name",
        ),
    ] {
        let problems = app(patch).spec().unwrap_err().to_vec();
        assert!(problems[0].message.contains(expected), "{problems:?}");
    }
}

#[test]
fn a_null_is_an_absent_field_except_in_a_source() {
    let app = app(json!({"syncPolicy": {"automated": null, "syncOptions": null}, "info": null}));
    let spec = app.spec().unwrap();
    assert_eq!(spec.sync_policy, spec::SyncPolicy::default());
    assert_eq!(
        spec.from.list()[0]["helm"],
        json!({"valuesObject": {"limits": null}})
    );
}

#[test]
fn an_operation_cannot_carry_manifests() {
    assert!(operation(&json!({"sync": {}})).is_ok());
    for (value, expected) in [
        (
            json!({"sync": {"manifests": ["{}"]}}),
            "operation.sync.manifests is refused",
        ),
        (
            json!({"sync": {"dryrun": true}}),
            "operation.sync.dryrun is not a field",
        ),
        (json!({}), "operation.sync is missing"),
    ] {
        assert!(operation(&value).unwrap_err()[0].message.contains(expected));
    }
}

#[test]
fn the_history_is_read_even_if_another_status_field_is_malformed() {
    let history = json!([{"id": 3, "revision": "abc", "deployedAt": "2026-01-02T03:04:05Z"}]);
    let read = with_status(json!({"history": history, "operationState": 7})).to_status();
    assert_eq!((read.history[0].id, read.operation_state), (3, None));
}

#[test]
fn a_hold_and_a_history_from_the_first_release_are_read() {
    let entry = json!({
        "id": 3,
        "revision": "abc",
        "deployedAt": "2026-01-02T03:04:05Z",
        "initiatedBy": {},
    });
    let hold = json!({"goal": {"sources": "1", "settings": "2"}, "revision": "abc"});
    let read = with_status(json!({"history": [entry], "hold": hold})).to_status();
    assert_eq!(read.running().unwrap().at.list(), ["abc"]);
    let hold = read.hold.unwrap();
    assert!(hold.blocks());
    assert_eq!(hold.goal.sources, "1");
    assert_eq!(hold.at.list(), ["abc"]);
}

#[test]
fn the_crd_keeps_unknown_fields_and_sets_no_defaults() {
    let crd = serde_json::to_value(crd()).unwrap();
    let version = &crd["spec"]["versions"][0];
    let policy =
        &version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["syncPolicy"];
    assert_eq!(
        policy["properties"]["automated"]["x-kubernetes-preserve-unknown-fields"],
        true
    );
    assert_eq!(
        policy["properties"]["automated"]["properties"]["prune"]["type"],
        "boolean"
    );
    assert!(version["subresources"].is_null() && !version.to_string().contains("\"default\":"));
}

#[test]
fn an_invalid_spec_still_has_its_project_destination_and_sources() {
    for patch in [
        json!({"syncPolicy": {"automated": {"prun": true}}}),
        json!({"syncPolicy": 7, "info": "none", "sources": {}}),
        json!({"destination": {"name": "in-cluster", "namespace": "shop", "server": 7}}),
    ] {
        let app = app(patch.clone());
        assert!(app.spec().is_err(), "{patch}");
        let outline = app.outline();
        assert_eq!(app.project(), "shop");
        assert_eq!(outline.destination.name, "in-cluster");
        assert_eq!(outline.destination.namespace, "shop");
        assert_eq!(
            outline.sources()[0].repo_url,
            "https://git.example.com/shop.git"
        );
    }
    assert_eq!(app(json!({"project": ["shop"]})).project(), "");
}

#[test]
fn an_invalid_operation_is_still_a_request_by_someone() {
    let app = Application::new(Object(
        json!({"operation": {"initiatedBy": {"username": "ada"}}}),
    ));
    assert!(app.has_operation() && app.operation().unwrap().is_err());
    assert_eq!(app.operation_requester(), "ada");
    assert!(with_status(json!({})).operation().is_none());
}

#[test]
fn the_overview_reads_each_field_whatever_is_beside_it() {
    let app = with_status(json!({
        "sync": {"status": "OutOfSync", "revision": "abc", "comparedTo": 7},
        "health": {"status": "Sickly"},
        "operationState": {"phase": "Running", "startedAt": "yesterday"},
        "conditions": [7, {"type": "SyncError"}],
        "resources": [{"kind": "Service", "name": "web", "status": "?"}],
        "hold": {"pinned": true, "goal": 7},
        "replica": "one",
    }));
    let overview = app.overview();
    assert_eq!(app.status().operation_state, None);
    assert_eq!(overview.operation.phase, Some(Phase::Running));
    assert_eq!(overview.sync, SyncStatus::OutOfSync);
    assert_eq!(overview.compared_revisions, ["abc"]);
    assert_eq!(overview.health, Some(health::Status::Unknown));
    assert_eq!(overview.conditions, [ConditionKind::SyncError]);
    assert_eq!(overview.hold, Some(HoldKind::Pin));
    assert_eq!(overview.replica, "one");
    assert_eq!(
        Vec::from_iter(app.listed_objects()),
        [ObjectId::new("", "Service", "", "web")]
    );
}

#[test]
fn a_status_that_argo_cd_wrote_is_read() {
    let time = "2026-01-02T03:04:05Z";
    let app = with_status(json!({
        "sync": {"status": "Synced", "revisions": ["a", "b"]},
        "health": {"status": "Healthy", "lastTransitionTime": time},
        "history": [
            {"id": 0, "revisions": ["a", "b"], "deployedAt": time, "source": {"repoURL": ""}},
        ],
        "operationState": {
            "operation": {"sync": {}},
            "phase": "Succeeded",
            "startedAt": time,
            "finishedAt": time,
        },
        "sourceTypes": ["Plugin", ""],
        "sourceHydrator": {},
    }));
    let overview = app.overview();
    assert_eq!(overview.running_revisions, ["a", "b"]);
    assert_eq!(overview.health, Some(health::Status::Healthy));
    assert_eq!(overview.operation.finished_at, time.parse().ok());
    assert!(overview.has_history && !overview.operation.has_goal);
    let status = app.status();
    assert_eq!(
        status.source_types,
        [SourceType::Plugin, SourceType::Reference]
    );
    assert_eq!(
        status.operation_state.as_ref().unwrap().phase,
        Phase::Succeeded
    );
    assert_eq!(status.history.len(), 1);
}

#[test]
fn a_part_is_parsed_once_and_a_copy_of_the_status_is_not_kept() {
    let app = app(json!({}));
    assert!(std::ptr::eq(app.spec().unwrap(), app.spec().unwrap()));
    assert_eq!(app.to_status(), Status::default());
    assert!(app.parsed.status.get().is_none());
}

#[test]
fn the_stored_step_counts_for_its_own_attempt_even_if_argo_cd_began_the_operation() {
    let step = Position::at(SyncStage::PreSync, 0);
    for id in ["", "1f"] {
        let mut state = OperationState::start(Operation::default(), id.into(), status::now());
        state.step = Some(step);
        let app = with_status(json!({"operationState": state}));
        let stored = &app.overview().operation;
        assert_eq!(stored.step_of(&state), Some(step), "{id:?}");
        let other = OperationState {
            id: "2e".into(),
            ..state.clone()
        };
        assert_eq!(stored.step_of(&other), None);
        state.retry_count = Some(1);
        assert_eq!(stored.step_of(&state), None);
    }
}
