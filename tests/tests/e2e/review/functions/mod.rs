//! Every template function of ApplicationSets, against the same Go and Sprig functions in the real
//! Helm.
//!
//! Each call must give Helm's result. One that fails must fail in Helm too, unless it is among the
//! [`REFUSALS`].

mod calls;
mod inputs;

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    path::Path,
};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use regex::Regex;
use serde_json::{Value, json};
use tandem_tests::{
    platform::checkout,
    sandbox::{Program, scratch},
};

use self::calls::{ARGO_CD_ONLY, CALLS};
use crate::review::fixture::{items, text};

/// Where Go gives broken text, or its error in place of a result, the engine fails with these
/// words.
const REFUSALS: [&str; 7] = [
    "falls inside a character",
    "would garble",
    "b64dec: the",
    "overflows",
    "does not fit its arguments",
    "regexMatch: the expression is not valid",
    "hexadecimal fractions",
];

/// A template, and the parameters that it is filled with.
struct Row {
    call: String,
    template: String,
    inputs: Vec<Value>,
}

/// A row, and one of its inputs.
type Case = (usize, usize);

fn rows(seed: u64) -> Vec<Row> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut rows = Vec::new();
    for (functions, arguments, kinds) in CALLS {
        let inputs = inputs::combine(kinds, &mut random);
        for function in functions.split(' ') {
            let call = format!("{function} {arguments}").trim().to_owned();
            // JSON tells types apart, and base64 lets `<nil>` through.
            let shown = format!(
                "{{{{$r := {call}}}}}{{{{printf \"%s %s\" (toString $r) (toJson $r) | b64enc}}}}"
            );
            let template = if function.is_empty() {
                call.clone()
            } else {
                shown
            };
            rows.push(Row {
                call,
                template,
                inputs: inputs.clone(),
            });
        }
    }
    rows
}

/// JSON in which YAML finds no line break or forbidden character.
fn portable(value: &Value) -> String {
    let is_special = |c| {
        matches!(
            c,
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}'
        )
    };
    value
        .to_string()
        .chars()
        .map(|c| {
            if is_special(c) {
                format!("\\u{:04x}", u32::from(c))
            } else {
                c.into()
            }
        })
        .collect()
}

/// A set for each row, with an Application for each input. Helm runs under `missingkey=zero`.
async fn engine(rows: &[Row]) -> Result<BTreeMap<Case, Result<String, String>>> {
    let mut sets = String::new();
    for (number, row) in rows.iter().enumerate() {
        let element = |(input, index): (&Value, usize)| {
            json!({
                "id": format!("{number}-{index}"),
                "in": input,
            })
        };
        let result = format!("{{{{with .in}}}}{}{{{{end}}}}", row.template);
        let template = json!({
            "metadata": {"name": "{{.id}}", "annotations": {format!("row{number}"): result}},
            "spec": {
                "project": "shop",
                "source": {"repoURL": "https://git.example.com/shop.git", "path": "."},
                "destination": {"name": "in-cluster"},
            },
        });
        let spec = json!({
            "goTemplate": true,
            "goTemplateOptions": ["missingkey=zero"],
            "generators": [{
                "list": {"elements": Value::from_iter(row.inputs.iter().zip(0..).map(element))},
            }],
            "template": template,
        });
        let metadata = json!({"name": format!("row{number}")});
        let set = json!({
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "ApplicationSet",
            "metadata": metadata,
            "spec": spec,
        });
        sets.push_str(&format!("---\n{}\n", portable(&set)));
    }
    let output = Program::tenant()
        .args(["appset", "generate", "-", "-o", "json"])
        .stdin(sets)
        .output()
        .await
        .exits(1);
    let mut answers = BTreeMap::new();
    for app in items(&output.json()["items"]) {
        let (row, index) = text(&app["metadata"]["name"])
            .split_once('-')
            .expect("an id");
        let result = text(&app["metadata"]["annotations"][format!("row{row}")]);
        answers.insert((row.parse()?, index.parse()?), Ok(result.into()));
    }
    let failure =
        Regex::new(r"elements\[(\d+)\]: spec.template.metadata.annotations.row(\d+): (.*)")?;
    for found in failure.captures_iter(&output.stderr) {
        answers.insert((found[2].parse()?, found[1].parse()?), Err(found[3].into()));
    }
    let others = Vec::from_iter(
        output
            .stderr
            .lines()
            .filter(|it| !it.starts_with("note") && !failure.is_match(it)),
    );
    assert_eq!(
        answers.len(),
        rows.iter().map(|row| row.inputs.len()).sum::<usize>(),
        "{others:#?}"
    );
    Ok(answers)
}

