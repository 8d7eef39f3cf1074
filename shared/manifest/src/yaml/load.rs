//! Builds one document's value from the parser's events, within the limits on depth and memory.

use std::{borrow::Cow, collections::HashMap};

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, StrInput, Tag};
use serde_json::{Map, Value};

use super::{
    Budget, Document, Error, Lines, MAX_COPIED_BYTES, MAX_DEPTH,
    scalar::{self, Scalar},
    split::Chunk,
};
use crate::code;

/// Roughly the memory that any value uses, and the extra memory that a mapping uses.
const VALUE_BYTES: usize = 64;
const MAPPING_BYTES: usize = 512;
/// Each comment directly after a quote or bracket means parsing the document once more.
const MAX_UNSPACED_COMMENTS: usize = 32;

/// The chunk's document, unless it is empty.
pub(super) fn document(chunk: &Chunk, budget: &mut Budget) -> Result<Option<Document>, Error> {
    let mut text = Cow::from(&*chunk.text);
    let mut repairs = 0;
    loop {
        let error = match Loader::new(&text, chunk.lines_before, budget).document() {
            Ok(document) => return Ok(document),
            Err(Stop::Invalid(error)) => return Err(error),
            Err(Stop::Scan(error)) => error,
        };
        match unspaced_comment(&text, &error) {
            Some(offset) if repairs < MAX_UNSPACED_COMMENTS => text.to_mut().insert(offset, ' '),
            _ => return Err(explain(&error, &text, chunk.lines_before)),
        }
        repairs += 1;
    }
}

/// Where the parser stopped at a comment with no space before it, as in `"x"# note`, which
/// `kubectl` accepts.
fn unspaced_comment(text: &str, error: &ScanError) -> Option<usize> {
    let offset = error.marker().byte_offset()?;
    if !matches!(error.kind(), ErrorKind::CommentNotSeparated) {
        return None;
    }
    text.get(offset..)?.starts_with('#').then_some(offset)
}

/// Explains a line that has easily overlooked characters pasted from a web page or a chat.
fn paste_error(line: &str) -> Option<&'static str> {
    if line.starts_with("```") {
        return Some("invalid YAML: this line is a Markdown code fence; remove it");
    }
    let is_misplaced =
        line.trim_start_matches([' ', '-']).starts_with('\u{a0}') || line.contains(":\u{a0}");
    if is_misplaced {
        return Some(
            "invalid YAML: this line has a no-break space (U+00A0); replace it with a plain space",
        );
    }
    None
}

fn explain(error: &ScanError, text: &str, lines_before: u32) -> Error {
    // The parser may only fail on the following line, so check the previous line too.
    let nearby = text
        .lines()
        .zip(lines_before + 1..)
        .skip(error.marker().line().saturating_sub(2))
        .take(error.marker().line().min(2));
    for (text, line) in nearby {
        if let Some(cause) = paste_error(text) {
            return Error::syntax(line, cause);
        }
    }
    let line = lines_before + error.marker().line() as u32;
    let cause = match error.kind() {
        ErrorKind::RecursionLimitExceeded => return too_deep(line),
        // The parser's own message shows the character.
        ErrorKind::UnexpectedCharacter { .. } => {
            "a character is not allowed here; quote the value".into()
        }
        ErrorKind::UnknownAnchor => {
            "an alias names no anchor in this document; quote a value that starts with *".into()
        }
        ErrorKind::MappingValueNotAllowed => {
            "a colon is not allowed here; check the indentation, or quote the value".into()
        }
        _ => error.info(),
    };
    Error::syntax(
        line,
        format!(
            "invalid YAML at column {}: {cause}",
            error.marker().col() + 1
        ),
    )
}

fn too_deep(line: u32) -> Error {
    Error::new(
        code::TOO_LARGE,
        line,
        format!("values are nested more than {MAX_DEPTH} deep"),
    )
}

/// Why loading a document stopped.
enum Stop {
    /// The parser rejected the text.
    Scan(ScanError),
    /// The text parses, but exceeds a limit or has no JSON form.
    Invalid(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Invalid(error)
    }
}

