//! Go templates, run under a [`Meter`].
//!
//! The interpreter has no limits that would bound a tenant's template, so each parsed tree is
//! rewritten: every block first pays for its own size, and every action prints its value as Go
//! does, or in a patch a [`Slot`] in its place.

use std::{cell::RefCell, collections::HashMap, fmt, rc::Rc, sync::Arc};

use gotmpl::{
    MissingKey, Template, TemplateError, Value,
    parse::{ActionNode, CommandNode, Expr, ListNode, Node, Number, Parser, PipeNode, Pos},
};

use super::{
    Mode, functions,
    meter::{Meter, OVERHEAD},
    patch::{Encoding, Slot},
    string_maps::StringMaps,
};

/// No template can spell these names.
const MAIN: &str = "\0main";
const PAY: &str = "\0pay";
const SLOT: &str = "\0slot";
const PRINT: &str = "\0print";
const FIELD: &str = "\0field";
/// The parser limits nesting, but recurses without limit for each `else if` and `else with`.
const MAX_CHAINED: usize = 100;
/// At both limits together, the parser needs more than a thread has.
const PARSER_STACK: usize = 16 << 20;

pub struct Go {
    blank: Template,
    missing_key: MissingKey,
    meter: Arc<Meter>,
    compiled: RefCell<HashMap<(Mode, String), Rc<Template>>>,
}

impl Go {
    pub fn new(missing_key: MissingKey, meter: &Arc<Meter>, string_maps: &Arc<StringMaps>) -> Self {
        let payee = meter.clone();
        let pay = move |arguments: &[Value]| {
            let steps = arguments
                .first()
                .and_then(Value::as_int)
                .unwrap_or_default();
            payee
                .spend(steps as usize * OVERHEAD)
                .map_err(|cause| TemplateError::Exec(cause.into()))?;
            Ok(Value::String("".into()))
        };
        let known = string_maps.clone();
        let blank = Template::new("")
            .missing_key(missing_key)
            .funcs(functions::metered(meter, string_maps))
            .func(PAY, pay)
            .func(SLOT, slot)
            .func(PRINT, |values: &[Value]| {
                Ok(String::from_iter(values.iter().map(functions::output)).into())
            })
            .func(FIELD, move |arguments: &[Value]| {
                field_or_zero(arguments, &known)
            });
        Self {
            blank,
            missing_key,
            meter: meter.clone(),
            compiled: RefCell::default(),
        }
    }

    pub fn check(&self, text: &str) -> Result<(), String> {
        if text.contains("{{") {
            self.compile(text, Mode::Text).map(drop)
        } else {
            Ok(())
        }
    }

    pub fn render(&self, text: &str, mode: Mode, data: &Value) -> Result<String, String> {
        let mut output = Output {
            text: String::new(),
            meter: &self.meter,
        };
        let result = self
            .compile(text, mode)?
            .execute_template_fmt(&mut output, MAIN, data);
        self.meter.check()?;
        result.map(|()| output.text).map_err(|error| match error {
            TemplateError::MissingKey { key } => {
                format!("map has no entry for key {key:?}; add it, or use `dig`")
            }
            TemplateError::Exec(cause) => cause,
            other => other.to_string(),
        })
    }

    fn compile(&self, text: &str, mode: Mode) -> Result<Rc<Template>, String> {
        let key = (mode, text.to_owned());
        if let Some(template) = self.compiled.borrow().get(&key) {
            return Ok(template.clone());
        }
        let chained = text.split("else").skip(1).map(str::trim_start);
        if chained
            .filter(|rest| rest.starts_with("if") || rest.starts_with("with"))
            .count()
            > MAX_CHAINED
        {
            return Err(format!(
                "it branches too deeply, with over {MAX_CHAINED} of `else if`; use `dict` and \
                 `get`"
            ));
        }
        let parsed = stacker::grow(PARSER_STACK, || {
            Parser::new(text, "{{", "}}").and_then(Parser::parse)
        });
        let (main, defined) = parsed.map_err(|error| error.to_string())?;
        let mut template = self.blank.clone();
        for (name, mut body) in defined
            .into_iter()
            .map(|part| (part.name, part.body))
            .chain([(MAIN.into(), main)])
        {
            rewrite(&mut body, mode, self.missing_key)?;
            template = template.add_parse_tree(&name, body);
        }
        Ok(self
            .compiled
            .borrow_mut()
            .entry(key)
            .or_insert(Rc::new(template))
            .clone())
    }
}

