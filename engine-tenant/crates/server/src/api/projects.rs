//! Projects, and their roles' tokens.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tandem_audit::{Requester, actor_key};
use tandem_manifest::Object;
use tandem_sync::{Kind, Patch, Propagation};
use tenant_model::{
    appproject::{AppProject, ListedToken},
    rbac::{Permission, RbacAction, RbacResource},
    schema::project_kind,
};

use super::{Error, Result, Session, apps::without_managed_fields};
use crate::auth::{
    self,
    token::{self, ISSUED, REVOKED, Record},
};

const DAY: i64 = 24 * 60 * 60;
const DEFAULT_LIFETIME: i64 = 90 * DAY;
const MAX_LIFETIME: i64 = 3650 * DAY;

/// The body of a request for a token.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TokenRequest {
    /// Names the token; random if empty.
    pub id: String,
    /// Its lifetime in seconds, as a number or as text; 90 days if absent or 0.
    pub expires_in: Value,
}

impl TokenRequest {
    /// The requested id, or a random one.
    fn id(&self) -> Result<String> {
        if self.id.is_empty() {
            return Ok(token::derive("id", &token::random())[..16].into());
        }
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        if self.id.len() > 64 || !self.id.chars().all(is_allowed) {
            return Err(Error::bad_request(
                "a token's id is at most 64 letters, digits, dots, dashes and underscores",
            ));
        }
        Ok(self.id.clone())
    }

    /// The requested lifetime, in seconds.
    fn lifetime(&self) -> Result<i64> {
        let seconds = match &self.expires_in {
            Value::Null => Some(0),
            Value::String(text) => text.parse().ok(),
            other => other.as_i64(),
        };
        match seconds {
            Some(0) => Ok(DEFAULT_LIFETIME),
            Some(seconds @ 1..=MAX_LIFETIME) => Ok(seconds),
            _ => Err(Error::bad_request(
                "a token lasts from one second to ten years",
            )),
        }
    }
}

/// A token's record, and the Secret that it was read from.
struct StoredToken {
    record: Record,
    secret: Object,
}

pub(super) fn secret_kind() -> Kind {
    Kind::namespaced("v1", "Secret", "secrets")
}

fn permission<'a>(action: RbacAction<'a>, project: &'a str) -> Permission<'a> {
    Permission {
        resource: RbacResource::Projects,
        action,
        object: project,
    }
}

fn listed_token(record: &Record) -> ListedToken {
    ListedToken {
        id: Some(record.id.clone()),
        issued_at: Some(record.issued_at),
        expires_at: Some(record.expires_at),
        issued_by: Some(record.issued_by.clone()),
    }
}

impl Session {
    fn may_see_project(&self, name: &str) -> bool {
        self.may(name, permission(RbacAction::Get, name))
    }

    /// The projects that the caller may see.
    pub async fn projects(&self) -> Result<Vec<AppProject>> {
        let listed = self.hub.list(&project_kind(), &self.namespace, "").await?;
        Ok(listed
            .into_iter()
            .filter(|project| self.may_see_project(project.name()))
            .map(|project| AppProject::new(without_managed_fields(project)))
            .collect())
    }

    async fn find_project(&self, name: &str) -> Result<AppProject> {
        let not_found = || Error::no_such(format_args!("appprojects.argoproj.io {name:?}"));
        if !self.may_see_project(name) {
            return Err(not_found());
        }
        let found = self.hub.get(&project_kind(), &self.namespace, name).await?;
        Ok(AppProject::new(without_managed_fields(
            found.ok_or_else(not_found)?,
        )))
    }

    /// One project, with its tokens in `status.jwtTokensByRole` unless a kubeconfig's user may not
    /// read them.
    pub async fn project(&self, name: &str) -> Result<AppProject> {
        let project = self.find_project(name).await?;
        let tokens = match self.tokens(&project).await {
            Ok(tokens) => tokens,
            Err(error) if error.status == StatusCode::FORBIDDEN => return Ok(project),
            Err(error) => return Err(error),
        };
        let mut by_role = BTreeMap::new();
        for role in &project.outline().roles {
            let listed = tokens
                .iter()
                .filter(|token| token.record.role == role.name)
                .map(|token| listed_token(&token.record));
            by_role.insert(role.name.as_str(), listed.collect());
        }
        Ok(project.with_tokens(by_role))
    }

