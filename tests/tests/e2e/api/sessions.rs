//! Console sessions: what they hold, how they end, and what the sign-in page says then.

use anyhow::{Context, Result, ensure};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde_json::json;
use tandem_tests::{
    sandbox::{Engine, eventually, eventually_eq},
    tenant::{PROJECT, deployment},
};

use crate::api::{
    chromium::{Browser, ENTER},
    console::{CookieJar, cookies},
    fixture::{Team, call, http, roles},
    issuer::Issuer,
};

const LABEL: &str = "tandem.gitops/session=v1";

/// The token for the command line that the account page shows.
pub async fn command_line_token(engine: &Engine, cookies: &str) -> Result<String> {
    let cookie_jar = CookieJar::with(cookies.into());
    let page = cookie_jar
        .send(engine, "/account", &[])
        .await?
        .is(200, "")
        .text;
    let between =
        |text: &str, start, end| Some(text.split_once(start)?.1.split_once(end)?.0.to_owned());
    let csrf = between(&page, "name=\"csrf\" value=\"", '"').context("no form")?;
    let page = cookie_jar
        .send(engine, &format!("POST /account csrf={csrf}"), &[])
        .await?
        .is(200, "")
        .text;
    between(&page, "ARGOCD_AUTH_TOKEN=", '<').context("no token")
}

