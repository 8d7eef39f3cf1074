//! Single sign-on against a real OpenID Connect provider: Glewlwyd, from Debian's packages. They
//! are installed, or unpacked in the folder `TANDEM_GLEWLWYD_ROOT`.

use std::{env, fs, net::TcpListener, process::Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_tests::{
    sandbox::{Program, command, eventually, scratch},
    tenant::config_map,
};
use tempfile::TempDir;

use crate::api::{
    console::{CookieJar, cookies},
    fixture::{Answer, Team, holds, http, manual, parts, send},
    sessions::command_line_token,
};

const SCHEMA: &str = "usr/share/dbconfig-common/data/glewlwyd/install/sqlite3";
const SECRET: &str = "client-secret";

struct Glewlwyd {
    url: String,
    _process: tokio::process::Child,
    _folder: TempDir,
}

impl Glewlwyd {
    async fn start() -> Result<Self> {
        let folder = scratch("glewlwyd");
        let database = folder.path().join("db");
        let config = folder.path().join("conf");
        let root = env::var("TANDEM_GLEWLWYD_ROOT").unwrap_or_default();
        let schema = fs::read_to_string(format!("{root}/{SCHEMA}"))
            .context("run .ci/console, which fetches Glewlwyd")?;
        let with_groups = schema.replacen(
            r#""picture":{"#,
            r#""groups":{"multiple":true,"read":true,"write":true},"picture":{"#,
            1,
        );
        Program::at("sqlite3")
            .arg(&database)
            .stdin(with_groups)
            .succeeds()
            .await;
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let url = format!("http://127.0.0.1:{port}");
        let database = database.display();
        let modules = [
            ("user", "user"),
            ("user_middleware", "user"),
            ("client", "client"),
            ("user_auth_scheme", "scheme"),
            ("plugin", "plugin"),
        ];
        let modules = modules
            .map(|(key, name)| format!("{key}_module_path=\"{root}/usr/lib/glewlwyd/{name}\"\n"))
            .concat();
        let settings = format!(
            "port={port}\nbind_address=\"127.0.0.1\"\nexternal_url=\"{url}\"\n\
             login_url=\"login.html\"\napi_prefix=\"api\"\ncookie_secure=0\nlog_mode=\"console\"\n\
             log_level=\"WARNING\"\n{modules}database={{type=\"sqlite3\"; path=\"{database}\"}};\n"
        );
        fs::write(&config, settings)?;
        let mut process =
            tokio::process::Command::from(command(format!("{root}/usr/bin/glewlwyd")));
        let process = process
            .arg("-c")
            .arg(&config)
            .stdout(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        eventually("Glewlwyd answers", async || {
            send(http().get(format!("{url}/config"))).await
        })
        .await;
        Ok(Self {
            url,
            _process: process,
            _folder: folder,
        })
    }

    async fn call(&self, session: &str, request: &str, body: Value) -> Result<Answer> {
        let (method, path, _) = parts(request);
        let request = http()
            .request(method, format!("{}/api{path}", self.url))
            .header("cookie", session)
            .json(&body);
        Ok(send(request).await?.is(200, ""))
    }

    async fn log_in(&self, user: &str) -> Result<String> {
        Ok(cookies(
            &self
                .call(
                    "",
                    "POST /auth/",
                    json!({"username": user, "password": "password"}),
                )
                .await?,
        ))
    }

    /// Turns OpenID Connect on, with an RSA key, one client, and Ada in the deployers' group.
    /// Returns the issuer.
    async fn set_up(&self, callback: &str) -> Result<String> {
        let key = Program::at("openssl")
            .args(["genrsa", "2048"])
            .succeeds()
            .await;
        let public = Program::at("openssl")
            .args(["rsa", "-pubout"])
            .stdin(key.clone())
            .succeeds()
            .await;
        let admin = self.log_in("admin").await?;
        let issuer = format!("{}/api/oidc", self.url);
        let claim = |name, property| {
            json!({
                "name": name,
                "user-property": property,
                "type": "string",
                "mandatory": true,
            })
        };
        let parameters = json!({
            "iss": issuer,
            "jwt-type": "rsa",
            "jwt-key-size": "256",
            "key": key,
            "cert": public,
            "jwks-show": true,
            "access-token-duration": 3600, "refresh-token-duration": 3600, "code-duration": 600,
            "auth-type-code-enabled": true,
            "pkce-allowed": true,
            "pkce-required": true,
            "allowed-scope": ["openid"],
            "claims": [claim("groups", "groups"), claim("login", "username")],
        });
        let client = json!({
            "client_id": "tandem",
            "confidential": true,
            "password": SECRET,
            "enabled": true,
            "scope": [],
            "redirect_uri": [callback],
            "authorization_type": ["code"],
            "token_endpoint_auth_method": ["client_secret_basic"],
        });
        let user = json!({
            "username": "ada",
            "password": "password",
            "enabled": true,
            "scope": ["openid"],
            "groups": ["staff", "team-deployer"],
        });
        self.call(
            &admin,
            "POST /mod/plugin/",
            json!({"module": "oidc", "name": "oidc", "parameters": parameters}),
        )
        .await?;
        self.call(&admin, "POST /client/", client).await?;
        self.call(&admin, "POST /user/", user).await?;
        Ok(issuer)
    }
}

#[tokio::test]
#[ignore = "needs Debian's glewlwyd, sqlite3 and openssl"]
async fn a_person_signs_in_with_a_real_provider_and_gets_their_group_s_role() -> Result<()> {
    let (team, provider) = tokio::try_join!(Team::start(), Glewlwyd::start())?;
    let engine = &team.engine;
    let issuer = provider.set_up(&engine.url("/auth/callback")).await?;
    let metadata = json!({"namespace": team.home, "name": "argocd-secret"});
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": metadata,
        "stringData": {"oidc.secret": SECRET},
    });
    team.cluster.apply_object(&Object(secret)).await?;
    let config = format!(
        "issuer: {issuer}\nclientID: tandem\nclientSecret: $oidc.secret\nrequestedScopes: \
         [openid]\nusernameClaim: login"
    );
    team.configure(
        "argocd-cm",
        json!({"url": engine.url(""), "oidc.config": config}),
    )
    .await?;
    team.push("web", &[config_map("settings", "one")]);
    team.app("web", manual()).await?;

    let begun = eventually("the console leads to the provider", async || {
        let answer = CookieJar::default()
            .send(engine, "/auth/login", &[])
            .await?;
        ensure!(answer.status == 303, "{answer:?}");
        Ok(answer)
    });
    let begun = begun.await;
    let ada = provider.log_in("ada").await?;
    provider
        .call(&ada, "PUT /auth/grant/tandem", json!({"scope": "openid"}))
        .await?;
    let granted = send(
        http()
            .get(format!("{}&g_continue", begun.header("location")))
            .header("cookie", ada),
    )
    .await?;
    let callback = granted
        .header("location")
        .strip_prefix(&engine.url(""))
        .with_context(|| format!("{granted:?}"))?;
    let flow = CookieJar::with(cookies(&begun));
    let session = cookies(&flow.send(engine, callback, &[]).await?.is(303, ""));
    assert_ne!(
        flow.send(engine, callback, &[]).await?.status,
        303,
        "a code counts twice"
    );
    holds(
        &CookieJar::with(session.clone())
            .send(engine, "/account", &[])
            .await?
            .text,
        &["<h1>ada</h1>", "proj:team:deployer"],
    );

    let token = &command_line_token(engine, &session).await?;
    holds(
        &team.with(token, "app sync web").succeeds().await,
        &["Initiated By: ada"],
    );
    holds(
        &team
            .with(token, "app delete web")
            .output()
            .await
            .exits(2)
            .stderr,
        &["permission denied"],
    );
    Ok(())
}
