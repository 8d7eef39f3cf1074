//! Every route against every kind of caller.

use std::collections::BTreeSet;

use anyhow::Result;
use futures::future::join_all;
use serde_json::json;
use tandem_tests::{sandbox::eventually_eq, tenant::deployment};

use crate::api::{
    fixture::{Answer, Team, holds, parts, roles},
    issuer::Issuer,
};

/// What a route requires of its caller.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    /// A valid token.
    Token,
    /// To see the Application `web`.
    App,
    /// That, and this permission on it.
    Permission(&'static str),
    /// To see the ApplicationSet `fleet`.
    Set,
    /// To see the project `team`.
    Project,
    /// That, and to be the platform's admin.
    ProjectAdmin,
    /// To be the platform's admin.
    Admin,
}
use Need::*;

pub struct Caller {
    pub name: &'static str,
    pub token: String,
    /// The caller's permissions, as words.
    holds: &'static str,
}

impl Caller {
    pub fn holds(&self, word: &str) -> bool {
        self.holds.split(' ').any(|held| held == word)
    }

    /// The status with which a route refuses this caller, if it does.
    pub fn refusal(&self, need: Need) -> Option<u16> {
        let steps = match need {
            Token => vec![],
            App => vec![("app", 404)],
            Permission(permission) => vec![("app", 404), (permission, 403)],
            Set => vec![("set", 404)],
            Project => vec![("project", 404)],
            ProjectAdmin => vec![("project", 404), ("admin", 403)],
            Admin => vec![("admin", 403)],
        };
        [("token", 401)]
            .into_iter()
            .chain(steps)
            .find(|(word, _)| !self.holds(word))
            .map(|(_, status)| status)
    }

    /// Panics unless an answer is this caller's refusal, or else the route's own.
    #[track_caller]
    pub fn expect(&self, request: &str, answer: &Answer, need: Need, status: u16, text: &str) {
        let (status, text) = match self.refusal(need) {
            None => (status, text),
            Some(401) => (401, "TDM5701"),
            Some(403) => (403, "TDM5702"),
            Some(_) if matches!(need, App | Permission(_)) => (404, "applications.argoproj.io"),
            Some(_) => (404, "TDM5703"),
        };
        let is_expected = answer.status == status && answer.text.contains(text);
        assert!(
            is_expected,
            "{} on {request}: expected {status} with {text:?}, got {answer:?}",
            self.name
        );
    }
}

const SETS: &str = "
apiVersion: argoproj.io/v1alpha1
kind: ApplicationSet
metadata: {name: fleet}
spec:
  generators: [{list: {elements: []}}]
  template:
    metadata: {name: x}
    spec: {project: team, source: {repoURL: 'https://git.example.com/x'}, \
        destination: {name: in-cluster}}
";

/// Two projects with an Application each, and every kind of caller. The admin comes last.
pub async fn set_up() -> Result<(Team, Issuer, Vec<Caller>)> {
    let team = Team::start().await?;
    team.project("rival", roles("rival")).await?;
    let commit = team.push("web", &[deployment("web", "work")]);
    team.app("web", json!({})).await?;
    team.app("theirs", json!({"project": "rival", "syncPolicy": null}))
        .await?;
    team.cluster.apply_in(&team.home, SETS).await?;
    let issuer = Issuer::trusted_by(&team).await?;
    let expired = team.token_for("team owner -e 1").await;
    let revoked = team.token_for("team owner -i gone").await;
    team.admin("proj role delete-token team owner gone")
        .succeeds()
        .await;
    let deployer = team.token("deployer").await;
    let callers = [
        ("nobody", String::new(), ""),
        ("a made-up token", "hello".into(), ""),
        (
            "a token with another secret",
            format!("{}.x", deployer.rsplit_once('.').unwrap().0),
            "",
        ),
        ("an expired token", expired.clone(), ""),
        ("a revoked token", revoked, ""),
        (
            "another issuer's admin",
            Issuer::start().person("admins"),
            "",
        ),
        ("a person with no role", issuer.person("strangers"), "token"),
        (
            "a person whose group is named like a role",
            issuer.person("role:admin"),
            "token",
        ),
        (
            "another project's owner",
            team.token_for("rival owner").await,
            "token rival",
        ),
        (
            "another project's member",
            issuer.person("rival-owner"),
            "token rival",
        ),
        (
            "a role that is denied the app",
            team.token("barred").await,
            "token project set",
        ),
        ("a deployer's token", deployer, "token project app sync"),
        (
            "a viewer",
            issuer.person("team-viewer"),
            "token project app logs",
        ),
        (
            "a member who deploys",
            issuer.person("team-deployer"),
            "token project app sync",
        ),
        (
            "the admin",
            issuer.person("admins"),
            "token project set app sync logs action delete rival admin",
        ),
    ];
    team.wait_synced("web", &commit).await?;
    eventually_eq("the token expires", 401, async || {
        Ok(team.call(&expired, "/projects").await?.status)
    })
    .await;
    Ok((
        team,
        issuer,
        callers
            .map(|(name, token, holds)| Caller { name, token, holds })
            .into(),
    ))
}

