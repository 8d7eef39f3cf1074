//! A tenant engine whose project has roles, and the ways to call it.

use std::ops::Deref;

use anyhow::Result;
use http::{HeaderMap, Method};
use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_tests::{
    sandbox::{Access, Engine, Program, TIMEOUT},
    tenant::{PROJECT, Tenant},
};

/// A patch that turns off an Application's automated sync.
pub fn manual() -> Value {
    json!({"syncPolicy": null})
}

/// A role of `project`, from permissions such as `applications, get, *, allow`. The group of the
/// same name holds it.
pub fn role(project: &str, name: &str, permissions: &[&str]) -> Value {
    let line = |permission: &&str| {
        let [resource, action, apps, effect] = permission.split(", ").collect::<Vec<_>>()[..]
        else {
            panic!("{permission}")
        };
        format!("p, proj:{project}:{name}, {resource}, {action}, {project}/{apps}, {effect}")
    };
    json!({
        "name": name,
        "policies": permissions.iter().map(line).collect::<Value>(),
        "groups": [format!("{project}-{name}")],
    })
}

/// The roles `deployer`, `viewer`, `owner` and `barred`.
pub fn roles(project: &str) -> Value {
    let everything = [
        "applications, *, *, allow",
        "applicationsets, get, *, allow",
        "logs, get, *, allow",
    ];
    json!({"roles": [
        role(project, "deployer", &["applications, get, *, allow", "applications, sync, *, allow"]),
        role(project, "viewer", &["applications, get, *, allow", "logs, get, *, allow"]),
        role(project, "owner", &everything),
        role(project, "barred", &[&everything[..], &["applications, get, web, deny"]].concat()),
    ]})
}

/// An HTTP answer.
#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    pub fn json(&self) -> Object {
        Object(
            serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("expected JSON: {self:?}")),
        )
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default()
    }

    /// Panics unless it has this status and holds `text`.
    #[track_caller]
    pub fn is(self, status: u16, text: &str) -> Self {
        assert!(
            self.status == status && self.text.contains(text),
            "expected {status} with {text:?}: {self:?}"
        );
        self
    }
}

/// A client that follows no redirect.
pub fn http() -> reqwest::Client {
    tandem_service::cli::install_tls_provider();
    let builder = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .timeout(TIMEOUT);
    builder
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .expect("the settings are valid")
}

pub async fn send(request: reqwest::RequestBuilder) -> Result<Answer> {
    let answer = request.send().await?;
    Ok(Answer {
        status: answer.status().as_u16(),
        headers: answer.headers().clone(),
        text: answer.text().await?,
    })
}

/// Splits `POST /path BODY`, where the method and the body may be left out.
pub fn parts(request: &str) -> (Method, &str, &str) {
    let (method, rest) = if request.starts_with('/') {
        ("GET", request)
    } else {
        request.split_once(' ').unwrap()
    };
    let (path, body) = rest.split_once(' ').unwrap_or((rest, ""));
    (method.parse().expect("a method"), path, body)
}

/// Calls a path under `/api/v1` with a token, or with none if it is empty.
pub async fn call(engine: &Engine, token: &str, request: &str) -> Result<Answer> {
    let (method, path, body) = parts(request);
    let request = http()
        .request(method, engine.url(&format!("/api/v1{path}")))
        .body(body.to_owned());
    send(if token.is_empty() {
        request
    } else {
        request.bearer_auth(token)
    })
    .await
}

pub struct Team(pub Tenant);

impl Deref for Team {
    type Target = Tenant;

    fn deref(&self) -> &Tenant {
        &self.0
    }
}

impl Team {
    pub async fn start() -> Result<Self> {
        let tenant = Tenant::start().await?;
        tenant.project(PROJECT, roles(PROJECT)).await?;
        Ok(Self(tenant))
    }

    /// A command that uses a kubeconfig.
    pub fn by(&self, access: &Access, line: &str) -> Program {
        Program::tenant()
            .access(access)
            .args(line.split(' '))
            .args(["-n", &self.home])
    }

    /// The same as the cluster's admin.
    pub fn admin(&self, line: &str) -> Program {
        self.by(&self.cluster.admin(), line)
    }

    /// A command that has a token, and no kubeconfig.
    pub fn with(&self, token: &str, line: &str) -> Program {
        Program::tenant().args(line.split(' ')).args([
            "--server",
            &self.engine.address().to_string(),
            "--auth-token",
            token,
        ])
    }

    /// A new token for a role of the team's project.
    pub async fn token(&self, role: &str) -> String {
        self.token_for(&format!("{PROJECT} {role}")).await
    }

    /// A new token, from the arguments of `create-token`.
    pub async fn token_for(&self, arguments: &str) -> String {
        self.admin(&format!("proj role create-token {arguments}"))
            .succeeds()
            .await
            .trim_end()
            .into()
    }

    pub async fn call(&self, token: &str, request: &str) -> Result<Answer> {
        call(&self.engine, token, request).await
    }

    /// Applies a ConfigMap in the engine's namespace.
    pub async fn configure(&self, name: &str, data: Value) -> Result<()> {
        let metadata = json!({"namespace": self.home, "name": name});
        let config = Object(
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}),
        );
        Ok(self.cluster.apply_object(&config).await.map(drop)?)
    }
}

/// Panics unless `text` holds each of `parts`, where any run of blanks counts as one.
#[track_caller]
pub fn holds(text: &str, parts: &[&str]) {
    let squeezed = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in parts {
        assert!(squeezed.contains(part), "expected {part:?} in:\n{text}");
    }
}