/// A finished node. A scalar keeps its type until it is known to be a key or a value.
#[derive(Clone)]
enum Content {
    Scalar(Scalar),
    MergeKey,
    Collection(Value),
}

#[derive(Clone)]
struct Node {
    content: Content,
    /// The estimated memory of the node and everything in it.
    bytes: usize,
    /// How many levels of collections it has; 0 for a scalar.
    height: usize,
}

impl Node {
    fn into_value(self, line: u32) -> Result<Value, Error> {
        match self.content {
            Content::Scalar(scalar) => scalar
                .into_value()
                .map_err(|error| Error::syntax(line, error.to_string())),
            Content::MergeKey => Ok("<<".into()),
            Content::Collection(value) => Ok(value),
        }
    }
}

struct Loader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    lines_before: u32,
    budget: &'a mut Budget,
    anchors: HashMap<usize, Node>,
    copied: usize,
}

impl<'a> Loader<'a> {
    fn new(text: &'a str, lines_before: u32, budget: &'a mut Budget) -> Self {
        let mut options = granit_parser::Options::default();
        options.set_emit_comments(false);
        let parser = Parser::new_from_str_with_options(text, options);
        Self {
            parser,
            lines_before,
            budget,
            anchors: HashMap::new(),
            copied: 0,
        }
    }

    fn document(mut self) -> Result<Option<Document>, Stop> {
        let mut first: Option<Document> = None;
        loop {
            match self.next()? {
                (Event::StreamEnd { .. }, _) => return Ok(first),
                (event, line) if event.is_node() => {
                    let (node, lines) = self.node(event, line, 0)?;
                    match (node.into_value(line)?, &mut first) {
                        (Value::Null, _) => {}
                        (value, None) => {
                            first = Some(Document {
                                value,
                                lines,
                                dropped_line: None,
                            })
                        }
                        (_, Some(first)) => {
                            first.dropped_line.get_or_insert(line);
                        }
                    }
                }
                _ => {}
            }
        }
    }