/// Panics unless `requests` reach each path that a router's source registers.
#[track_caller]
pub fn covers<'a>(source: &str, requests: impl Iterator<Item = &'a str> + Clone) {
    let routes: BTreeSet<_> = source
        .split(".route(")
        .skip(1)
        .filter_map(|call| call.split('"').nth(1))
        .collect();
    assert!(routes.len() > 10, "the routes have moved");
    for route in routes {
        let wanted: Vec<_> = route
            .trim_start_matches("/api/v1")
            .split('/')
            .filter(|part| !part.is_empty())
            .collect();
        let fits = |request: &str| {
            let mut path = parts(request)
                .1
                .split('?')
                .next()
                .unwrap_or_default()
                .rsplit('/');
            wanted.iter().rev().all(|part| {
                path.next()
                    .is_some_and(|given| part.starts_with('{') || *part == given)
            })
        };
        assert!(requests.clone().any(fits), "no test calls {route}");
    }
}

/// Each request, what it needs, and its answer to those who have that. Most writes are made to fail
/// after the permission check, so that every caller sees the same state.
const ROUTES: &[(&str, Need, u16, &str)] = &[
    ("/session/userinfo", Token, 200, "loggedIn"),
    ("/applications", Token, 200, "items"),
    ("/applicationsets", Token, 200, "items"),
    ("/projects", Token, 200, "items"),
    ("/repositories", Token, 200, "items"),
    ("/clusters", Token, 404, "this route"),
    ("POST /applications {}", Token, 403, "TDM5706"),
    ("PUT /applications/web {}", Token, 403, "TDM5706"),
    ("PATCH /applications/web {}", Token, 403, "TDM5706"),
    ("/applications/web", App, 200, "\"Synced\""),
    ("/applications/web?refresh=normal", App, 200, "\"Synced\""),
    ("/applications/web/manifests", App, 200, "app:work"),
    (
        "/applications/web/managed-resources",
        App,
        200,
        "\"modified\":false",
    ),
    ("/applications/web/resource-tree", App, 200, "parentRefs"),
    (
        "/applications/web/resource?kind=Deployment&resourceName=web",
        App,
        200,
        "readyReplicas",
    ),
    (
        "/applications/web/resource/actions?kind=Deployment",
        App,
        200,
        "actions",
    ),
    ("/applications/web/data", App, 200, "items"),
    ("/applications/web/events", App, 200, "items"),
    (
        "/applications/web/logs",
        Permission("logs"),
        200,
        "simulated log",
    ),
    (
        "/applications/web/pods/nothing/logs",
        Permission("logs"),
        404,
        "Pod",
    ),
    (
        r#"POST /applications/web/sync {"syncOptions":{"items":["Odd=1"]}}"#,
        Permission("sync"),
        400,
        "Odd",
    ),
    (
        r#"POST /applications/web/rollback {"id":"9"}"#,
        Permission("sync"),
        400,
        "no deployment with id 9",
    ),
    (
        "DELETE /applications/web/operation",
        Permission("sync"),
        409,
        "no operation",
    ),
    (
        "POST /applications/web/confirm-deletion",
        Permission("sync"),
        409,
        "no deletion waits",
    ),
    (
        r#"POST /applications/web/resource/actions?kind=Deployment "abort""#,
        Permission("action"),
        400,
        "only a Rollout",
    ),
    ("/applicationsets/fleet", Set, 200, "generators"),
    (
        "POST /applicationsets/fleet/approve?id=1",
        Set,
        409,
        "holds no deletion",
    ),
    ("/retained", Token, 200, "items"),
    ("POST /retained/delete {}", Token, 400, "at least one"),
    ("/projects/team", Project, 200, "jwtTokensByRole"),
    (
        r#"POST /projects/team/roles/viewer/token {"id":"new"}"#,
        ProjectAdmin,
        200,
        "tdm1.",
    ),
    (
        "DELETE /projects/team/roles/viewer/token/0?id=new",
        ProjectAdmin,
        200,
        "{}",
    ),
    (
        r#"POST /repositories {"repo":"https://git.example.com/a","project":"team"}"#,
        Admin,
        200,
        "git.example.com",
    ),
];

