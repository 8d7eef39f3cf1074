//! Turns a bearer token or a console session into a [`Caller`], and starts and ends sessions.

use tokio::time::{sleep, timeout};

use super::{
    Authorizer, Caller, Error, Person, Rejection, WATCH_LAG, now,
    session::{EndReason, Holder, ResumeError, SessionCookie, SessionKey, StoredSession},
    token::{self, Record},
};

/// Why a project token is not valid.
enum TokenError {
    /// It was revoked, or never existed.
    NotFound,
    Expired,
    RoleRemoved,
}

impl From<TokenError> for Rejection {
    fn from(error: TokenError) -> Self {
        match error {
            TokenError::NotFound => Self::UnknownToken,
            TokenError::Expired => Self::ProjectTokenExpired,
            TokenError::RoleRemoved => Self::RoleRemoved,
        }
    }
}

impl From<TokenError> for EndReason {
    fn from(error: TokenError) -> Self {
        match error {
            TokenError::NotFound => Self::Revoked,
            TokenError::Expired => Self::Expired,
            TokenError::RoleRemoved => Self::RoleRemoved,
        }
    }
}

impl Authorizer {
    /// Authenticates a bearer token: a project token, a session's command-line token, or an ID
    /// token.
    pub async fn authenticate(&self, token: &str) -> Result<Caller, Error> {
        if let Some(key) = SessionKey::of_command_line(token) {
            return Ok(self.resume(&key).await?);
        }
        self.authenticate_for_login(token).await
    }

    /// Authenticates a project token or an ID token. A session's command-line token is not
    /// accepted, because a session that it started would outlast the logout.
    pub async fn authenticate_for_login(&self, token: &str) -> Result<Caller, Error> {
        self.ready().await?;
        if let Some(secret_name) = token::secret_name(token) {
            let record = self
                .valid_token(&secret_name, |record| record.matches(token))
                .await
                .map_err(Rejection::from)?;
            return Ok(Caller::Token(record));
        }
        let provider = self.provider();
        let Some(provider) = &*provider else {
            return Err(Rejection::UnknownToken.into());
        };
        Ok(Caller::Person(provider.verify(token).await?))
    }

    /// The record in the Secret `secret_name`, if it is the expected one and is still valid. A new
    /// token or role gets a moment to reach this replica.
    async fn valid_token(
        &self,
        secret_name: &str,
        is_expected: impl Fn(&Record) -> bool,
    ) -> Result<Record, TokenError> {
        let mut tokens = self.tokens.clone();
        let wait_for_record = async {
            loop {
                let secret = tokens.get(&self.namespace, secret_name);
                let secret = secret.filter(|secret| secret.annotation(token::REVOKED).is_none());
                match secret.map(|secret| Record::read(&secret)) {
                    Some(record) if is_expected(&record) => return record,
                    _ => tokens.changed().await,
                }
            }
        };
        let Ok(record) = timeout(WATCH_LAG, wait_for_record).await else {
            return Err(TokenError::NotFound);
        };
        if record.expires_at <= now() {
            return Err(TokenError::Expired);
        }
        let wait_for_role = async {
            while !self.role_exists(&record) {
                sleep(WATCH_LAG / 10).await;
            }
        };
        if timeout(WATCH_LAG, wait_for_role).await.is_err() {
            return Err(TokenError::RoleRemoved);
        }
        Ok(record)
    }

    fn role_exists(&self, record: &Record) -> bool {
        let Some(project) = self.granting_project(&record.project) else {
            return false;
        };
        project.uid() == record.project_uid && project.role(&record.role).is_some()
    }

    /// Starts a console session for a caller who has just been authenticated.
    pub async fn log_in(&self, caller: &Caller) -> Result<SessionCookie, Error> {
        self.ready().await?;
        let holder = match caller {
            Caller::Token(record) => Holder::Token {
                secret: record.secret_name(),
                digest: record.digest(),
            },
            Caller::Person(person) => Holder::Person {
                person: person.clone(),
                settings: self.sso_digest(),
            },
        };
        let started_at = now();
        let latest_expiry = started_at + self.restrictions().session_seconds;
        let expires_at = caller.expires_at().min(latest_expiry);
        self.sessions.create(holder, started_at, expires_at).await
    }

    /// Ends a session on every replica.
    pub async fn log_out(&self, key: &SessionKey) -> Result<(), Error> {
        self.sessions.delete(key).await
    }

    /// Authenticates a session, or marks it as ended if it is no longer valid. The caller's
    /// `expires_at` is the session's.
    pub async fn resume(&self, key: &SessionKey) -> Result<Caller, ResumeError> {
        self.ready().await?;
        let session = self.sessions.find(key).await.map_err(ResumeError::Ended)?;
        match self.caller_of(session).await {
            Ok(caller) => Ok(caller),
            Err(reason) => {
                self.sessions.mark_ended(key, reason).await;
                Err(ResumeError::Ended(reason))
            }
        }
    }

    async fn caller_of(&self, session: StoredSession) -> Result<Caller, EndReason> {
        let max_seconds = self.restrictions().session_seconds;
        let latest_expiry = session.started_at.saturating_add(max_seconds);
        let expires_at = session.expires_at.min(latest_expiry);
        if expires_at <= now() {
            return Err(EndReason::Expired);
        }
        match session.holder {
            Holder::Token { secret, digest } => {
                let mut record = self
                    .valid_token(&secret, |record| record.digest() == digest)
                    .await?;
                record.expires_at = expires_at;
                Ok(Caller::Token(record))
            }
            Holder::Person { person, settings } => {
                if settings != self.sso_digest() {
                    return Err(EndReason::SettingsChanged);
                }
                Ok(Caller::Person(Person {
                    expires_at,
                    ..person
                }))
            }
        }
    }

    /// The digest of the single sign-on settings, if there are any.
    fn sso_digest(&self) -> Option<String> {
        let provider = self.provider();
        Option::as_ref(&provider).map(|provider| provider.config.digest())
    }
}
