//! What the API server's responses to the probes prove. Everything here is pure.

use std::collections::BTreeMap;

use super::probes::{Expected, POLICIES, Probe};

/// The response to a probe.
pub enum Response {
    /// With an access review's result, which is false for any other request.
    Accepted {
        is_allowed: bool,
    },
    Refused {
        code: u16,
        message: String,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Passed,
    Failed,
    /// Something other than the guard refused the request, with this message.
    Unknown(String),
}

pub fn verdict(expected: Expected, response: Response) -> Verdict {
    let passed_if = |passed| match passed {
        true => Verdict::Passed,
        false => Verdict::Failed,
    };
    let (code, message) = match response {
        Response::Refused { code, message } => (code, message),
        Response::Accepted { is_allowed } => {
            return passed_if(
                [Expected::Admitted, Expected::Allowed(is_allowed)].contains(&expected),
            );
        }
    };
    // A denial has no field for its policy, whose name is quoted in the message.
    let names = |policy: &str| message.contains(&format!("'{policy}'"));
    match expected {
        Expected::Admitted => passed_if(!POLICIES.into_iter().any(names)),
        Expected::DeniedBy(policy) if names(policy) => Verdict::Passed,
        // A conflict comes from storage, after admission.
        Expected::DeniedBy(_) if code == 409 => Verdict::Failed,
        Expected::DeniedBy(_) | Expected::Allowed(_) => Verdict::Unknown(message),
    }
}

/// The results of all probes, with one line for each rule that did not pass.
pub struct Report {
    /// How many forbidden requests the guard denied.
    pub denied: usize,
    pub failures: Vec<String>,
    pub warnings: Vec<String>,
}

impl Report {
    pub fn of(results: &[(Probe, Verdict)]) -> Self {
        let mut failed = BTreeMap::<&str, Vec<String>>::new();
        let mut unknown = BTreeMap::<&str, Vec<String>>::new();
        let mut denied = 0;
        for (probe, verdict) in results {
            let place = match probe.namespace.as_str() {
                "" => String::new(),
                namespace => format!(" in {namespace}"),
            };
            let rule = format!("{} {}{place}", probe.caller, probe.rule);
            match verdict {
                Verdict::Passed => {
                    denied += usize::from(matches!(probe.expected, Expected::DeniedBy(_)));
                }
                Verdict::Failed => failed.entry(probe.rule).or_default().push(rule),
                Verdict::Unknown(message) => {
                    let line = format!("cannot check that {rule}: {message}");
                    unknown.entry(probe.rule).or_default().push(line);
                }
            }
        }
        let mut failures = first_of_each(failed);
        if denied == 0 && failures.is_empty() {
            failures.push("no request reached the guard".into());
        }
        Self {
            denied,
            failures,
            warnings: first_of_each(unknown),
        }
    }
}

fn first_of_each(lines: BTreeMap<&str, Vec<String>>) -> Vec<String> {
    let summary = |lines: Vec<String>| match lines.len() {
        1 => lines[0].clone(),
        count => format!("{} (and {} more like it)", lines[0], count - 1),
    };
    lines.into_values().map(summary).collect()
}

#[cfg(test)]
mod tests {
    use super::{super::probes::for_stranger, *};

    #[test]
    fn only_a_denial_by_the_expected_policy_counts_as_proof() {
        let guard = Expected::DeniedBy("tandem-guard");
        let unknown = |message: &str| Verdict::Unknown(message.into());
        for (expected, code, message, result) in [
            (guard, 403, "by 'tandem-guard'", Verdict::Passed),
            (guard, 409, "exists", Verdict::Failed),
            (guard, 403, "by RBAC", unknown("by RBAC")),
            (
                guard,
                403,
                "'tandem-guard-traffic'",
                unknown("'tandem-guard-traffic'"),
            ),
            (
                guard,
                403,
                "\"tandem-guard-check\"",
                unknown("\"tandem-guard-check\""),
            ),
            (
                Expected::Admitted,
                403,
                "by 'tandem-guard'",
                Verdict::Failed,
            ),
            (Expected::Admitted, 403, "over quota", Verdict::Passed),
        ] {
            let message = message.into();
            let response = Response::Refused { code, message };
            assert_eq!(verdict(expected, response), result, "{expected:?} {code}");
        }
        let nothing_proved = Report::of(&[(for_stranger(), unknown("cannot impersonate"))]);
        assert_eq!(nothing_proved.failures, ["no request reached the guard"]);
    }
}
