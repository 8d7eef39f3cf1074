//! Compiles and runs Go templates within a [`Budget`].

use std::{cell::RefCell, collections::HashMap, fmt, rc::Rc, sync::Arc};

use gotmpl::{MissingKey, Template, TemplateError, Value, parse::Parser};

use super::{
    Cause, Mode,
    budget::Budget,
    functions,
    rewrite::{self, Rewriter},
    string_maps::StringMaps,
};

/// The name of the top-level template. No template can spell it.
const MAIN: &str = "\0main";
/// The parser limits nesting, but recurses without limit for each `else if` and `else with`.
const MAX_CHAINED: usize = 100;
/// At both limits together, the parser needs more than a thread has.
const PARSER_STACK: usize = 16 << 20;

pub struct GoRenderer {
    /// A template with every function and no body.
    blank: Template,
    missing_key: MissingKey,
    budget: Arc<Budget>,
    compiled: RefCell<HashMap<(Mode, String), Rc<Template>>>,
}

impl GoRenderer {
    pub fn new(
        missing_key: MissingKey,
        budget: &Arc<Budget>,
        string_maps: &Arc<StringMaps>,
    ) -> Self {
        let blank = Template::new("")
            .missing_key(missing_key)
            .funcs(functions::with_budget(budget, string_maps));
        Self {
            blank: rewrite::add_internal_functions(blank, budget.clone(), string_maps.clone()),
            missing_key,
            budget: budget.clone(),
            compiled: RefCell::default(),
        }
    }

    /// Succeeds if the text compiles.
    pub fn check(&self, text: &str) -> Result<(), Cause> {
        if text.contains("{{") {
            self.compile(text, Mode::Text)?;
        }
        Ok(())
    }

    pub fn render(&self, text: &str, mode: Mode, data: &Value) -> Result<String, Cause> {
        let template = self.compile(text, mode)?;
        let mut output = Output {
            text: String::new(),
            budget: &self.budget,
        };
        let result = template.execute_template_fmt(&mut output, MAIN, data);
        self.budget.check_element()?;
        match result {
            Ok(()) => Ok(output.text),
            Err(TemplateError::MissingKey { key }) => Err(Cause::MissingKey(key.to_string())),
            Err(TemplateError::Exec(message)) => Err(Cause::Interpreter(message)),
            Err(other) => Err(Cause::Interpreter(other.to_string())),
        }
    }

    /// Parses and rewrites a template, or takes it from the cache.
    fn compile(&self, text: &str, mode: Mode) -> Result<Rc<Template>, Cause> {
        let key = (mode, text.to_owned());
        if let Some(template) = self.compiled.borrow().get(&key) {
            return Ok(template.clone());
        }
        if chained_branches(text) > MAX_CHAINED {
            return Err(Cause::TooManyBranches(MAX_CHAINED));
        }
        let parsed = stacker::grow(PARSER_STACK, || {
            Parser::new(text, "{{", "}}").and_then(Parser::parse)
        });
        let (main, defined) = parsed.map_err(|error| Cause::Interpreter(error.to_string()))?;
        let defined = defined.into_iter().map(|part| (part.name, part.body));
        let rewriter = Rewriter {
            mode,
            missing_key: self.missing_key,
        };
        let mut template = self.blank.clone();
        for (name, mut body) in defined.chain([(MAIN.into(), main)]) {
            rewriter.block(&mut body)?;
            template = template.add_parse_tree(&name, body);
        }
        let template = Rc::new(template);
        self.compiled.borrow_mut().insert(key, template.clone());
        Ok(template)
    }
}

/// An upper bound on the number of `else if` and `else with` in a template.
fn chained_branches(text: &str) -> usize {
    text.split("else")
        .skip(1)
        .map(str::trim_start)
        .filter(|rest| rest.starts_with("if") || rest.starts_with("with"))
        .count()
}

/// Collects a template's output, and charges the budget for it.
struct Output<'a> {
    text: String,
    budget: &'a Budget,
}

impl fmt::Write for Output<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.budget.charge(text.len()).map_err(|_| fmt::Error)?;
        self.text.write_str(text)
    }
}
