//! The console over plain HTTP: who gets which page, and what protects a signed-in browser.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use serde_json::json;
use tandem_manifest::{Object, Owner};
use tandem_tests::{
    sandbox::{Engine, eventually},
    tenant::{annotated, config_map},
};

use crate::api::{
    access::{Need, Need::*, covers, set_up},
    deletion::field,
    fixture::{Answer, Team, holds, http, manual, parts, send},
    issuer::Issuer,
};

/// What a browser keeps between requests.
#[derive(Default)]
pub struct CookieJar {
    pub cookies: String,
    csrf: String,
}

/// The cookies that an answer sets, as a browser would send them back.
pub fn cookies(answer: &Answer) -> String {
    let pairs = answer
        .headers
        .get_all("set-cookie")
        .iter()
        .filter_map(|line| line.to_str().ok()?.split(';').next());
    pairs
        .filter(|pair| !pair.ends_with('='))
        .collect::<Vec<_>>()
        .join("; ")
}

impl CookieJar {
    pub fn with(cookies: String) -> Self {
        Self {
            cookies,
            csrf: String::new(),
        }
    }

    /// Signs in by the form, and reads the session's CSRF token from a page.
    pub async fn sign_in(engine: &Engine, token: &str) -> Result<Self> {
        let answer = Self::default()
            .send(engine, &format!("POST /login token={token}"), &[])
            .await?;
        let cookie_jar = Self::with(if answer.status == 303 {
            cookies(&answer)
        } else {
            format!("tandem-session={token}")
        });
        let page = cookie_jar.send(engine, "/account", &[]).await?.text;
        let csrf = page
            .split("name=\"csrf\" value=\"")
            .nth(1)
            .and_then(|rest| rest.split('"').next());
        Ok(Self {
            csrf: csrf.unwrap_or_default().into(),
            ..cookie_jar
        })
    }

    fn request(
        &self,
        engine: &Engine,
        request: &str,
        headers: &[(&str, &str)],
    ) -> reqwest::RequestBuilder {
        let (method, path, form) = parts(request);
        let body = if method == "POST" {
            format!("csrf={}&{form}", self.csrf)
        } else {
            String::new()
        };
        let request = http()
            .request(method, engine.url(path))
            .header("cookie", &self.cookies)
            .body(body);
        let request = request.header("content-type", "application/x-www-form-urlencoded");
        headers.iter().fold(request, |request, (name, value)| {
            request.header(*name, *value)
        })
    }

    pub async fn send(
        &self,
        engine: &Engine,
        request: &str,
        headers: &[(&str, &str)],
    ) -> Result<Answer> {
        send(self.request(engine, request, headers)).await
    }
}

const OPEN: [(&str, u16); 8] = [
    ("/nothing", 404),
    ("/", 303),
    ("/login", 200),
    ("/auth/login", 303),
    ("/auth/callback", 401),
    ("/assets/console.css", 200),
    ("/assets/console.js", 200),
    ("/assets/logo.svg", 200),
];

/// As in the API's table. `WEB` stands for the Application's path.
const PAGES: &[(&str, Need, u16, &str)] = &[
    ("/applications", Token, 200, "Applications"),
    ("/applicationsets", Token, 200, "Application sets"),
    ("/account", Token, 200, "Valid until"),
    ("POST /account", Token, 200, "export ARGOCD_AUTH_TOKEN="),
    ("HEAD /live", Token, 200, ""),
    ("/applications/web", Token, 303, ""),
    ("/WEB", App, 200, "ReplicaSet"),
    ("/WEB/diff", App, 200, "would change nothing"),
    ("/WEB/events", App, 200, "OperationCompleted"),
    ("/WEB/history", App, 200, "automated sync"),
    ("/WEB/resource?kind=Deployment", App, 200, "readyReplicas"),
    ("POST /WEB/refresh", App, 303, ""),
    ("/WEB/logs", Permission("logs"), 200, "All Pods"),
    (
        "/WEB/logs/stream?previous=true&podName=nothing",
        Permission("logs"),
        404,
        "Pod",
    ),
    (
        "POST /WEB/rollback id=9",
        Permission("sync"),
        400,
        "no deployment with id 9",
    ),
    (
        "POST /WEB/terminate",
        Permission("sync"),
        409,
        "no operation",
    ),
    (
        "POST /WEB/confirm-deletion",
        Permission("sync"),
        409,
        "no deletion waits",
    ),
    (
        "POST /WEB/action?kind=Deployment action=abort",
        Permission("action"),
        400,
        "only a Rollout",
    ),
    ("/applicationsets/fleet", Set, 200, "fleet"),
    (
        "POST /applicationsets/fleet/approve id=1",
        Set,
        409,
        "holds no deletion",
    ),
    ("/retained", Token, 200, "Retained"),
    (
        "POST /retained/delete record=nothing",
        Token,
        404,
        "retained object",
    ),
    (
        "POST /WEB/sync shown=other",
        Permission("sync"),
        409,
        "has moved",
    ),
    ("POST /logout", Token, 303, ""),
];

