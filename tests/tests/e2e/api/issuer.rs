//! An identity provider that signs whatever a test asks, which no real one would.

use anyhow::Result;
use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use k8s_openapi::jiff::Timestamp;
use ring::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair},
};
use serde_json::{Value, json};
use tandem_tests::sandbox::{Mock, Reply, eventually_eq};

use crate::api::fixture::Team;

pub struct Issuer {
    pub server: Mock,
    key: EcdsaKeyPair,
}

impl Issuer {
    pub fn start() -> Self {
        let random = SystemRandom::new();
        let key = EcdsaKeyPair::generate_pkcs8(&ES256, &random).expect("a key");
        let key = EcdsaKeyPair::from_pkcs8(&ES256, key.as_ref(), &random).expect("its own key");
        let server = Mock::start();
        let (x, y) = key.public_key().as_ref()[1..].split_at(32);
        let keys = json!({
            "keys": [{"kty": "EC", "crv": "P-256", "x": BASE64.encode(x), "y": BASE64.encode(y)}],
        });
        let metadata = json!({
            "issuer": server.url("/id"),
            "authorization_endpoint": server.url("/auth"),
            "token_endpoint": server.url("/token"),
            "jwks_uri": server.url("/keys"),
        });
        server.answer(move |request| match request.path.as_str() {
            "/keys" => Reply::json(&keys),
            // The code is the ID token that it is exchanged for.
            "/token" => {
                let code = url::form_urlencoded::parse(request.body.as_bytes())
                    .find(|(key, _)| key == "code");
                Reply::json(
                    &json!({"id_token": code.map(|(_, code)| code), "access_token": "access"}),
                )
            }
            "/id/me" | "/graph/me/getMemberGroups"
                if request.header("authorization") != "Bearer access" =>
            {
                Reply::status(401)
            }
            "/id/me" => Reply::json(&json!({"sub": "7", "groups": ["team-viewer"]})),
            "/graph/me/getMemberGroups" => Reply::json(&json!({"value": ["team-deployer"]})),
            _ => Reply::json(&metadata),
        });
        Self { server, key }
    }

    /// Starts one that an engine trusts, and makes the group `admins` the platform's.
    pub async fn trusted_by(team: &Team) -> Result<Self> {
        let issuer = Self::start();
        issuer.configure(team, json!({})).await?;
        team.configure(
            "argocd-rbac-cm",
            json!({"policy.csv": "g, admins, role:admin"}),
        )
        .await?;
        let status = async || {
            Ok(team
                .call(&issuer.person("admins"), "/projects/team")
                .await?
                .status)
        };
        eventually_eq("the engine trusts the issuer", 200, status).await;
        Ok(issuer)
    }

    /// Names it in `argocd-cm`, with a merge patch on `oidc.config`.
    pub async fn configure(&self, team: &Team, patch: Value) -> Result<()> {
        let mut config =
            json!({"name": "Example ID", "issuer": self.server.url("/id"), "clientID": "tandem"});
        json_patch::merge(&mut config, &patch);
        team.configure(
            "argocd-cm",
            json!({"url": team.engine.url(""), "oidc.config": config.to_string()}),
        )
        .await
    }

    /// Good claims, with a merge patch.
    pub fn claims(&self, patch: Value) -> Value {
        let issuer = self.server.url("/id");
        let end = Timestamp::now().as_second() + 3600;
        let mut claims = json!({
            "iss": issuer,
            "aud": "tandem",
            "exp": end,
            "sub": "7",
            "email": "ada@example.com",
            "email_verified": true,
        });
        json_patch::merge(&mut claims, &patch);
        claims
    }

    pub fn sign(&self, algorithm: &str, claims: &Value) -> String {
        let message = [&json!({"alg": algorithm}), claims]
            .map(|part| BASE64.encode(part.to_string()))
            .join(".");
        let signature = self
            .key
            .sign(&SystemRandom::new(), message.as_bytes())
            .expect("a signature");
        format!("{message}.{}", BASE64.encode(signature))
    }

    /// A token for Ada as a member of one group.
    pub fn person(&self, group: &str) -> String {
        self.sign("ES256", &self.claims(json!({"groups": [group]})))
    }
}