/// Writes a chart that prints each case's result in base64.
fn write_chart(folder: &Path, rows: &[Row], cases: &[Case]) -> Result<()> {
    let mut template = String::new();
    for number in BTreeSet::from_iter(cases.iter().map(|(row, _)| *row)) {
        // Helm has a `fromJson` of its own.
        let body = rows[number].template.replace("fromJson", "mustFromJson");
        template.push_str(&format!("{{{{define \"row{number}\"}}}}{body}{{{{end}}}}"));
    }
    template.push_str(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: results}\ndata:\n\
         {{- range .Files.Get \"cases.json\" | mustFromJson}}\n  {{.id}}: \"{{include .row .in | \
         b64enc}}\"{{end}}\n",
    );
    let case = |(row, index): &Case| {
        json!({
            "id": format!("case-{row}-{index}"),
            "row": format!("row{row}"),
            "in": rows[*row].inputs[*index],
        })
    };
    fs::create_dir_all(folder.join("templates"))?;
    fs::write(
        folder.join("Chart.yaml"),
        "{apiVersion: v2, name: calls, version: 1.0.0}",
    )?;
    fs::write(
        folder.join("cases.json"),
        Value::from_iter(cases.iter().map(case)).to_string(),
    )?;
    Ok(fs::write(folder.join("templates/results.yaml"), template)?)
}

/// The cases that fail in Helm. An error ends a whole chart, so each case is a chart of its own.
async fn failing_in_helm(rows: &[Row], cases: &[Case]) -> Result<BTreeSet<Case>> {
    let folder = scratch("failures");
    let names = Vec::from_iter((0..cases.len()).map(|number| number.to_string()));
    for (name, case) in names.iter().zip(cases) {
        write_chart(&folder.path().join(name), rows, &[*case])?;
    }
    let output = Program::tool("helm")
        .current_dir(folder.path())
        .arg("lint")
        .args(names)
        .output()
        .await;
    let reports = Vec::from_iter(output.stdout.split("==> Linting ").skip(1));
    assert_eq!(reports.len(), cases.len(), "{output}");
    Ok(cases
        .iter()
        .zip(reports)
        .filter(|(_, report)| report.contains("executing \"row"))
        .map(|(it, _)| *it)
        .collect())
}

/// Helm's result for each case, or the error of the first that fails.
async fn results_in_helm(rows: &[Row], cases: &[Case]) -> Result<Result<Vec<String>, String>> {
    let folder = scratch("chart");
    write_chart(folder.path(), rows, cases)?;
    let output = Program::tool("helm")
        .arg("template")
        .arg(folder.path())
        .output()
        .await;
    if output.code != 0 {
        return Ok(Err(output.stderr));
    }
    let data = &output.objects()[0].0["data"];
    Ok(Ok(cases
        .iter()
        .map(|(row, index)| decoded(text(&data[format!("case-{row}-{index}")])))
        .collect()))
}

fn decoded(text: &str) -> String {
    BASE64_STANDARD
        .decode(text)
        .map_or(text.into(), |bytes| String::from_utf8_lossy(&bytes).into())
}

#[tokio::test]
async fn each_function_answers_as_it_does_in_helm() -> Result<()> {
    let seed = env::var("TANDEM_SEED").map_or(Ok(1), |seed| seed.parse())?;
    let rows = rows(seed);
    let answers = engine(&rows).await?;
    let cases = |wanted: fn(&Result<String, String>) -> bool| {
        Vec::from_iter(
            answers
                .iter()
                .filter(|(_, answer)| wanted(answer))
                .map(|(case, _)| *case),
        )
    };
    let mut answered = cases(Result::is_ok);
    let failed = cases(|it| {
        it.as_ref()
            .is_err_and(|cause| !REFUSALS.iter().any(|words| cause.contains(words)))
    });
    eprintln!(
        "TANDEM_SEED={seed}: {} calls, {} with a result, {} errors",
        answers.len(),
        answered.len(),
        failed.len()
    );
    let mut differences = Vec::new();
    let mut differ = |case: &Case, helm: &str| {
        let row = &rows[case.0];
        let ours = answers[case].as_deref().map(decoded);
        differences.push(format!(
            "{} on {}\n  ours {ours:?}\n  Helm {helm:?}",
            row.call, row.inputs[case.1]
        ));
    };

    let failing = failing_in_helm(&rows, &failed).await?;
    // `helm lint` ignores `fail`.
    for case in failed.iter().filter(|case| !failing.contains(case)) {
        results_in_helm(&rows, &[*case])
            .await?
            .iter()
            .for_each(|results| differ(case, &decoded(&results[0])));
    }
    let results = loop {
        let error = match results_in_helm(&rows, &answered).await? {
            Ok(results) => break results,
            Err(error) => error,
        };
        let is_named = |(row, _): &&Case| error.contains(&format!("executing \"row{row}\""));
        let failing = failing_in_helm(
            &rows,
            &Vec::from_iter(answered.iter().filter(is_named).copied()),
        )
        .await?;
        assert!(!failing.is_empty(), "{error}");
        failing.iter().for_each(|case| differ(case, "an error"));
        answered.retain(|case| !failing.contains(case));
    };
    for (case, result) in answered.iter().zip(results) {
        if answers[case].as_ref() != Ok(&result) {
            differ(case, &decoded(&result));
        }
    }
    assert!(
        differences.is_empty(),
        "{} differences:\n{}",
        differences.len(),
        differences.join("\n")
    );

    let compared = BTreeSet::from_iter(answered.iter().map(|(row, _)| *row));
    let idle = rows
        .iter()
        .enumerate()
        .filter(|(number, row)| !compared.contains(number) && row.call != "fail .a");
    assert_eq!(
        Vec::from_iter(idle.map(|(_, row)| &row.call)),
        [""; 0],
        "these never gave a result"
    );
    Ok(())
}

/// A unit test of the engine checks that the manual's table lists exactly the functions that it
/// offers.
#[test]
fn each_function_in_the_manual_is_compared() -> Result<()> {
    let manual = fs::read_to_string(checkout().join("docs/reference/applicationset.md"))?;
    let table = manual
        .lines()
        .skip_while(|line| *line != "| For | Functions |")
        .take_while(|line| !line.is_empty());
    let offered = BTreeSet::from_iter(table.flat_map(|line| line.split('`').skip(1).step_by(2)));
    let called = CALLS
        .iter()
        .flat_map(|(functions, ..)| functions.split_whitespace());
    assert_eq!(offered, called.chain(ARGO_CD_ONLY).collect());
    Ok(())
}