struct Output<'a> {
    text: String,
    meter: &'a Meter,
}

impl fmt::Write for Output<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.meter.spend(text.len()).map_err(|_| fmt::Error)?;
        self.text.write_str(text)
    }
}

fn rewrite(block: &mut ListNode, mode: Mode, missing_key: MissingKey) -> Result<(), String> {
    let prepare = |pipe: &mut PipeNode| {
        let steps = inspect(pipe)?;
        if missing_key == MissingKey::ZeroValue {
            read_zeros(pipe);
        }
        Ok::<_, String>(steps)
    };
    let mut steps = 1 + block.nodes.len();
    for node in &mut block.nodes {
        match node {
            Node::Action(action) => {
                steps += prepare(&mut action.pipe)?;
                match mode {
                    _ if !action.pipe.decl.is_empty() => {}
                    Mode::Text => action
                        .pipe
                        .commands
                        .push(call(action.pos, PRINT, Vec::new())),
                    Mode::Patch => print_slot(&mut action.pipe),
                }
            }
            Node::If(branch) | Node::Range(branch) | Node::With(branch) => {
                steps += prepare(&mut branch.pipe)?;
                rewrite(&mut branch.body, mode, missing_key)?;
                branch
                    .else_body
                    .iter_mut()
                    .try_for_each(|body| rewrite(body, mode, missing_key))?;
            }
            Node::Template(call) => steps += call.pipe.as_mut().map_or(Ok(0), prepare)?,
            Node::List(inner) => rewrite(inner, mode, missing_key)?,
            Node::Text(_) | Node::Define(_) | Node::Break(_) | Node::Continue(_) => {}
        }
    }
    let pos = block.pos;
    let pay = call(pos, PAY, vec![Expr::Number(pos, Number::Int(steps as i64))]);
    let pipe = PipeNode {
        pos,
        decl: Vec::new(),
        commands: vec![pay],
        is_assign: false,
    };
    block
        .nodes
        .insert(0, Node::Action(ActionNode { pos, pipe }));
    Ok(())
}

/// Counts a pipeline's steps, and refuses functions that do not exist, as Go does before it runs
/// anything.
fn inspect(pipe: &PipeNode) -> Result<usize, String> {
    fn steps(expression: &Expr) -> Result<usize, String> {
        match expression {
            Expr::Identifier(_, name)
                if !functions::offered().any(|known| known == name.as_str()) =>
            {
                Err(format!(
                    "function {name:?} is not one that Tandem provides; see \
                     docs/reference/applicationset.md"
                ))
            }
            Expr::Pipe(_, inner) => inspect(inner),
            Expr::Chain(_, inner, _) => steps(inner),
            _ => Ok(1),
        }
    }
    let merges = |name: &str| {
        matches!(
            name,
            "merge" | "mergeOverwrite" | "mustMerge" | "mustMergeOverwrite"
        )
    };
    if pipe.decl.iter().any(|name| name == "$_")
        && pipe.commands.iter().any(|c| merges(function(c)))
    {
        return Err(
            "merge gives a new map and leaves its arguments as they are; assign its result".into(),
        );
    }
    pipe.commands
        .iter()
        .flat_map(|command| &command.args)
        .map(steps)
        .sum()
}

