//! What the words of a phase, a reason or a condition's type say about health.

use crate::health::Status;

const FAILED: &str = "\
    abort aborted backoff bad blocked broken canceled cancelled cannot conflict conflicted \
    corrupt corrupted crash crashed critical dead degraded denied err error errored errors \
    exceeded expired fail failed failing failure failures fatal faulted forbidden incompatible \
    invalid irreconcilable lost misconfiguration misconfigured noncompliant offline red refused \
    rejected stalled stuck terminal timedout timeout unable unauthorized unhealthy unreachable \
    unrecoverable unschedulable unsupported violated";

const PAUSED: &str =
    "halted hibernated hibernating inactive pause paused stopped suspend suspended";

/// Work under way, and the lack of something that may yet come.
const WORKING: &str = "\
    applying awaiting bootstrapping building cloning configuring connecting creating deleting \
    deploying disconnected expanding importing incomplete init initialising initialization \
    initializing inprogress installing migrating mismatch missing new notready orphan orphaned \
    pausing pending preparing processing progress progressing provisioning queued rebalancing \
    reconciling recovering resizing restarting restoring resuming retrying rolling scaling \
    starting stopping submitted syncing terminating unavailable unbound unknown unready updating \
    upgrading validating wait waiting yellow";

/// Good as a state, and bad as a condition that is false.
const ACHIEVED: &str = "\
    accepted admitted applied available bound complete completed compliant configured connected \
    created deployed established found healthy initialised initialized installed programmed \
    provisioned reachable ready reconciled resolved succeeded success successful synced \
    synchronized valid validated";

/// Good as a state. As a condition it can be false with nothing wrong.
const SETTLED: &str =
    "active done enabled exists finished green normal ok online operational passed running stable";

const NEGATIONS: &str = "no non not without";

/// The lower-case words of `CamelCase`, `UPPER_CASE`, `kebab-case` or a sentence.
pub(super) struct Words(Vec<String>);

impl Words {
    pub(super) fn of(text: &str) -> Self {
        let letters: Vec<char> = text.chars().collect();
        let mut spaced = String::new();
        for (index, letter) in letters.iter().enumerate() {
            let follows_lower_case = index > 0 && letters[index - 1].is_lowercase();
            let precedes_lower_case = letters
                .get(index + 1)
                .is_some_and(|next| next.is_lowercase());
            if letter.is_uppercase() && (follows_lower_case || precedes_lower_case) {
                spaced.push(' ');
            }
            spaced.push(if letter.is_alphabetic() {
                letter.to_ascii_lowercase()
            } else {
                ' '
            });
        }
        Self(spaced.split_whitespace().map(String::from).collect())
    }

    /// Whether the words, run together, are one of those in the space-separated `list`.
    pub(super) fn are(&self, list: &str) -> bool {
        lists(list, &self.0.concat())
    }

    pub(super) fn start_with(&self, list: &str) -> bool {
        self.0.first().is_some_and(|word| lists(list, word))
    }

    pub(super) fn end_with(&self, list: &str) -> bool {
        self.0.last().is_some_and(|word| lists(list, word))
    }

    pub(super) fn include(&self, list: &str) -> bool {
        self.0.iter().any(|word| lists(list, word))
    }

    /// Whether one of the words is in `list`, with no negation just before it.
    fn affirm(&self, list: &str) -> bool {
        (0..self.0.len()).any(|index| lists(list, &self.0[index]) && !self.is_negated(index))
    }

    /// Whether two words in a row, run together, are in `list`: `BackOff`, `Non Compliant`.
    fn spell(&self, list: &str) -> bool {
        self.0.windows(2).any(|pair| lists(list, &pair.concat()))
    }

    fn is_negated(&self, index: usize) -> bool {
        index > 0 && lists(NEGATIONS, &self.0[index - 1])
    }

    /// Whether the last word says that something is achieved, as in `DatabaseReady` but not in
    /// `DatabaseNotReady`.
    pub(super) fn name_a_goal(&self) -> bool {
        self.end_with(ACHIEVED) && !self.is_negated(self.0.len() - 1)
    }

    /// What the words say of an object, if anything.
    pub(super) fn meaning(&self) -> Option<Status> {
        let is_good = self.include(ACHIEVED) || self.include(SETTLED);
        if self.affirm(FAILED) || self.spell(FAILED) {
            Some(Status::Degraded)
        } else if self.affirm(PAUSED) {
            Some(Status::Suspended)
        } else if self.name_a_goal()
            && !self.include(NEGATIONS)
            && !self.start_with("awaiting pending wait waiting")
        {
            // The last word outranks the subject: `ProvisioningSucceeded`,
            // `NewReplicaSetAvailable`.
            Some(Status::Healthy)
        } else if self.affirm(WORKING) || self.deny_something_good() || self.are("outofsync") {
            Some(Status::Progressing)
        } else if (is_good && !self.include(NEGATIONS)) || self.are("uptodate insync") {
            Some(Status::Healthy)
        } else {
            None
        }
    }

    /// Whether the words say that something is not so, as in `NotFound`, and that something is not
    /// a fault.
    fn deny_something_good(&self) -> bool {
        self.include("not")
            && ![FAILED, PAUSED, WORKING]
                .iter()
                .any(|list| self.include(list))
    }
}

fn lists(list: &str, word: &str) -> bool {
    list.split(' ').any(|entry| entry == word)
}

/// What a text says of an object, if anything.
pub(super) fn meaning(text: &str) -> Option<Status> {
    Words::of(text).meaning()
}
