//! A rollout's steps, read.

use k8s_openapi::apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString};
use kube::core::{Selector, SelectorExt};
use tandem_manifest::Object;
use tenant_model::{
    applicationset::spec::{Step, Strategy},
    metadata::Metadata,
};

/// The steps of a `RollingSync` strategy.
#[derive(Clone, Debug)]
pub struct Steps {
    steps: Vec<(Selector, Limit)>,
    /// Whether the last step's Applications are deleted first.
    pub deletes_in_reverse: bool,
}

#[derive(Clone, Copy, Debug)]
enum Limit {
    Count(usize),
    Percent(usize),
}

impl Steps {
    /// `None` unless the strategy is `RollingSync`.
    pub(crate) fn parse(strategy: &Strategy) -> Result<Option<Self>, Vec<String>> {
        let deletes_in_reverse = strategy.deletion_order.eq_ignore_ascii_case("Reverse");
        let is_default = |text: &str| matches!(text, "" | "AllAtOnce");
        let written = &strategy.rolling_sync.steps;
        let fault = match strategy.kind.as_str() {
            _ if !deletes_in_reverse && !is_default(&strategy.deletion_order) => {
                "deletionOrder must be AllAtOnce or Reverse"
            }
            "RollingSync" if written.is_empty() => {
                "rollingSync.steps is empty, so nothing would sync; add a step"
            }
            "RollingSync" => {
                let steps = written.iter().enumerate().map(|(index, step)| {
                    read(step).map_err(|fault| {
                        vec![format!("spec.strategy.rollingSync.steps[{index}].{fault}")]
                    })
                });
                return Ok(Some(Self {
                    steps: steps.collect::<Result<_, _>>()?,
                    deletes_in_reverse,
                }));
            }
            kind if !is_default(kind) => "type must be AllAtOnce or RollingSync",
            _ if deletes_in_reverse => "deletionOrder: Reverse needs the type RollingSync",
            _ => return Ok(None),
        };
        Err(vec![format!("spec.strategy.{fault}")])
    }

    pub(crate) fn count(&self) -> usize {
        self.steps.len()
    }

    /// The index of the first step that selects an Application.
    pub fn of(&self, app: &Object) -> Option<usize> {
        let labels = app.labels();
        self.steps
            .iter()
            .position(|(selector, _)| selector.matches(&labels))
    }

    /// How many of a step's `size` Applications may change at one time.
    pub fn limit(&self, step: usize, size: usize) -> usize {
        match self.steps[step].1 {
            Limit::Count(count) => count,
            Limit::Percent(0) => 0,
            Limit::Percent(percent) => (size * percent / 100).max(1),
        }
    }
}

fn read(step: &Step) -> Result<(Selector, Limit), String> {
    let selector = LabelSelector {
        match_expressions: Some(step.match_expressions.clone()),
        match_labels: None,
    };
    let selector =
        Selector::try_from(selector).map_err(|error| format!("matchExpressions: {error}"))?;
    let limit = match &step.max_update {
        None => Some(Limit::Percent(100)),
        Some(IntOrString::Int(count)) => usize::try_from(*count).ok().map(Limit::Count),
        Some(IntOrString::String(text)) => match text.strip_suffix('%') {
            Some(percent) => percent
                .parse()
                .ok()
                .filter(|percent| *percent <= 100)
                .map(Limit::Percent),
            None => text.parse().ok().map(Limit::Count),
        },
    };
    Ok((
        selector,
        limit.ok_or("maxUpdate must be a number of 0 or more, or a share from 0% to 100%")?,
    ))
}