#[tokio::test]
async fn each_page_admits_exactly_those_with_its_permission() -> Result<()> {
    let (team, _issuer, callers) = set_up().await?;
    let web = format!("applications/{}/web", team.home);
    let requests: Vec<_> = PAGES
        .iter()
        .map(|page| page.0.replace("WEB", &web))
        .collect();
    let all = requests
        .iter()
        .map(String::as_str)
        .chain(OPEN.map(|(path, _)| path));
    covers(
        include_str!("../../../../engine-tenant/crates/server/src/console/mod.rs"),
        all,
    );
    for (path, status) in OPEN {
        let answer = CookieJar::default()
            .send(&team.engine, path, &[])
            .await?
            .is(status, "");
        holds(
            answer.header("content-security-policy"),
            &[
                "default-src 'none'; script-src 'self';",
                "frame-ancestors 'none'",
            ],
        );
    }
    let cookie_jars = try_join_all(
        callers
            .iter()
            .map(|caller| CookieJar::sign_in(&team.engine, &caller.token)),
    )
    .await?;
    let (known, unknown): (Vec<_>, Vec<_>) = callers
        .iter()
        .zip(&cookie_jars)
        .partition(|(caller, _)| caller.holds("token"));
    let unauthenticated = unknown.iter().flat_map(|(_, cookie_jar)| {
        requests
            .iter()
            .map(|request| cookie_jar.send(&team.engine, request, &[]))
    });
    for answer in try_join_all(unauthenticated).await? {
        assert!(
            answer.status == 303
                && answer.header("location").starts_with("/login")
                && answer.text.is_empty(),
            "{answer:?}"
        );
    }
    for (caller, cookie_jar) in known {
        let list = cookie_jar
            .send(&team.engine, "/applications", &[])
            .await?
            .text;
        assert_eq!(
            [">web<", "theirs"].map(|name| list.contains(name)),
            ["app", "rival"].map(|it| caller.holds(it)),
            "{}",
            caller.name
        );
        cookie_jar
            .send(&team.engine, "/api/v1/applications", &[])
            .await?
            .is(401, "no token");
        for (request, &(_, need, status, text)) in requests.iter().zip(PAGES) {
            caller.expect(
                request,
                &cookie_jar.send(&team.engine, request, &[]).await?,
                need,
                status,
                text,
            );
        }
        team.wait_for("web", "/operation", json!(null)).await?;
    }
    Ok(())
}

