//! The steps of a rollout, parsed from `spec.strategy`.

use k8s_openapi::apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString};
use kube::core::{ParseExpressionError, Selector, SelectorExt};
use tandem_manifest::Object;
use tenant_model::{
    applicationset::spec::{self, Strategy},
    metadata::Metadata,
};

/// Why `spec.strategy` is invalid.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("spec.strategy.type must be AllAtOnce or RollingSync")]
    UnknownType,
    #[error("spec.strategy.deletionOrder must be AllAtOnce or Reverse")]
    UnknownDeletionOrder,
    #[error("spec.strategy.deletionOrder: Reverse needs the type RollingSync")]
    ReverseWithoutRollout,
    #[error("spec.strategy.rollingSync.steps is empty, so nothing would sync; add a step")]
    NoSteps,
    #[error("spec.strategy.rollingSync.steps[{index}].matchExpressions: {cause}")]
    Selector {
        index: usize,
        cause: ParseExpressionError,
    },
    #[error(
        "spec.strategy.rollingSync.steps[{index}].maxUpdate must be a number of 0 or more, or a \
         share from 0% to 100%"
    )]
    MaxUpdate { index: usize },
}

/// The steps of a `RollingSync` strategy.
#[derive(Clone, Debug)]
pub struct Steps {
    steps: Vec<Step>,
    /// Whether the last step's Applications are deleted first.
    pub deletes_in_reverse: bool,
}

#[derive(Clone, Debug)]
struct Step {
    selector: Selector,
    max_update: MaxUpdate,
}

#[derive(Clone, Copy, Debug)]
enum MaxUpdate {
    Count(usize),
    Percent(usize),
}

impl Steps {
    /// `None` unless the strategy is `RollingSync`.
    pub(crate) fn parse(strategy: &Strategy) -> Result<Option<Self>, Error> {
        let deletes_in_reverse = match strategy.deletion_order.as_str() {
            "" | "AllAtOnce" => false,
            order if order.eq_ignore_ascii_case("Reverse") => true,
            _ => return Err(Error::UnknownDeletionOrder),
        };
        match strategy.kind.as_str() {
            "RollingSync" => {}
            "" | "AllAtOnce" if deletes_in_reverse => return Err(Error::ReverseWithoutRollout),
            "" | "AllAtOnce" => return Ok(None),
            _ => return Err(Error::UnknownType),
        }
        let mut steps = Vec::new();
        for (index, step) in strategy.rolling_sync.steps.iter().enumerate() {
            steps.push(Step::parse(index, step)?);
        }
        if steps.is_empty() {
            return Err(Error::NoSteps);
        }
        Ok(Some(Self {
            steps,
            deletes_in_reverse,
        }))
    }

    pub(crate) fn count(&self) -> usize {
        self.steps.len()
    }

    /// The index of the first step that selects an Application.
    pub(crate) fn index_of(&self, app: &Object) -> Option<usize> {
        let labels = app.labels();
        self.steps
            .iter()
            .position(|step| step.selector.matches(&labels))
    }

    /// How many of a step's `size` Applications may change at one time.
    pub(crate) fn max_update(&self, index: usize, size: usize) -> usize {
        match self.steps[index].max_update {
            MaxUpdate::Count(count) => count,
            MaxUpdate::Percent(0) => 0,
            MaxUpdate::Percent(percent) => (size * percent / 100).max(1),
        }
    }
}

impl Step {
    fn parse(index: usize, written: &spec::Step) -> Result<Self, Error> {
        let selector = LabelSelector {
            match_expressions: Some(written.match_expressions.clone()),
            match_labels: None,
        };
        let selector =
            Selector::try_from(selector).map_err(|cause| Error::Selector { index, cause })?;
        let max_update = match &written.max_update {
            Some(written) => MaxUpdate::parse(written).ok_or(Error::MaxUpdate { index })?,
            None => MaxUpdate::Percent(100),
        };
        Ok(Self {
            selector,
            max_update,
        })
    }
}

impl MaxUpdate {
    fn parse(written: &IntOrString) -> Option<Self> {
        match written {
            IntOrString::Int(count) => usize::try_from(*count).ok().map(Self::Count),
            IntOrString::String(text) => match text.strip_suffix('%') {
                Some(percent) => match percent.parse() {
                    Ok(percent @ 0..=100) => Some(Self::Percent(percent)),
                    _ => None,
                },
                None => text.parse().ok().map(Self::Count),
            },
        }
    }
}