/// Under `missingkey=zero`, has [`field_or_zero`] read the last field of each chain.
fn read_zeros(pipe: &mut PipeNode) {
    let pos = pipe.pos;
    for expression in pipe
        .commands
        .iter_mut()
        .flat_map(|command| &mut command.args)
    {
        let last = match expression {
            Expr::Field(_, fields) | Expr::Variable(_, _, fields) => fields.pop(),
            Expr::Chain(_, inner, fields) => {
                if let Expr::Pipe(_, inner) = &mut **inner {
                    read_zeros(inner);
                }
                fields.pop()
            }
            Expr::Pipe(_, inner) => {
                read_zeros(inner);
                None
            }
            _ => None,
        };
        if let Some(name) = last {
            let owner = std::mem::replace(expression, Expr::Nil(pos));
            let commands = vec![call(
                pos,
                FIELD,
                vec![owner, Expr::String(pos, name.as_str().into())],
            )];
            *expression = Expr::Pipe(
                pos,
                PipeNode {
                    pos,
                    decl: Vec::new(),
                    commands,
                    is_assign: false,
                },
            );
        }
    }
}

fn field_or_zero(arguments: &[Value], string_maps: &StringMaps) -> gotmpl::Result<Value> {
    match arguments {
        [Value::Map(fields), Value::String(name)] => Ok(fields
            .get(name)
            .cloned()
            .unwrap_or_else(|| string_maps.zero(fields))),
        [owner, name] if *owner != Value::Nil => Err(TemplateError::Exec(format!(
            "can't evaluate field {name} in type {}",
            owner.type_name()
        ))),
        _ => Ok(Value::Nil),
    }
}

fn call(pos: Pos, name: &str, mut args: Vec<Expr>) -> CommandNode {
    args.insert(0, Expr::Identifier(pos, name.into()));
    CommandNode { pos, args }
}

/// The function that a command calls; empty if it calls none.
fn function(command: &CommandNode) -> &str {
    match command.args.first() {
        Some(Expr::Identifier(_, name)) => name,
        _ => "",
    }
}

/// Ends a pipeline with [`slot`]. A last `indent` or `nindent` is the author's layout, so it moves
/// the slot itself.
fn print_slot(pipe: &mut PipeNode) {
    if let [only] = &pipe.commands[..]
        && let [Expr::String(..)] = only.args[..]
    {
        return;
    }
    let pos = pipe.pos;
    let text = |text: &str| Expr::String(pos, text.into());
    let mut layout = vec![text(""), Expr::Number(pos, Number::Int(0))];
    let piped = pipe.commands.len() > 1;
    let indents = |last: &mut CommandNode| {
        matches!(function(last), "indent" | "nindent")
            && last.args.len() == if piped { 2 } else { 3 }
    };
    if let Some(last) = pipe.commands.pop_if(indents) {
        layout = vec![text(function(&last)), last.args[1].clone()];
        pipe.commands
            .extend(last.args.get(2).map(|value| CommandNode {
                pos,
                args: vec![value.clone()],
            }));
    }
    layout.insert(0, text(producer(pipe)));
    pipe.commands.push(call(pos, SLOT, layout));
}

/// The function that gives a pipeline's result, apart from trimming.
fn producer(pipe: &PipeNode) -> &str {
    match pipe
        .commands
        .iter()
        .rfind(|command| !(function(command) == "trim" && command.args.len() == 1))
    {
        Some(CommandNode { args, .. }) if let [Expr::Pipe(_, inner)] = &args[..] => producer(inner),
        last => last.map_or("", function),
    }
}

fn slot(arguments: &[Value]) -> gotmpl::Result<Value> {
    let width = arguments.get(2).and_then(Value::as_int);
    let ([Value::String(producer), Value::String(layout), _, value], Some(width @ 0..=1000)) =
        (arguments, width)
    else {
        return Err(TemplateError::Exec(
            "indent and nindent take a width from 0 to 1000".into(),
        ));
    };
    let encoding = if matches!(value, Value::Float(_)) {
        Encoding::Number
    } else {
        Encoding::of(producer)
    };
    let slot = Slot {
        text: functions::output(value),
        encoding,
        indents: !layout.is_empty(),
    };
    let line_end = if &**layout == "nindent" { "\n" } else { "" };
    Ok(Value::String(
        format!("{line_end}{}{}", " ".repeat(width as usize), slot.mark()).into(),
    ))
}