#[tokio::test]
async fn another_site_cannot_act_for_a_browser_and_a_repository_cannot_write_markup() -> Result<()>
{
    let team = Team::start().await?;
    let markup = "<img src=x onerror=alert(1)>";
    team.push("web", &[config_map("settings", markup)]);
    team.app("web", manual()).await?;
    team.app(
        "odd",
        json!({"source": {"path": markup}, "info": [{"name": "On call", "value": markup}]}),
    )
    .await?;
    let token = team.token("owner").await;
    let engine = &team.engine;
    let login = format!("POST /login token={token}&next=//example.com");
    let plain = CookieJar::default()
        .send(engine, &login, &[])
        .await?
        .is(303, "");
    holds(plain.header("set-cookie"), &["HttpOnly; SameSite=Lax"]);
    assert_eq!(plain.header("location"), "/applications");
    let secure = CookieJar::default()
        .send(engine, &login, &[("x-forwarded-proto", "https")])
        .await?;
    holds(secure.header("set-cookie"), &["__Host-", "; Secure"]);
    CookieJar::default()
        .send(engine, &login, &[("sec-fetch-site", "cross-site")])
        .await?
        .is(403, "did not come from");

    let cookie_jar = CookieJar::sign_in(engine, &token).await?;
    let other = CookieJar::sign_in(engine, &team.token("owner").await).await?;
    let page = format!("/applications/{}", team.home);
    let origin = engine.url("");
    let sync = format!("POST {page}/web/sync");
    for csrf in [String::new(), other.csrf] {
        CookieJar {
            cookies: cookie_jar.cookies.clone(),
            csrf,
        }
        .send(engine, &sync, &[])
        .await?
        .is(403, "did not come from");
    }
    for header in [
        ("sec-fetch-site", "same-site"),
        ("origin", "http://example.com"),
        ("origin", "null"),
    ] {
        cookie_jar
            .send(engine, &sync, &[header])
            .await?
            .is(403, "did not come from");
    }
    team.wait_condition("odd", "ComparisonError", "img").await?;
    holds(
        &cookie_jar
            .send(engine, &format!("{page}/odd"), &[])
            .await?
            .text,
        &["<dt>On call</dt><dd>&lt;img"],
    );
    for path in [
        format!("{page}/web/diff"),
        format!("{page}/odd"),
        "/applications".into(),
        "/applications?q=%3Cimg+src%3Dx".into(),
    ] {
        let text = cookie_jar
            .send(engine, &path, &[])
            .await?
            .is(200, "&lt;img src=x")
            .text;
        assert!(!text.contains("<img src=x"), "{text}");
    }
    assert!(team.find("ConfigMap", "settings").await?.is_none());
    team.wait_for("web", "/status/sync/status", "OutOfSync")
        .await?;
    let form = cookie_jar
        .send(engine, &format!("{page}/web"), &[])
        .await?
        .text;
    cookie_jar
        .send(
            engine,
            &format!("{sync} shown={}", field(&form, "shown")),
            &[("origin", &origin)],
        )
        .await?
        .is(303, "");
    team.wait_operation("web", "Succeeded", "").await.map(drop)
}

#[tokio::test]
async fn a_sign_in_must_end_in_the_browser_where_it_began_and_may_bring_many_groups() -> Result<()>
{
    let team = Team::start().await?;
    let issuer = Issuer::trusted_by(&team).await?;
    let engine = &team.engine;
    let begun = CookieJar::default()
        .send(engine, "/auth/login?next=/applicationsets", &[])
        .await?
        .is(303, "");
    let cookie_jar = CookieJar::with(cookies(&begun));
    let url = url::Url::parse(begun.header("location"))?;
    let sent = |name: &str| {
        url.query_pairs()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.into_owned())
            .unwrap_or_default()
    };
    let groups: Vec<_> = (0..300)
        .map(|number| format!("department-{number}"))
        .chain(["team-viewer".into()])
        .collect();
    let back = |state: &str, nonce: &str| {
        format!(
            "/auth/callback?state={state}&code={}",
            issuer.sign(
                "ES256",
                &issuer.claims(json!({"nonce": nonce, "groups": groups}))
            )
        )
    };
    let state = sent("state");
    let nonce = sent("nonce");
    CookieJar::default()
        .send(engine, &back(&state, &nonce), &[])
        .await?
        .is(401, "did not start");
    cookie_jar
        .send(engine, &back("other", &nonce), &[])
        .await?
        .is(401, "did not start");
    cookie_jar
        .send(engine, &back(&state, "other"), &[])
        .await?
        .is(401, "did not start");
    let done = cookie_jar
        .send(engine, &back(&state, &nonce), &[])
        .await?
        .is(303, "");
    assert_eq!(done.header("location"), "/applicationsets");
    assert!(
        done.headers
            .get_all("set-cookie")
            .iter()
            .all(|cookie| cookie.len() < 4096)
    );
    CookieJar::with(cookies(&done))
        .send(engine, "/account", &[])
        .await?
        .is(200, "proj:team:viewer");
    Ok(())
}