#[tokio::test]
async fn each_route_admits_exactly_those_with_its_permission() -> Result<()> {
    let (team, _issuer, callers) = set_up().await?;
    covers(
        include_str!("../../../../engine-tenant/crates/server/src/api/routes.rs"),
        ROUTES.iter().map(|route| route.0),
    );
    let visit = async |caller: &Caller, routes: &[(&str, Need, u16, &str)]| {
        for &(request, need, status, text) in routes {
            caller.expect(
                request,
                &team.call(&caller.token, request).await?,
                need,
                status,
                text,
            );
        }
        anyhow::Ok(())
    };
    // The refusal of an unknown token is delayed, in case the token has only just been issued.
    let (known, unknown): (Vec<_>, Vec<_>) =
        callers.iter().partition(|caller| caller.holds("token"));
    let refused = unknown
        .iter()
        .flat_map(|caller| ROUTES.chunks(3).map(|routes| visit(caller, routes)));
    join_all(refused)
        .await
        .into_iter()
        .collect::<Result<()>>()?;
    for caller in &known {
        visit(caller, ROUTES).await?;
        let lists = [
            ("/applications", vec![("theirs", "rival"), ("web", "app")]),
            ("/applicationsets", vec![("fleet", "set")]),
            ("/projects", vec![("rival", "rival"), ("team", "project")]),
        ];
        for (path, all) in lists {
            let list = team.call(&caller.token, path).await?.json();
            let names: Vec<_> = list
                .list("/items")
                .iter()
                .map(|item| item["metadata"]["name"].clone())
                .collect();
            let expected: Vec<_> = all
                .iter()
                .filter(|(_, word)| caller.holds(word))
                .map(|(name, _)| *name)
                .collect();
            assert_eq!(names, expected, "{} on {path}", caller.name);
        }
    }
    let admin = &known.last().unwrap().token;
    holds(
        &team.with(admin, "appset list").succeeds().await,
        &["fleet team 0"],
    );
    holds(
        &team.with(admin, "appset get fleet").succeeds().await,
        &["Project: team"],
    );
    holds(
        &team
            .with(admin, "appset pause fleet")
            .output()
            .await
            .exits(2)
            .stderr,
        &["takes a kubeconfig"],
    );
    let deployer = &callers
        .iter()
        .find(|caller| caller.name == "a deployer's token")
        .unwrap()
        .token;
    assert_eq!(
        team.call(deployer, "/repositories")
            .await?
            .json()
            .list("/items")
            .len(),
        0
    );
    let hidden = team.call(deployer, "/applications/theirs").await?;
    let absent = team.call(deployer, "/applications/absent").await?;
    assert_eq!(
        (hidden.status, hidden.text.replace("theirs", "absent")),
        (absent.status, absent.text)
    );
    for caller in &callers {
        visit(
            caller,
            &[("DELETE /applications/web", Permission("delete"), 200, "{}")],
        )
        .await?;
    }
    team.cluster
        .wait_gone("Application", &team.home, "web")
        .await
}