    /// A project's tokens, oldest first.
    async fn tokens(&self, project: &Object) -> Result<Vec<StoredToken>> {
        let secrets = self
            .hub
            .list(&secret_kind(), &self.namespace, token::SELECTOR)
            .await?;
        let mut tokens = Vec::new();
        for secret in secrets {
            let record = Record::read(&secret);
            if record.project_uid == project.uid() {
                tokens.push(StoredToken { record, secret });
            }
        }
        tokens.sort_by_key(|token| token.record.issued_at);
        Ok(tokens)
    }

    /// Issues a token, which is never shown again.
    pub async fn create_token(
        &self,
        name: &str,
        role: &str,
        request: &TokenRequest,
    ) -> Result<(String, Record)> {
        let project = self.find_project(name).await?;
        self.require(name, permission(RbacAction::Update, name))?;
        if project.is_terminating() {
            return Err(Error::conflict(format!(
                "the project {name} is being deleted, so it issues no more tokens"
            )));
        }
        if project.role(role).is_none() {
            return Err(Error::no_such(format_args!(
                "the role {role:?} of project {name}"
            )));
        }
        let id = request.id()?;
        let now = auth::now();
        let requester = self.requester().await?;
        let issued_by = self.initiator_name(&requester);
        let expires_at = now + request.lifetime()?;
        let (token, record) = Record::issue(&project, role, &id, &issued_by, now, expires_at);
        let mut secret = record.secret(&self.namespace);
        let actor = requester.actor_annotation(ISSUED, project.uid(), &record.digest());
        secret.set_annotation(&actor_key(ISSUED), &actor);
        match self.hub.create(&secret_kind(), &secret, self.write()).await {
            Ok(_) => {}
            Err(error) if error.is_conflict() => {
                return Err(Error::conflict(format!(
                    "the role has a token {id} already"
                )));
            }
            Err(error) => return Err(error.into()),
        }
        let description = format!("created the token {id} of role {role}");
        self.audit(&project, "TokenCreated", &description);
        Ok((token, record))
    }

    /// Deletes a token's Secret, after saying on it who does.
    async fn revoke(&self, secret: &Object, requester: &Requester) -> Result<()> {
        let kind = secret_kind();
        let (namespace, name, uid) = (secret.namespace(), secret.name(), secret.uid());
        let annotations = requester.annotations(secret, REVOKED, Some("true"));
        let patch = json!({"metadata": {"uid": uid, "annotations": annotations}});
        // Nothing may keep a token from being revoked. If this fails, the actor is unknown.
        self.hub
            .patch(&kind, namespace, name, Patch::Merge(&patch), self.write())
            .await
            .ok();
        let by_uid =
            Object(json!({"metadata": {"namespace": namespace, "name": name, "uid": uid}}));
        self.hub
            .delete(&kind, &by_uid, Propagation::Background)
            .await?;
        Ok(())
    }

    /// Revokes the tokens that have this id, or else were issued at this time.
    pub async fn delete_token(&self, name: &str, role: &str, id: &str) -> Result<()> {
        let project = self.find_project(name).await?;
        self.require(name, permission(RbacAction::Update, name))?;
        let mut tokens = self.tokens(&project).await?;
        tokens.retain(|token| token.record.role == role);
        if tokens.iter().any(|token| token.record.id == id) {
            tokens.retain(|token| token.record.id == id);
        } else {
            tokens.retain(|token| token.record.issued_at.to_string() == id);
        }
        if tokens.is_empty() {
            return Err(Error::no_such(format_args!(
                "the token {id:?} of role {role:?}"
            )));
        }
        let requester = self.requester().await?;
        for StoredToken { record, secret } in tokens {
            self.revoke(&secret, &requester).await?;
            let description = format!("revoked the token {} of role {role}", record.id);
            self.audit(&project, "TokenDeleted", &description);
        }
        Ok(())
    }
}
