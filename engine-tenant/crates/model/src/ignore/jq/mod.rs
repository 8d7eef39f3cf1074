//! `jqPathExpressions`, run by jaq under a [budget]. An expression sees only its object, and no
//! error quotes that.

mod budget;
mod library;
#[cfg(test)]
mod tests;
mod value;

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Weak},
};

use jaq_core::{
    Compiler, Ctx, Filter, Vars,
    load::{
        Arena, File, Lexer, Loader,
        lex::{StrPart, Tok, Token},
    },
};
use jaq_json::Val;
use jaq_std::ValT;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tandem_sync::drift::{Expression, Pattern, Query, Step};

use self::{
    library::{Language, Terms},
    value::{Metered, from_json, size},
};

const MAX_BYTES: usize = 2000;
/// How many expressions one Application, set or ConfigMap may have.
const MAX_EXPRESSIONS: usize = 200;
/// All expressions together may take `BASE_STEPS` on one object, plus `STEPS_PER_VALUE` for each of
/// its values, up to `MAX_STEPS`.
const BASE_STEPS: usize = 50_000;
const STEPS_PER_VALUE: usize = 500;
const MAX_STEPS: usize = 1_000_000;
/// How jaq's error for a filter such as `1` or `length` begins.
const NOT_A_PATH: &[u8] = b"invalid path expression";

/// The compiled expressions, by their text. An Application is parsed at each reconcile, and
/// compiling takes far longer than the rest of that.
static IN_USE: LazyLock<Mutex<HashMap<String, Weak<Program>>>> = LazyLock::new(Mutex::default);

/// Why a jq expression is refused.
#[derive(Debug, thiserror::Error)]
pub enum ExpressionError {
    /// Too many have been read before it.
    #[error("there are over {MAX_EXPRESSIONS} jqPathExpressions; join some with commas")]
    TooMany,
    /// It is too long.
    #[error("one of its jqPathExpressions has over {MAX_BYTES} bytes; split it")]
    TooLong,
    /// It is not valid jq.
    #[error("the jq expression {0:?} is malformed; check it with `jq 'path(EXPRESSION)'`")]
    Malformed(String),
    /// It uses `def`.
    #[error("the jq expression {0:?} defines a function; write it without `def`")]
    DefinesFunction(String),
    /// It uses a function or variable that is not provided.
    #[error(
        "the jq expression {expression:?} uses `{name}`, which is not available; see \
         docs/reference/drift.md"
    )]
    Unavailable {
        /// The expression.
        expression: String,
        /// The function or variable.
        name: String,
    },
    /// It is not a path expression.
    #[error("the jq expression {0:?} gives a value in place of a path; make it name fields")]
    NotAPath(String),
    /// It exceeds the budget.
    #[error("the jq expression {0:?} takes too many steps or too much memory; simplify it")]
    TooCostly(String),
}

/// Reads the expressions of one Application, set or ConfigMap.
#[derive(Default)]
pub struct Expressions {
    count: usize,
    spent: usize,
}

impl Expressions {
    /// Compiles an expression, and tries it on an empty object.
    pub fn read(&mut self, text: &str) -> Result<Pattern, ExpressionError> {
        self.count += 1;
        if self.count > MAX_EXPRESSIONS {
            return Err(ExpressionError::TooMany);
        }
        if text.len() > MAX_BYTES {
            return Err(ExpressionError::TooLong);
        }
        let cached = IN_USE.lock().get(text).and_then(Weak::upgrade);
        let program = match cached {
            Some(program) => program,
            None => self.compile_and_cache(text)?,
        };
        Ok(Pattern(vec![Step::Query(Query(program))]))
    }

    fn compile_and_cache(&mut self, text: &str) -> Result<Arc<Program>, ExpressionError> {
        let filter = budget::with_stack(|| compile(text))?;
        let program = Arc::new(Program {
            text: text.into(),
            filter,
        });
        program.paths(&json!({}), &mut self.spent)?;
        let mut in_use = IN_USE.lock();
        in_use.retain(|_, program| program.strong_count() > 0);
        in_use.insert(text.into(), Arc::downgrade(&program));
        Ok(program)
    }
}

fn compile(text: &str) -> Result<Filter<Language>, ExpressionError> {
    let malformed = || ExpressionError::Malformed(text.into());
    // On its own it must be balanced, or it could close the parenthesis that is put around it.
    let tokens = Lexer::new(text).lex().map_err(|_| malformed())?;
    // Recursion through a function's arguments builds chains that are too deep to drop.
    if tokens.iter().any(defines_function) {
        return Err(ExpressionError::DefinesFunction(text.into()));
    }
    let code = format!("path({text}\n)");
    let arena = Arena::default();
    let modules = Loader::new(library::definitions()).load(
        &arena,
        File {
            code: code.as_str(),
            path: (),
        },
    );
    let compiled = Compiler::default()
        .with_funs(library::natives())
        .compile(modules.map_err(|_| malformed())?);
    compiled.map_err(|errors| {
        let unknown = errors
            .iter()
            .flat_map(|(_, errors)| errors)
            .map(|(name, _)| *name)
            .next()
            .unwrap_or_default();
        ExpressionError::Unavailable {
            expression: text.into(),
            name: unknown.into(),
        }
    })
}

