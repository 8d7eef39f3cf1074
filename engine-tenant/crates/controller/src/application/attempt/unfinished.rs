//! Why a step is not done, and what failed requests mean for an attempt.

use std::collections::HashMap;

use k8s_openapi::jiff::Timestamp;
use tandem_manifest::{ObjectId, Problem};
use tandem_sync::Error;
use tenant_model::application::status::{Cause, Explanation, Failure};
use tenant_state::namespace;

/// Why a step is not done. Each text completes "waiting for".
pub enum Unfinished {
    /// Store the state, and call again.
    Yield,
    /// A watch will show when this is there.
    Waiting(String),
    /// The same until this time, when the step goes on without it. The state has the wait already.
    Delayed(Timestamp),
    /// A watch will show the end of a hook that it would be unsafe to interrupt.
    HookRunning(String),
    /// These problems may end by themselves, and no watch will show that.
    Blocked(Vec<Problem>),
    /// The attempt has failed.
    Failed(Failure),
}

/// A request that has failed, and how a status names that.
pub struct FailedRequest {
    pub error: Error,
    pub problem: Problem,
}

impl FailedRequest {
    pub fn about(id: &ObjectId, error: Error) -> Self {
        let problem = error.problem().on(id.clone());
        Self { error, problem }
    }
}

impl Unfinished {
    pub fn failed(cause: Cause, problem: Problem) -> Self {
        Self::Failed(Failure::new(cause, &[problem]))
    }

    pub fn blocked_by(error: &Error) -> Self {
        Self::Blocked(vec![error.problem()])
    }

    /// Fails if any request has.
    pub fn check(requests: Vec<FailedRequest>) -> Result<(), Self> {
        if requests.is_empty() {
            Ok(())
        } else {
            Err(Self::of(requests))
        }
    }

    /// `requests` must not be empty.
    fn of(requests: Vec<FailedRequest>) -> Self {
        if requests
            .iter()
            .all(|request| request.error == Error::Terminating)
        {
            let id = requests[0].problem.object.as_ref();
            let id = id.map(ToString::to_string).unwrap_or_default();
            return Self::Waiting(format!("the old {id} to be gone"));
        }
        let mut worst = cause(&requests[0].error);
        let mut owners = HashMap::new();
        let mut problems = Vec::new();
        for FailedRequest { error, problem } in requests {
            worst = worst.max(cause(&error));
            if let (Error::Owned(owner), Some(id)) = (error, problem.object.as_deref()) {
                owners.insert(id.clone(), owner);
            }
            problems.push(problem);
        }
        if worst == Cause::Unavailable {
            return Self::Blocked(problems);
        }
        let explanation = Explanation::with_owners(&problems, |id| owners.get(id).cloned());
        Self::Failed(Failure::explained(worst, explanation))
    }
}

impl From<FailedRequest> for Unfinished {
    fn from(request: FailedRequest) -> Self {
        Self::of(vec![request])
    }
}

impl From<namespace::Error> for Unfinished {
    fn from(error: namespace::Error) -> Self {
        match error {
            namespace::Error::Refused(problem, owner) => {
                let explanation = Explanation::with_owners(&[problem], |_| owner.clone());
                Self::Failed(Failure::explained(Cause::Refused, explanation))
            }
            namespace::Error::Unavailable(problem) => Self::Blocked(vec![problem]),
            namespace::Error::Request(id, error) => FailedRequest::about(&id, error).into(),
        }
    }
}

fn cause(error: &Error) -> Cause {
    match error {
        Error::Owned(_) => Cause::Refused,
        Error::Immutable { .. } | Error::NotRecreated { .. } | Error::BadName(_) => {
            Cause::Permanent
        }
        Error::Refused {
            status: 403,
            message,
        } if is_rbac_denial(message) => Cause::Unavailable,
        Error::Refused {
            status: 400 | 403 | 405 | 413 | 422,
            ..
        } => Cause::Rejected,
        Error::Refused {
            status: 500,
            message,
        } if is_type_mismatch(message) => Cause::Rejected,
        _ => Cause::Unavailable,
    }
}

/// Whether the API server's message with a 403 is RBAC's. Quotas and admission policies answer 403
/// too, and waiting does not move those.
fn is_rbac_denial(message: &str) -> bool {
    message.contains("is forbidden: User \"")
}

/// Whether the API server's message with a 500 is about a value of the wrong type, which it reports
/// as its own fault.
fn is_type_mismatch(message: &str) -> bool {
    message.contains("typed patch object")
}
