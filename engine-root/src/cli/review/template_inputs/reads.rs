//! Which parameters a template reads, as far as its text alone shows. An *action* is the text
//! between `{{` and `}}`.

/// Takes the place of an action that prints.
const PLACEHOLDER: char = '\0';

/// The dotted name of each parameter that a template reads. An empty one means all of them.
pub fn keys(template: &str, is_go_template: bool) -> Vec<String> {
    let actions = template
        .split("{{")
        .skip(1)
        .filter_map(|rest| rest.split("}}").next());
    if !is_go_template {
        return actions
            .filter_map(|action| action.trim().split('[').next())
            .map(Into::into)
            .collect();
    }
    let mut keys = Vec::new();
    let mut is_dot_rebound = false;
    for action in actions {
        let words = words(action);
        for (position, word) in words.iter().enumerate() {
            // Inside `with` or `range`, the dot is what that has already read.
            if is_dot_rebound && *word == "." {
                continue;
            }
            keys.extend(key_at(&words, position));
        }
        is_dot_rebound |= rebinds_dot(&words);
    }
    keys
}

/// The parameter that one word of a Go action reads. After `index`, the quoted words that follow it
/// are part of the name.
fn key_at(words: &[&str], position: usize) -> Option<String> {
    let path = match words[position] {
        "$" => "",
        word => word.trim_start_matches('$').strip_prefix('.')?,
    };
    let mut parts = vec![path];
    if words[..position].ends_with(&["index"]) {
        let following = words[position + 1..].iter();
        parts.extend(following.map_while(|word| word.strip_prefix('"')?.strip_suffix('"')));
    }
    parts.retain(|part| !part.is_empty());
    Some(parts.join("."))
}

fn words(action: &str) -> Vec<&str> {
    let words = action
        .trim_matches('-')
        .split(|c: char| c.is_whitespace() || "()|".contains(c));
    words.filter(|word| !word.is_empty()).collect()
}

fn rebinds_dot(words: &[&str]) -> bool {
    matches!(words, ["with" | "range", ..] | ["else", "with", ..])
}

/// An action that prints.
struct Print {
    /// The action, after those that give its dot and its variables their meaning.
    template: String,
    /// The column to which it indents its output.
    column: Option<usize>,
}

/// A patch's text without its actions, except for a [`PLACEHOLDER`] for each that prints.
fn outline(patch: &str) -> (String, Vec<Print>) {
    let mut text = String::new();
    let mut prints = Vec::new();
    let mut rest = patch;
    // For each open block, the actions that rebind the dot in it.
    let mut blocks = Vec::<String>::new();
    let mut assignments = String::new();
    while let Some((before, after)) = rest.split_once("{{")
        && let Some((action, after)) = after.split_once("}}")
    {
        text.extend(before.chars().filter(|c| *c != PLACEHOLDER));
        rest = after;
        let words = words(action);
        let with_braces = format!("{{{{{action}}}}}");
        let assigns = words.iter().any(|word| *word == "=" || word.contains(":="));
        if assigns {
            assignments += &with_braces;
        }
        let binding = if rebinds_dot(&words) {
            with_braces.as_str()
        } else {
            ""
        };
        match words.first().copied().unwrap_or_default() {
            "if" | "with" | "range" | "define" | "block" => blocks.push(binding.into()),
            "else" => {
                if let Some(block) = blocks.last_mut() {
                    block.push_str(binding);
                }
            }
            "end" => {
                blocks.pop();
            }
            first if assigns || first.starts_with("/*") => {}
            _ => {
                let mut template = blocks.concat();
                if action.contains('$') {
                    template += &assignments;
                }
                template += &with_braces;
                prints.push(Print {
                    template,
                    column: indent_argument(&words),
                });
                text.push(PLACEHOLDER);
            }
        }
    }
    (text + rest, prints)
}

/// The number after `indent` or `nindent`.
fn indent_argument(words: &[&str]) -> Option<usize> {
    let call = words.windows(2).find(|pair| pair[0].ends_with("indent"))?;
    call[1].parse().ok()
}

/// A value that a `templatePatch` prints.
pub struct PatchValue {
    /// Dotted, and without indices.
    pub path: String,
    pub template: String,
}

/// How deeply a key is nested: in brackets and, outside of any, by its column.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Nesting {
    brackets: usize,
    column: usize,
}

/// Each value that a `templatePatch` prints. A patch is not YAML until its branches are taken, so
/// the paths are inferred from columns and brackets.
pub fn in_patch(patch: &str) -> Vec<PatchValue> {
    let (text, prints) = outline(patch);
    let mut prints = prints.into_iter().peekable();
    let mut values = Vec::new();
    let mut open_keys = Vec::<(Nesting, &str)>::new();
    let mut brackets = 0_usize;
    for line in text.lines() {
        let (line, comment) = split_comment(line);
        for (index, part) in line.split_inclusive(['{', '}', '[', ']', ',']).enumerate() {
            let content = part.trim_start_matches([' ', '-']);
            let key = content
                .split_once(':')
                .map(|(key, _)| key.trim().trim_matches(['"', '\'']));
            let starts_entry = index == 0 || brackets > 0;
            if starts_entry && (key.is_some() || content.contains(PLACEHOLDER)) {
                let column = match prints.peek().and_then(|print| print.column) {
                    _ if brackets > 0 => 0,
                    Some(printed_column) if key.is_none() => printed_column,
                    _ => part.len() - content.len(),
                };
                let nesting = Nesting { brackets, column };
                open_keys.retain(|(outer, _)| *outer < nesting);
                if let Some(key) = key {
                    open_keys.push((nesting, key));
                }
            }
            let path: Vec<_> = open_keys.iter().map(|(_, key)| *key).collect();
            for print in prints.by_ref().take(part.matches(PLACEHOLDER).count()) {
                values.push(PatchValue {
                    path: path.join("."),
                    template: print.template,
                });
            }
            if part.ends_with(['{', '[']) {
                brackets += 1;
            } else if part.ends_with(['}', ']']) {
                brackets = brackets.saturating_sub(1);
            }
        }
        for _ in comment.matches(PLACEHOLDER) {
            prints.next();
        }
    }
    values
}

/// A line of YAML, and its comment.
fn split_comment(line: &str) -> (&str, &str) {
    if line.starts_with('#') {
        return ("", line);
    }
    line.split_at(line.find(" #").unwrap_or(line.len()))
}
