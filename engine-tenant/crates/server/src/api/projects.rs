//! Projects, and their roles' tokens.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tandem_manifest::Object;
use tandem_sync::{Kind, Propagation};
use tenant_model::{
    appproject::{AppProject, ListedToken},
    rbac::{Action, Permission, Resource},
    schema::project_kind,
};

use super::{Error, Result, Session, apps::tidy};
use crate::{
    auth,
    auth::{token, token::Record},
};

const DAY: i64 = 24 * 60 * 60;
const USUAL_LIFE: i64 = 90 * DAY;
const LONGEST_LIFE: i64 = 3650 * DAY;

/// The body of a request for a token.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TokenRequest {
    /// Names the token; random if empty.
    pub id: String,
    /// Its life in seconds, as a number or as text; 90 days if absent or 0.
    pub expires_in: Value,
}

impl TokenRequest {
    fn life(&self) -> Result<i64> {
        let given = &self.expires_in;
        match given
            .as_i64()
            .or_else(|| given.as_str()?.parse().ok())
            .or(given.is_null().then_some(0))
        {
            Some(0) => Ok(USUAL_LIFE),
            Some(seconds @ 1..=LONGEST_LIFE) => Ok(seconds),
            _ => Err(Error::bad("a token lasts from one second to ten years")),
        }
    }
}

pub(super) fn secret_kind() -> Kind {
    Kind::namespaced("v1", "Secret", "secrets")
}

fn permission<'a>(action: Action<'a>, project: &'a str) -> Permission<'a> {
    Permission {
        resource: Resource::Projects,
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
    /// The projects that the caller may see.
    pub async fn projects(&self) -> Result<Vec<AppProject>> {
        let listed = self
            .hub
            .list(&project_kind(), &self.namespace, "")
            .await?
            .into_iter();
        Ok(listed
            .filter(|project| self.may(project.name(), permission(Action::Get, project.name())))
            .map(tidy)
            .map(AppProject::new)
            .collect())
    }

    async fn find_project(&self, name: &str) -> Result<AppProject> {
        let is_visible = self.may(name, permission(Action::Get, name));
        let found = if is_visible {
            self.hub.get(&project_kind(), &self.namespace, name).await?
        } else {
            None
        };
        found
            .map(tidy)
            .map(AppProject::new)
            .ok_or_else(|| Error::absent(format_args!("appprojects.argoproj.io {name:?}")))
    }

    /// One project, with its tokens in `status.jwtTokensByRole` unless a kubeconfig's user may not
    /// read them.
    pub async fn project(&self, name: &str) -> Result<AppProject> {
        let project = self.find_project(name).await?;
        let tokens = match self.tokens(&project).await {
            Err(error) if error.status == 403 => return Ok(project),
            tokens => tokens?,
        };
        let mut by_role = BTreeMap::new();
        for role in &project.outline().roles {
            let records = tokens.iter().map(|(_, record)| record);
            let own = records.filter(|record| record.role == role.name);
            by_role.insert(role.name.as_str(), own.map(listed_token).collect());
        }
        Ok(project.with_tokens(by_role))
    }

    async fn tokens(&self, project: &Object) -> Result<Vec<(Object, Record)>> {
        let secrets = self
            .hub
            .list(&secret_kind(), &self.namespace, token::SELECTOR)
            .await?
            .into_iter();
        let mut tokens: Vec<_> = secrets
            .map(|secret| (Record::read(&secret), secret))
            .map(|(record, secret)| (secret, record))
            .collect();
        tokens.retain(|(_, record)| record.project_uid == project.uid());
        tokens.sort_by_key(|(_, record)| record.issued_at);
        Ok(tokens)
    }

    /// Issues a token, which is never shown again.
    pub async fn create_token(
        &self,
        name: &str,
        role: &str,
        asked: &TokenRequest,
    ) -> Result<(String, Record)> {
        let project = self.find_project(name).await?;
        self.require(name, permission(Action::Update, name))?;
        if project.is_terminating() {
            return Err(Error::untimely(format!(
                "the project {name} is being deleted, so it issues no more tokens"
            )));
        }
        if project.role(role).is_none() {
            return Err(Error::absent(format_args!(
                "the role {role:?} of project {name}"
            )));
        }
        let id = if asked.id.is_empty() {
            token::derive("id", &token::random())[..16].into()
        } else {
            asked.id.clone()
        };
        if id.len() > 64
            || !id
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        {
            return Err(Error::bad(
                "a token's id is at most 64 letters, digits, dots, dashes and underscores",
            ));
        }
        let now = auth::now();
        let (token, record) = Record::issue(
            &project,
            role,
            &id,
            &self.initiator().await?,
            now,
            now + asked.life()?,
        );
        match self
            .hub
            .create(
                &secret_kind(),
                &record.secret(&self.namespace),
                self.write(),
            )
            .await
        {
            Err(error) if error.is_conflict() => {
                return Err(Error::untimely(format!(
                    "the role has a token {id} already"
                )));
            }
            created => created?,
        };
        self.record(
            &project,
            "TokenCreated",
            &format!("created the token {id} of role {role}"),
        );
        Ok((token, record))
    }

    /// Revokes the tokens that have this id, or else were issued at this time.
    pub async fn delete_token(&self, name: &str, role: &str, id: &str) -> Result<()> {
        let project = self.find_project(name).await?;
        self.require(name, permission(Action::Update, name))?;
        let mut tokens = self.tokens(&project).await?;
        tokens.retain(|(_, record)| record.role == role);
        let is_id = tokens.iter().any(|(_, record)| record.id == id);
        tokens.retain(|(_, record)| {
            if is_id {
                record.id == id
            } else {
                record.issued_at.to_string() == id
            }
        });
        if tokens.is_empty() {
            return Err(Error::absent(format_args!(
                "the token {id:?} of role {role:?}"
            )));
        }
        for (secret, record) in tokens {
            self.hub
                .delete(&secret_kind(), &secret, Propagation::Background)
                .await?;
            self.record(
                &project,
                "TokenDeleted",
                &format!("revoked the token {} of role {role}", record.id),
            );
        }
        Ok(())
    }
}
