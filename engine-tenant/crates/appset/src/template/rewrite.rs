//! Rewrites a parsed Go template before it runs.
//!
//! The interpreter has no limits that would bound a tenant's template. So every block is made to
//! charge the [`Budget`] for its own size first. Every action is made to print its value as Go
//! does, or in a patch the placeholder of a [`Slot`].

use std::sync::Arc;

use gotmpl::{
    MissingKey, Template, TemplateError, Value,
    parse::{ActionNode, CommandNode, Expr, ListNode, Node, Number, PipeNode, Pos},
};

use super::{
    Cause, Mode,
    budget::{Budget, OVERHEAD},
    functions,
    patch::{Encoding, Slot},
    string_maps::StringMaps,
};

// The internal functions. No template can spell these names.
const CHARGE: &str = "\0pay";
const SLOT: &str = "\0slot";
const PRINT: &str = "\0print";
const FIELD: &str = "\0field";

/// Adds the functions that a rewritten template calls.
pub fn add_internal_functions(
    template: Template,
    budget: Arc<Budget>,
    string_maps: Arc<StringMaps>,
) -> Template {
    template
        .func(CHARGE, move |arguments: &[Value]| {
            charge(arguments, &budget)
        })
        .func(SLOT, slot)
        .func(PRINT, print)
        .func(FIELD, move |arguments: &[Value]| {
            field_or_zero(arguments, &string_maps)
        })
}

pub struct Rewriter {
    pub mode: Mode,
    pub missing_key: MissingKey,
}

impl Rewriter {
    /// Rewrites a block and all the blocks in it.
    pub fn block(&self, block: &mut ListNode) -> Result<(), Cause> {
        let mut steps = 1 + block.nodes.len();
        for node in &mut block.nodes {
            match node {
                Node::Action(action) => steps += self.action(action)?,
                Node::If(branch) | Node::Range(branch) | Node::With(branch) => {
                    steps += self.pipeline(&mut branch.pipe)?;
                    self.block(&mut branch.body)?;
                    if let Some(else_body) = &mut branch.else_body {
                        self.block(else_body)?;
                    }
                }
                Node::Template(call) => {
                    if let Some(pipe) = &mut call.pipe {
                        steps += self.pipeline(pipe)?;
                    }
                }
                Node::List(inner) => self.block(inner)?,
                Node::Text(_) | Node::Define(_) | Node::Break(_) | Node::Continue(_) => {}
            }
        }
        let pos = block.pos;
        let steps = Expr::Number(pos, Number::Int(steps as i64));
        let pipe = pipeline_of(call(pos, CHARGE, vec![steps]));
        block
            .nodes
            .insert(0, Node::Action(ActionNode { pos, pipe }));
        Ok(())
    }

    /// Returns the action's number of steps.
    fn action(&self, action: &mut ActionNode) -> Result<usize, Cause> {
        let steps = self.pipeline(&mut action.pipe)?;
        // An action that sets a variable prints nothing.
        if action.pipe.decl.is_empty() {
            match self.mode {
                Mode::Text => action
                    .pipe
                    .commands
                    .push(call(action.pos, PRINT, Vec::new())),
                Mode::Patch => print_slot(&mut action.pipe),
            }
        }
        Ok(steps)
    }

    /// Returns the pipeline's number of steps.
    fn pipeline(&self, pipe: &mut PipeNode) -> Result<usize, Cause> {
        let steps = check_pipeline(pipe)?;
        if self.missing_key == MissingKey::ZeroValue {
            read_zeros(pipe);
        }
        Ok(steps)
    }
}

/// Counts a pipeline's steps, and refuses functions that do not exist, as Go does before it runs
/// anything.
fn check_pipeline(pipe: &PipeNode) -> Result<usize, Cause> {
    let is_merge = |command: &CommandNode| {
        matches!(
            function(command),
            "merge" | "mergeOverwrite" | "mustMerge" | "mustMergeOverwrite"
        )
    };
    if pipe.decl.iter().any(|name| name == "$_") && pipe.commands.iter().any(is_merge) {
        return Err(Cause::DiscardedMerge);
    }
    pipe.commands
        .iter()
        .flat_map(|command| &command.args)
        .map(check_expression)
        .sum()
}

fn check_expression(expression: &Expr) -> Result<usize, Cause> {
    match expression {
        Expr::Identifier(_, name) if !functions::names().any(|known| known == name.as_str()) => {
            Err(Cause::UnknownFunction(name.to_string()))
        }
        Expr::Pipe(_, inner) => check_pipeline(inner),
        Expr::Chain(_, inner, _) => check_expression(inner),
        _ => Ok(1),
    }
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
            let parent = std::mem::replace(expression, Expr::Nil(pos));
            let name = Expr::String(pos, name.as_str().into());
            *expression = Expr::Pipe(pos, pipeline_of(call(pos, FIELD, vec![parent, name])));
        }
    }
}