fn defines_function(Token(text, token): &Token<&str>) -> bool {
    match token {
        Tok::Word => *text == "def",
        Tok::Block(tokens) => tokens.iter().any(defines_function),
        Tok::Str(parts) => parts
            .iter()
            .any(|part| matches!(part, StrPart::Term(token) if defines_function(token))),
        Tok::Var | Tok::Fmt | Tok::Num | Tok::Sym => false,
    }
}

struct Program {
    text: String,
    filter: Filter<Language>,
}

impl Program {
    /// The paths that the expression selects in `root`, within the budget.
    fn paths(&self, root: &Value, spent: &mut usize) -> Result<Vec<Vec<Value>>, ExpressionError> {
        let limit = (BASE_STEPS + STEPS_PER_VALUE * count_values(root)).min(MAX_STEPS);
        match budget::within(limit, spent, || self.run(from_json(root))) {
            Ok(Some(paths)) => Ok(paths),
            Ok(None) => Err(ExpressionError::NotAPath(self.text.clone())),
            Err(budget::Exhausted) => Err(ExpressionError::TooCostly(self.text.clone())),
        }
    }

    /// `None` if it is not a path expression. A branch that fails, as `.a[]` does where there is no
    /// `a`, names nothing.
    fn run(&self, root: Val) -> Option<Vec<Vec<Value>>> {
        let context = Ctx::<Language>::new(Terms(&self.filter.lut), Vars::new([]));
        let mut paths = Vec::new();
        for output in self.filter.id.run((context, Metered(root.clone()))) {
            budget::charge(1);
            match output.map_err(|exception| exception.get_err().map(|error| error.into_val())) {
                Ok(Metered(Val::Arr(path))) => paths.extend(resolve(&root, &path)),
                Err(Ok(message))
                    if message
                        .as_bytes()
                        .is_some_and(|text| text.starts_with(NOT_A_PATH)) =>
                {
                    return None;
                }
                Ok(_) | Err(_) => {}
            }
        }
        Some(paths)
    }
}

impl Expression for Program {
    fn text(&self) -> &str {
        &self.text
    }

    fn places(&self, root: &Value, spent: &mut usize) -> Result<Vec<Vec<Value>>, String> {
        self.paths(root, spent).map_err(|error| error.to_string())
    }
}

fn count_values(value: &Value) -> usize {
    1 + match value {
        Value::Array(items) => items.iter().map(count_values).sum(),
        Value::Object(fields) => fields.values().map(count_values).sum(),
        Value::String(text) => text.len() / STEPS_PER_VALUE,
        _ => 0,
    }
}

/// Expands a jq path into the concrete paths that exist in `root`, with each index counted from the
/// start of its whole list.
fn resolve(root: &Val, path: &[Val]) -> Vec<Vec<Value>> {
    let mut value = root;
    let mut steps = Vec::new();
    // The items that the slices so far have left of the current list.
    let mut slice: Option<std::ops::Range<usize>> = None;
    for step in path {
        let items = slice.take().unwrap_or(0..size(value));
        let position = |index: isize| match usize::try_from(index) {
            Ok(index) => Some(items.start.saturating_add(index)),
            Err(_) => items.end.checked_sub(index.unsigned_abs()),
        };
        let (next, name) = match (value, step) {
            (Val::Obj(fields), Val::TStr(key)) => {
                (fields.get(step), json!(String::from_utf8_lossy(key)))
            }
            (Val::Arr(list), Val::Num(index)) => {
                let index = index
                    .as_isize()
                    .and_then(position)
                    .filter(|index| items.contains(index));
                (index.map(|index| &list[index]), json!(index))
            }
            (Val::Arr(_), Val::Obj(bounds)) => {
                let bound = |name: &str| {
                    let index = ValT::as_isize(bounds.get(&Val::from(name.to_owned()))?)?;
                    Some(position(index).unwrap_or(0).clamp(items.start, items.end))
                };
                let start = bound("start").unwrap_or(items.start);
                slice = Some(start..bound("end").unwrap_or(items.end).max(start));
                continue;
            }
            _ => (None, Value::Null),
        };
        let Some(next) = next else { return Vec::new() };
        value = next;
        steps.push(name);
    }
    let Some(items) = slice else {
        return vec![steps];
    };
    let mut path_cost = 0;
    for step in path {
        path_cost += budget::charge_for(step);
    }
    budget::charge(items.len().saturating_mul(path_cost));
    items
        .map(|index| [steps.as_slice(), &[json!(index)]].concat())
        .collect()
}