    fn next(&mut self) -> Result<(Event<'a>, u32), Stop> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, self.lines_before + span.start.line() as u32)),
            Some(Err(error)) => Err(Stop::Scan(error)),
            None => Err(Error::syntax(
                self.lines_before + 1,
                "invalid YAML: the document ends early",
            )
            .into()),
        }
    }

    /// The node that `event` opens, inside `depth` collections.
    fn node(&mut self, event: Event<'a>, line: u32, depth: usize) -> Result<(Node, Lines), Stop> {
        let anchor = event.anchor_id();
        let (node, lines) = match event {
            Event::Alias { anchor_id, .. } => {
                return Ok((self.alias(anchor_id, line, depth)?, Lines::leaf(line)));
            }
            Event::Scalar {
                value, style, tag, ..
            } => {
                let content = scalar_content(&value, style, tag.as_deref())
                    .map_err(|error| Error::syntax(line, error.to_string()))?;
                let bytes = VALUE_BYTES + value.len();
                self.budget.charge(bytes, line)?;
                let node = Node {
                    content,
                    bytes,
                    height: 0,
                };
                (node, Lines::leaf(line))
            }
            _ if depth == MAX_DEPTH => return Err(too_deep(line).into()),
            Event::SequenceStart { .. } => self.list(line, depth + 1)?,
            Event::MappingStart { .. } => self.mapping(line, depth + 1)?,
            _ => return Err(Error::syntax(line, "invalid YAML: a value is missing").into()),
        };
        if let Some(anchor) = anchor {
            self.charge_copy(node.bytes, line)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok((node, lines))
    }

    fn alias(&mut self, anchor: usize, line: u32, depth: usize) -> Result<Node, Error> {
        let Some(&Node { bytes, height, .. }) = self.anchors.get(&anchor) else {
            return Err(Error::syntax(
                line,
                "an alias is inside the value that it names",
            ));
        };
        if depth + height > MAX_DEPTH {
            return Err(too_deep(line));
        }
        self.charge_copy(bytes, line)?;
        Ok(self.anchors[&anchor].clone())
    }

    fn charge_copy(&mut self, bytes: usize, line: u32) -> Result<(), Error> {
        self.copied += bytes;
        if self.copied > MAX_COPIED_BYTES {
            let message = format!(
                "the document's aliases expand to over {} MiB",
                MAX_COPIED_BYTES >> 20
            );
            return Err(Error::new(code::TOO_LARGE, line, message));
        }
        self.budget.charge(bytes, line)
    }

    fn list(&mut self, line: u32, depth: usize) -> Result<(Node, Lines), Stop> {
        let mut items = Vec::new();
        let mut children = Vec::new();
        let mut bytes = VALUE_BYTES;
        let mut height = 1;
        self.budget.charge(bytes, line)?;
        loop {
            let (event, item_line) = self.next()?;
            if matches!(event, Event::SequenceEnd { .. }) {
                let node = Node {
                    content: Content::Collection(items.into()),
                    bytes,
                    height,
                };
                let lines = Lines {
                    line,
                    children,
                    is_list: true,
                };
                return Ok((node, lines));
            }
            let (item, lines) = self.node(event, item_line, depth)?;
            bytes += item.bytes;
            height = height.max(item.height + 1);
            items.push(item.into_value(item_line)?);
            children.push((Box::default(), lines));
        }
    }

    fn mapping(&mut self, line: u32, depth: usize) -> Result<(Node, Lines), Stop> {
        let mut fields = Map::new();
        let mut children = Vec::new();
        let mut bytes = MAPPING_BYTES;
        let mut height = 1;
        self.budget.charge(bytes, line)?;
        loop {
            let (event, key_line) = self.next()?;
            if matches!(event, Event::MappingEnd { .. }) {
                let node = Node {
                    content: Content::Collection(fields.into()),
                    bytes,
                    height,
                };
                let lines = Lines {
                    line,
                    children,
                    is_list: false,
                };
                return Ok((node, lines));
            }
            let (key, _) = self.node(event, key_line, depth)?;
            let (event, value_line) = self.next()?;
            let (value, lines) = self.node(event, value_line, depth)?;
            bytes += key.bytes + value.bytes;
            height = height.max(value.height + 1);
            let value = value.into_value(value_line)?;
            let invalid = |cause: &str| Error::syntax(key_line, cause);
            match key.content {
                Content::MergeKey => merge(&mut fields, value).map_err(invalid)?,
                Content::Scalar(key) => {
                    let key = key
                        .into_key()
                        .map_err(|error| invalid(&error.to_string()))?;
                    let lines = Lines {
                        line: key_line,
                        ..lines
                    };
                    children.push((key.as_str().into(), lines));
                    fields.insert(key, value);
                }
                Content::Collection(_) => {
                    let cause = "a key is a list or a mapping; quote a value that starts with {{";
                    return Err(invalid(cause).into());
                }
            }
        }
    }
}

fn scalar_content(
    text: &str,
    style: ScalarStyle,
    tag: Option<&Tag>,
) -> Result<Content, scalar::Error> {
    let tag = tag.map(|tag| {
        tag.suffix_in_namespace("tag:yaml.org,2002:")
            .unwrap_or_default()
    });
    Ok(match (tag.as_deref(), style) {
        (None, ScalarStyle::Plain { .. }) | (Some("merge"), _) if text == "<<" => Content::MergeKey,
        (None, ScalarStyle::Plain { .. }) => {
            Content::Scalar(Scalar::typed(text).unwrap_or_else(|| Scalar::Text(text.into())))
        }
        (None, _) => Content::Scalar(Scalar::Text(text.into())),
        (Some(tag), _) => Content::Scalar(Scalar::tagged(tag, text)?),
    })
}

/// As in `kubectl`, a merge overwrites the keys written before it, and the first of several sources
/// wins.
fn merge(fields: &mut Map<String, Value>, sources: Value) -> Result<(), &'static str> {
    let sources = match sources {
        Value::Array(sources) => sources,
        source => vec![source],
    };
    for source in sources.into_iter().rev() {
        let Value::Object(source) = source else {
            return Err("<< needs a mapping or a list of mappings");
        };
        fields.extend(source);
    }
    Ok(())
}