#[tokio::test]
async fn a_page_gets_updates_until_its_token_is_revoked_and_a_long_list_is_paged() -> Result<()> {
    let team = Team::start().await?;
    let cookie_jar =
        CookieJar::sign_in(&team.engine, &team.token_for("team viewer -i mine").await).await?;
    let mut stream = cookie_jar
        .request(&team.engine, "/live", &[])
        .send()
        .await?;
    assert_eq!(
        stream.chunk().await?.as_deref(),
        Some(b"data: changed\n\n".as_slice())
    );
    let nowhere = json!({"destination": {"namespace": "elsewhere"}});
    let names: Vec<_> = (0..120).map(|number| format!("app-{number:03}")).collect();
    try_join_all(names.iter().map(|name| team.app(name, nowhere.clone()))).await?;
    assert!(
        stream
            .chunk()
            .await?
            .is_some_and(|chunk| chunk.starts_with(b"data: changed"))
    );
    for (query, rows, footer) in [
        ("", 100, "120 applications, page 1 of 2"),
        ("page=7", 20, "page 2 of 2"),
        ("q=APP-11", 10, "10 applications"),
    ] {
        eventually("the list has its rows", async || {
            let page = cookie_jar
                .send(&team.engine, &format!("/applications?{query}"), &[])
                .await?
                .text;
            ensure!(
                page.matches("row-link").count() == rows && page.contains(footer),
                "{page}"
            );
            Ok(())
        })
        .await;
    }
    team.wait_condition("app-000", "InvalidSpecError", "elsewhere")
        .await?;
    let page = cookie_jar
        .send(
            &team.engine,
            &format!("/applications/{}/app-000", team.home),
            &[],
        )
        .await?
        .text;
    holds(
        &page,
        &[
            "Refused",
            "do not match any of the allowed destinations",
            "The platform team, in the project team",
        ],
    );
    team.admin("proj role delete-token team viewer mine")
        .succeeds()
        .await;
    while stream.chunk().await?.is_some() {}
    cookie_jar
        .send(&team.engine, "/applications", &[])
        .await?
        .is(303, "");
    Ok(())
}

#[tokio::test]
async fn a_deletion_that_waits_for_approval_gets_a_button_for_those_who_may_give_it() -> Result<()>
{
    let team = Team::start().await?;
    let commit = team.push(
        "web",
        &[annotated(
            config_map("precious", "x"),
            &[("sync-options", "Prune=confirm")],
        )],
    );
    team.app("web", json!({})).await?;
    team.wait_synced("web", &commit).await?;
    let commit = team.push("web", &[config_map("other", "x")]);
    team.wait_operation("web", "Running", "precious").await?;
    let page = format!("/applications/{}/web", team.home);
    let engine = &team.engine;
    let viewer = CookieJar::sign_in(engine, &team.token("viewer").await).await?;
    assert!(
        !viewer
            .send(engine, &page, &[])
            .await?
            .is(200, "precious")
            .text
            .contains("Confirm deletion")
    );
    let deployer = CookieJar::sign_in(engine, &team.token("deployer").await).await?;
    let form = deployer
        .send(engine, &page, &[])
        .await?
        .is(200, "Confirm deletion")
        .text;
    deployer
        .send(
            engine,
            &format!("POST {page}/confirm-deletion id={}", field(&form, "id")),
            &[],
        )
        .await?
        .is(303, "");
    team.wait_synced("web", &commit).await?;
    assert!(team.find("ConfigMap", "precious").await?.is_none());
    Ok(())
}

#[tokio::test]
async fn a_refusal_names_the_object_its_file_and_its_owner() -> Result<()> {
    let team = Team::start().await?;
    let mut theirs = Object(config_map("limits", "strict"));
    theirs.0["metadata"]["namespace"] = json!(team.namespace);
    Owner::Root("root-sync".into()).set_ownership_markers(&mut theirs, "");
    team.cluster.apply_object(&theirs).await?;
    team.push("web", &[config_map("limits", "lax")]);
    team.app("web", json!({})).await?;
    let cookie_jar = CookieJar::sign_in(&team.engine, &team.token("viewer").await).await?;
    team.wait_operation("web", "Failed", "limits").await?;
    let page = cookie_jar
        .send(
            &team.engine,
            &format!("/applications/{}/web", team.home),
            &[],
        )
        .await?
        .text;
    let what = format!(
        "<dt>What</dt><dd><strong>ConfigMap {}/limits</strong> <code>web/all.yaml:",
        team.namespace
    );
    holds(
        &page,
        &[
            "<h2>Refused</h2>",
            &what,
            "RootSync root-sync",
            "<dt>Owner</dt><dd>The platform team",
        ],
    );
    Ok(())
}