/// Waits until a browser is sent to the sign-in page, and that gives this reason.
async fn ends(engine: &Engine, cookie_jar: &CookieJar, reason: &str) {
    eventually(reason, async || {
        let answer = cookie_jar.send(engine, "/account", &[]).await?;
        ensure!(answer.status == 303, "the session is still valid");
        let page = cookie_jar
            .send(engine, answer.header("location"), &[])
            .await?
            .text;
        ensure!(page.contains(reason), "{page}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn signing_out_ends_a_session_and_its_streams_on_every_replica() -> Result<()> {
    let team = Team::start().await?;
    let engine = &team.engine;
    let other = &Engine::tenant(&team.access, &["--namespace", &team.home]).await?;
    let commit = team.push("web", &[deployment("api", "work")]);
    team.app("web", json!({})).await?;
    team.wait_synced("web", &commit).await?;
    let token = team.token("viewer").await;
    let cookie_jar = CookieJar::sign_in(engine, &token).await?;
    let second = CookieJar::sign_in(engine, &token).await?;
    let own_token = command_line_token(engine, &cookie_jar.cookies).await?;

    let mut stored = String::new();
    for secret in team.cluster.select("Secret", &team.home, LABEL).await? {
        stored += &format!(
            "{}{}",
            secret.0,
            String::from_utf8(BASE64_STANDARD.decode(secret.text("/data/session.json"))?)?
        );
    }
    let secret_part = |text: &str| text.rsplit('.').next().unwrap().to_owned();
    assert!(stored.contains("startedAt") && !cookie_jar.cookies.contains(&secret_part(&token)));
    for credential in [&token, &cookie_jar.cookies, &own_token] {
        assert!(
            !stored.contains(&secret_part(credential))
                && !engine.log().contains(&secret_part(credential))
        );
    }
    let cookie = cookie_jar
        .cookies
        .strip_prefix("tandem-session=")
        .context("no cookie")?;
    team.call(cookie, "/applications").await?.is(401, "TDM5701");
    CookieJar::with(format!("tandem-session={token}"))
        .send(engine, "/account", &[])
        .await?
        .is(303, "");
    CookieJar::default()
        .send(engine, &format!("POST /login token={own_token}"), &[])
        .await?
        .is(401, "TDM5701");

    eventually_eq("the other replica knows it", 200, async || {
        Ok(call(other, &own_token, "/applications").await?.status)
    })
    .await;
    let mut streams = Vec::new();
    for path in [
        "/live".into(),
        format!("/applications/{}/web/logs/stream?follow=true", team.home),
    ] {
        let mut stream = http()
            .get(other.url(&path))
            .header("cookie", &cookie_jar.cookies)
            .send()
            .await?;
        assert!(
            stream.status() == 200 && stream.chunk().await?.is_some(),
            "{path}"
        );
        streams.push(stream);
    }
    let left = cookie_jar
        .send(engine, "POST /logout", &[])
        .await?
        .is(303, "");
    cookie_jar.send(engine, "/account", &[]).await?.is(303, "");
    ends(other, &cookie_jar, "ended by a sign-out").await;
    ends(
        other,
        &CookieJar::with(cookies(&left)),
        "You have signed out",
    )
    .await;
    for mut stream in streams {
        while stream.chunk().await?.is_some() {}
    }
    call(other, &own_token, "/applications")
        .await?
        .is(401, "session has ended");
    second
        .send(other, "/account", &[])
        .await?
        .is(200, "proj:team:viewer");
    call(other, &token, "/applications").await?.is(200, "web");
    Ok(())
}

#[tokio::test]
async fn a_session_ends_with_its_token_role_provider_or_time_and_says_which() -> Result<()> {
    let team = Team::start().await?;
    let issuer = Issuer::trusted_by(&team).await?;
    let engine = &team.engine;
    let revoked = CookieJar::sign_in(engine, &team.token_for("team owner -i mine").await).await?;
    let demoted = CookieJar::sign_in(engine, &team.token("viewer").await).await?;
    let person = CookieJar::sign_in(engine, &issuer.person("team-owner")).await?;
    let token = team.token("deployer").await;
    let lasting = CookieJar::sign_in(engine, &token).await?;

    team.admin("proj role delete-token team owner mine")
        .succeeds()
        .await;
    team.token_for("team owner -i mine").await;
    let mut fewer = roles(PROJECT);
    fewer["roles"]
        .as_array_mut()
        .unwrap()
        .retain(|role| role["name"] != "viewer");
    team.project(PROJECT, fewer).await?;
    person
        .send(engine, "/account", &[])
        .await?
        .is(200, "ada@example.com");
    issuer
        .configure(&team, json!({"allowedAudiences": ["another"]}))
        .await?;
    tokio::join!(
        ends(engine, &revoked, "token was revoked"),
        ends(engine, &demoted, "role or project was removed"),
        ends(engine, &person, "settings have changed"),
    );

    team.project(PROJECT, roles(PROJECT)).await?;
    let viewer = team.token("viewer").await;
    eventually_eq("the role is back", 200, async || {
        Ok(team.call(&viewer, "/applications").await?.status)
    })
    .await;
    ends(engine, &demoted, "role or project was removed").await;

    lasting
        .send(engine, "/account", &[])
        .await?
        .is(200, "proj:team:deployer");
    team.configure("argocd-cm", json!({"users.session.duration": "1s"}))
        .await?;
    ends(engine, &lasting, "session has expired").await;
    let brief = CookieJar::sign_in(engine, &token).await?;
    ends(engine, &brief, "session has expired").await;
    // The next sign-in deletes its record, and the reason stays known.
    CookieJar::sign_in(engine, &token).await?;
    assert!(
        team.cluster
            .select("Secret", &team.home, LABEL)
            .await?
            .len()
            <= 5
    );
    ends(engine, &brief, "session has expired").await;
    Ok(())
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn a_browser_is_told_that_it_has_signed_out_or_that_its_session_has_expired() -> Result<()> {
    let (team, browser) = tokio::try_join!(Team::start(), Browser::start())?;
    let issuer = Issuer::trusted_by(&team).await?;
    let engine = &team.engine;
    issuer
        .configure(
            &team,
            json!({"logoutURL": "https://id.example.com/out", "refreshTokenThreshold": "5m"}),
        )
        .await?;
    engine.wait_log("refreshTokenThreshold").await?;
    let token = team.token("owner").await;
    let sign_in = async || {
        browser.click("#token").await;
        browser.press(&format!("{token}{ENTER}")).await?;
        browser.shows("#connection", "Live").await;
        anyhow::Ok(())
    };
    browser.open(&engine.url("/")).await?;
    sign_in().await?;
    let cookie = browser.cookie("tandem-session").await?;
    let copy = CookieJar::with(format!("tandem-session={cookie}"));
    copy.send(engine, "/account", &[])
        .await?
        .is(200, "proj:team:owner");
    browser.click(".account").await;
    browser.click("form[action='/account'] button").await;
    browser.shows("pre", "ARGOCD_AUTH_TOKEN=tdc1.").await;
    browser.check_layout("account-token").await?;
    browser.click("#sign-out").await;
    browser
        .shows("#reason", "You have signed out. Sign out of Example ID too")
        .await;
    browser.check_layout("signed-out").await?;
    copy.send(engine, "/account", &[]).await?.is(303, "");

    // An open page goes to the sign-in page by itself, and comes back afterwards.
    browser.open(&engine.url("/applicationsets")).await?;
    sign_in().await?;
    let duration = async |value| {
        team.cluster
            .merge(
                "ConfigMap",
                &team.home,
                "argocd-cm",
                json!({"data": {"users.session.duration": value}}),
            )
            .await
    };
    duration("1s").await?;
    browser.shows("#reason", "Your session has expired").await;
    browser.check_layout("expired").await?;
    duration("48h").await?;
    engine.wait_log("users.session.duration").await?;
    sign_in().await?;
    browser.shows("h1", "Application sets").await;
    Ok(())
}
