//! Fuzzes parsers in unit tests. `proptest` picks edits of a valid sample, runs the cases, and
//! shrinks a failure to the fewest edits that cause it.
//!
//! A target reads one input, asserts whatever must hold of the result, and returns whether it
//! accepted the input. `TANDEM_FUZZ_CASES` and `TANDEM_SEED` replace the quick, fixed run.

mod edit;

use std::{cell::RefCell, collections::BTreeSet, env, fmt::Debug, str::FromStr};

use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed, TestRunner},
};
use serde_json::Value;

use self::edit::{ByteEdit, ValueEdit};

const DEFAULT_CASES: u32 = 500;

/// Fuzzes a reader of bytes.
pub fn bytes(samples: &[&[u8]], mut target: impl FnMut(&[u8]) -> bool) {
    let samples = samples.iter().map(|sample| sample.to_vec()).collect();
    run(samples, ByteEdit::strategy(), ByteEdit::apply, |input| {
        target(input)
    });
}

/// Fuzzes a reader of text.
pub fn text(samples: &[&str], mut target: impl FnMut(&str) -> bool) {
    let samples = samples.iter().map(|sample| (*sample).to_owned()).collect();
    run(
        samples,
        ByteEdit::strategy(),
        ByteEdit::apply_to_text,
        |input| target(input),
    );
}

/// Fuzzes a reader of an object's fields. Most edits keep the shape and change one string.
pub fn values(samples: &[Value], target: impl FnMut(&Value) -> bool) {
    run(
        samples.to_vec(),
        ValueEdit::strategy(),
        ValueEdit::apply,
        target,
    );
}

/// `apply` gets an edit, the input to change, and a sample from which it may copy.
fn run<Input: Clone + Debug + 'static, Edit: Debug>(
    samples: Vec<Input>,
    edit: BoxedStrategy<Edit>,
    apply: fn(&Edit, &mut Input, &Input),
    mut target: impl FnMut(&Input) -> bool,
) {
    for sample in &samples {
        assert!(target(sample), "the sample {sample:?} is refused");
    }
    // An input with few edits gets past a parser's first checks more often.
    let edits = prop_oneof![vec(edit.clone(), 1..=2), vec(edit, 1..=6)];
    let inputs =
        (select(samples.clone()), select(samples), edits).prop_map(|(mut input, donor, edits)| {
            for edit in &edits {
                apply(edit, &mut input, &donor);
            }
            input
        });
    let mut runner = TestRunner::new(Config {
        cases: variable("TANDEM_FUZZ_CASES").unwrap_or(DEFAULT_CASES),
        rng_seed: RngSeed::Fixed(variable("TANDEM_SEED").unwrap_or(0)),
        failure_persistence: None,
        ..Config::default()
    });
    let target = RefCell::new(target);
    let answers = RefCell::new(BTreeSet::new());
    let result = runner.run(&inputs, |input| {
        let is_accepted = target.borrow_mut()(&input);
        answers.borrow_mut().insert(is_accepted);
        Ok(())
    });
    if let Err(failure) = result {
        panic!("{failure}");
    }
    assert_eq!(
        answers.borrow().len(),
        2,
        "the target gave one answer to every input"
    );
}

fn variable<T: FromStr>(name: &str) -> Option<T> {
    let text = env::var(name).ok()?;
    Some(
        text.parse()
            .unwrap_or_else(|_| panic!("{name} is not a number")),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    #[should_panic(expected = "minimal failing input")]
    fn a_panic_in_the_target_fails_the_test_and_shows_the_input() {
        super::values(&[json!({"name": "web"})], |value| {
            value["name"].as_str().unwrap() == "web"
        });
    }

    #[test]
    #[should_panic(expected = "one answer to every input")]
    fn a_target_that_accepts_everything_fails_the_test() {
        super::text(&["web"], |_| true);
    }
}
