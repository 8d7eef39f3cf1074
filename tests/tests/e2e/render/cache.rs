//! When a program runs again, and when it need not.

use futures::future::join_all;
use serde_json::{Value, json};
use tandem_manifest::code;
use tandem_source::render::Request;
use tandem_tests::{git::GitServer, tool};

use crate::render::fixture::{Fixture, config_map, names, object, refused, snapshot};

async fn password(fixture: &Fixture) -> Value {
    object(&fixture.app("app", json!({})).await, "random")["data"]["password"].take()
}

#[tokio::test]
async fn equal_inputs_share_one_run_but_two_projects_never_do() {
    let mut fixture = Fixture::new();
    fixture.chart("app", "").write(
        "app/templates/r.yaml",
        config_map("random") + "data: {password: x{{ randAlpha 20 }} }",
    );
    let all = join_all((0..20).map(|_| password(&fixture))).await;
    assert!(all.iter().all(|one| *one == all[0]));
    assert_eq!(
        (password(&fixture).await, fixture.renderer.runs()),
        (all[0].clone(), 1)
    );

    fixture.caller.scope = "other".into();
    let theirs = password(&fixture).await;
    assert_ne!(theirs, all[0]);
    fixture.caller.rerun = true;
    assert_ne!(password(&fixture).await, theirs);
    assert_eq!(
        fixture
            .outside()
            .join("scratch")
            .read_dir()
            .unwrap()
            .count(),
        0
    );
}

#[tokio::test]
async fn only_a_commit_that_touches_an_input_runs_the_program_again() {
    let fixture = Fixture::new();
    let repo = GitServer::start().repo("apps");
    repo.write("prod/kustomization.yaml", "resources: [../base]")
        .write("base/kustomization.yaml", "resources: [a.yaml]");
    let steps = [
        ("base/a.yaml", "a", "a", 1),
        ("base/unlisted.yaml", "x", "a", 1),
        ("base/a.yaml", "b", "b", 2),
    ];
    for (path, written, name, runs) in steps {
        let tree = snapshot(
            &repo,
            &repo.write(path, config_map(written)).commit("change"),
        );
        assert_eq!(
            names(
                fixture
                    .render(Request {
                        tree,
                        ..fixture.request("prod", json!({}))
                    })
                    .await
            ),
            [name]
        );
        assert_eq!(fixture.renderer.runs(), runs);
    }
}

#[tokio::test]
async fn a_missing_program_is_explained_and_the_failure_is_not_remembered() {
    let fixture = Fixture::with(|settings| settings.helm = settings.scratch.with_file_name("helm"));
    fixture.chart("app", "");
    refused(
        fixture.app("app", json!({})).await,
        code::RENDERER_UNAVAILABLE,
        "is not installed; put it on the PATH (see https://",
    );
    std::os::unix::fs::symlink(tool("helm"), fixture.outside().join("helm")).unwrap();
    assert_eq!(names(fixture.app("app", json!({})).await), ["web-app"]);
}
