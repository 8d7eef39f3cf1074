//! The functions that an expression may call: jaq's, without those that reach outside the object or
//! whose work cannot be charged.

use std::sync::LazyLock;

use jaq_core::{
    Compiler, Ctx, DataT, Filter, Lut, RunPtr, ValR, Vars,
    data::{HasLut, JustLut},
    load::{self, Arena, File, Loader, parse::Def},
    native::{self, Fun, bome, unary, v},
};
use jaq_json::Val;
use jaq_std::ValT;
use regex::bytes::{Match, Regex, RegexBuilder};
use serde_json::{Value, json};

use super::{
    budget,
    budget::{charge, charge_for},
    value::{Metered, from_json, size, wrong_type},
};

/// The definitions that depend on excluded features: output, exit, mathematics, time, encodings and
/// regular expressions.
const EXCLUDED: &str = "stderr debug halt halt_error logb significand pow10 drem nexttoward scalb \
                        gamma todate fromdate @html @htmld @uri @urid @base64 @base64d scan_ scan \
                        match capture splits sub gsub";
/// What jq has and jaq lacks, or has in a form whose work cannot be charged.
const OWN_DEFINITIONS: &str = r#"
    def IN(values): . as $it | any(values; . == $it);
    def IN(source; values): any(source; IN(values));
    def match($pattern; $flags): matches($pattern; $flags)[];
    def match($pattern): match($pattern; "");
    def capture($pattern; $flags):
        match($pattern; $flags)
        | reduce (.captures[] | select(.name)) as $it ({}; . + {($it.name): $it.string});
    def capture($pattern): capture($pattern; "");
"#;
/// A small compiled expression bounds the work for each byte of the text.
const REGEX_BYTES: usize = 32 << 10;
/// The steps that compiling one costs.
const REGEX_STEPS: usize = 200;

/// The types that expressions run on.
pub struct Language;

/// The compiled terms. jaq fetches them at each step, which is how steps are counted.
#[derive(Clone)]
pub struct Terms<'a>(pub &'a Lut<Language>);

impl DataT for Language {
    type V<'a> = Metered;
    type Data<'a> = Terms<'a>;
}

impl<'a> HasLut<'a, Language> for Terms<'a> {
    fn lut(&self) -> &'a Lut<Language> {
        budget::step();
        self.0
    }
}

/// The functions that are written in jq.
pub fn definitions<'a>() -> Vec<Def<&'a str>> {
    static DEFINITIONS: LazyLock<Vec<Def>> = LazyLock::new(|| {
        let is_excluded = |def: &Def| {
            EXCLUDED.split(' ').any(|name| name == def.name)
                || matches!((def.name, def.args.len()), ("test" | "split", 2))
        };
        let own = load::parse(OWN_DEFINITIONS, |parser| parser.defs())
            .expect("the definitions are valid");
        let jaq = jaq_core::defs()
            .chain(jaq_std::defs())
            .chain(jaq_json::defs());
        jaq.filter(|def| !is_excluded(def)).chain(own).collect()
    });
    DEFINITIONS.clone()
}

/// The functions that are written in Rust.
pub fn natives() -> impl Iterator<Item = Fun<Language>> {
    let own: [native::Filter<RunPtr<Language>>; 8] = [
        ("length", v(0), |cv| {
            bome(call_builtin("length", cv.1, Metered(Val::Null)))
        }),
        ("has", v(1), |cv| {
            unary(cv, |whole, key| call_builtin("has", whole, key))
        }),
        ("contains", v(1), |cv| {
            unary(cv, |whole, part| search("contains", whole, part))
        }),
        ("indices", v(1), |cv| {
            unary(cv, |whole, part| search("indices", whole, part))
        }),
        ("tojson", v(0), |cv| bome(Ok(cv.1.to_string().into()))),
        ("fromjson", v(0), |cv| bome(parse_json(&cv.1))),
        ("test", v(2), |mut cv| {
            let flags = cv.0.pop_var();
            let pattern = cv.0.pop_var();
            bome(test(&cv.1, &pattern, &flags))
        }),
        ("matches", v(2), |mut cv| {
            let flags = cv.0.pop_var();
            let pattern = cv.0.pop_var();
            bome(matches(&cv.1, &pattern, &flags))
        }),
    ];
    let standard = jaq_std::base_funs().filter(|(name, ..)| *name != "halt");
    jaq_core::funs()
        .chain(standard)
        .chain(own.into_iter().map(native::run::<Language>))
}