/// Ends a pipeline with [`slot`]. A last `indent` or `nindent` is the author's layout, so it
/// indents the placeholder rather than the value.
fn print_slot(pipe: &mut PipeNode) {
    // A string literal is the author's own text.
    if let [only] = &pipe.commands[..]
        && let [Expr::String(..)] = only.args[..]
    {
        return;
    }
    let pos = pipe.pos;
    let text = |text: &str| Expr::String(pos, text.into());
    // The function and the width, and the value unless that is piped in.
    let indent_args = if pipe.commands.len() > 1 { 2 } else { 3 };
    let is_indent = |last: &mut CommandNode| {
        matches!(function(last), "indent" | "nindent") && last.args.len() == indent_args
    };
    let mut layout = text("");
    let mut width = Expr::Number(pos, Number::Int(0));
    if let Some(indent) = pipe.commands.pop_if(is_indent) {
        layout = text(function(&indent));
        width = indent.args[1].clone();
        if let Some(value) = indent.args.get(2) {
            pipe.commands.push(CommandNode {
                pos,
                args: vec![value.clone()],
            });
        }
    }
    let producer = text(producer(pipe));
    pipe.commands
        .push(call(pos, SLOT, vec![producer, layout, width]));
}

/// The function that gives a pipeline's result, apart from trimming.
fn producer(pipe: &PipeNode) -> &str {
    let is_trim = |command: &CommandNode| function(command) == "trim" && command.args.len() == 1;
    let Some(last) = pipe.commands.iter().rfind(|command| !is_trim(command)) else {
        return "";
    };
    match &last.args[..] {
        [Expr::Pipe(_, inner)] => producer(inner),
        _ => function(last),
    }
}

/// The function that a command calls; empty if it calls none.
fn function(command: &CommandNode) -> &str {
    match command.args.first() {
        Some(Expr::Identifier(_, name)) => name,
        _ => "",
    }
}

fn call(pos: Pos, name: &str, mut args: Vec<Expr>) -> CommandNode {
    args.insert(0, Expr::Identifier(pos, name.into()));
    CommandNode { pos, args }
}

fn pipeline_of(command: CommandNode) -> PipeNode {
    PipeNode {
        pos: command.pos,
        decl: Vec::new(),
        commands: vec![command],
        is_assign: false,
    }
}

/// `CHARGE steps`. Prints nothing.
fn charge(arguments: &[Value], budget: &Budget) -> gotmpl::Result<Value> {
    let steps = arguments
        .first()
        .and_then(Value::as_int)
        .unwrap_or_default();
    budget
        .charge(steps as usize * OVERHEAD)
        .map_err(|limit| TemplateError::Exec(limit.to_string()))?;
    Ok(Value::String("".into()))
}

/// `PRINT value`.
fn print(values: &[Value]) -> gotmpl::Result<Value> {
    let text: String = values.iter().map(functions::output).collect();
    Ok(text.into())
}

/// `FIELD parent name`.
fn field_or_zero(arguments: &[Value], string_maps: &StringMaps) -> gotmpl::Result<Value> {
    match arguments {
        [Value::Map(fields), Value::String(name)] => Ok(fields
            .get(name)
            .cloned()
            .unwrap_or_else(|| string_maps.zero(fields))),
        [parent, name] if *parent != Value::Nil => Err(TemplateError::Exec(format!(
            "can't evaluate field {name} in type {}",
            parent.type_name()
        ))),
        _ => Ok(Value::Nil),
    }
}

/// `SLOT producer layout width value`, where `layout` is `indent`, `nindent` or empty.
fn slot(arguments: &[Value]) -> gotmpl::Result<Value> {
    let invalid = || TemplateError::Exec("indent and nindent take a width from 0 to 1000".into());
    let [Value::String(producer), Value::String(layout), width, value] = arguments else {
        return Err(invalid());
    };
    let Some(width @ 0..=1000) = width.as_int() else {
        return Err(invalid());
    };
    let encoding = match value {
        Value::Float(_) => Encoding::Number,
        _ => Encoding::of(producer),
    };
    let slot = Slot {
        text: functions::output(value),
        encoding,
        indents: !layout.is_empty(),
    };
    let line_end = if &**layout == "nindent" { "\n" } else { "" };
    let margin = " ".repeat(width as usize);
    Ok(Value::String(
        format!("{line_end}{margin}{}", slot.placeholder()).into(),
    ))
}