/// Calls one of the functions that jaq has only for its plain values.
fn call_builtin(name: &str, input: Metered, argument: Metered) -> ValR<Metered> {
    static CALL: LazyLock<Filter<JustLut<Val>>> = LazyLock::new(|| {
        let code = r#"if $name == "length" then length
                      elif $name == "has" then has($argument)
                      elif $name == "contains" then contains($argument)
                      else indices($argument) end"#;
        let arena = Arena::default();
        let modules = Loader::new([])
            .load(&arena, File { code, path: () })
            .expect("the filter is valid");
        let compiler = Compiler::default()
            .with_funs(jaq_json::funs())
            .with_global_vars(["$name", "$argument"]);
        compiler
            .compile(modules)
            .expect("the filter's functions exist")
    });
    if input.is_utf8_str() || (size(&argument.0) > 0 && !argument.is_utf8_str()) {
        charge(charge_for(&input.0).saturating_mul(charge_for(&argument.0)));
    }
    charge_for(&argument.0);
    let context =
        Ctx::<JustLut<Val>>::new(&CALL.lut, Vars::new([name.to_owned().into(), argument.0]));
    let output = CALL.id.run((context, input.0)).next();
    output
        .and_then(Result::ok)
        .map(Metered::new)
        .ok_or_else(wrong_type)
}

/// A search compares each position in `whole` with `part`, and may find it at each.
fn search(name: &str, whole: Metered, part: Metered) -> ValR<Metered> {
    charge(size(&whole.0));
    charge(charge_for(&whole.0).saturating_mul(charge_for(&part.0)));
    call_builtin(name, whole, part)
}

/// serde_json limits the depth, and jaq's own reader does not.
fn parse_json(text: &Metered) -> ValR<Metered> {
    let text = text.as_bytes().ok_or_else(wrong_type)?;
    charge(text.len());
    serde_json::from_slice(text)
        .map(|value| Metered::new(from_json(&value)))
        .map_err(|_| wrong_type())
}

fn has_flag(flags: &Metered, flag: u8) -> bool {
    flags.as_bytes().is_some_and(|flags| flags.contains(&flag))
}

fn regex(pattern: &Metered, flags: &Metered) -> Option<Regex> {
    let pattern = pattern.as_bytes()?;
    charge(REGEX_STEPS + pattern.len());
    let has = |flag| has_flag(flags, flag);
    let mut builder = RegexBuilder::new(&String::from_utf8_lossy(pattern));
    builder.unicode(false).size_limit(REGEX_BYTES);
    builder
        .case_insensitive(has(b'i'))
        .ignore_whitespace(has(b'x'))
        .dot_matches_new_line(has(b's'));
    builder.build().ok()
}

fn test(text: &Metered, pattern: &Metered, flags: &Metered) -> ValR<Metered> {
    let text = text.as_bytes();
    let regex = regex(pattern, flags);
    let (Some(text), Some(regex)) = (text, regex) else {
        return Err(wrong_type());
    };
    charge(text.len());
    Ok(regex.is_match(text).into())
}

/// The first match, or with the flag `g` all, each as jq's `match` gives it. Offsets count bytes.
fn matches(text: &Metered, pattern: &Metered, flags: &Metered) -> ValR<Metered> {
    let text = text.as_bytes();
    let regex = regex(pattern, flags);
    let (Some(text), Some(regex)) = (text, regex) else {
        return Err(wrong_type());
    };
    let describe = |found: Option<Match>| match found {
        Some(found) => json!({
            "offset": found.start(),
            "length": found.len(),
            "string": String::from_utf8_lossy(found.as_bytes()),
        }),
        None => json!({"offset": -1, "length": 0, "string": null}),
    };
    // Each search may read the whole text, and each group may copy it.
    let cost = (text.len() + 1).saturating_mul(regex.captures_len());
    charge(cost);
    let mut all = Vec::new();
    let limit = if has_flag(flags, b'g') { usize::MAX } else { 1 };
    for groups in regex.captures_iter(text).take(limit) {
        charge(cost);
        let mut captures = Vec::new();
        for (group, name) in groups.iter().zip(regex.capture_names()).skip(1) {
            let mut capture = describe(group);
            capture["name"] = name.into();
            captures.push(capture);
        }
        let mut whole = describe(groups.get(0));
        whole["captures"] = captures.into();
        all.push(whole);
    }
    Ok(Metered::new(from_json(&Value::Array(all))))
}
