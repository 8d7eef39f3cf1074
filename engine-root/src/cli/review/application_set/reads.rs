//! What templates read, told from their text alone.

/// Stands for an action that prints.
const SLOT: char = '\0';

/// The dotted name of each parameter that a template reads. An empty one stands for all of them.
pub fn keys(template: &str, is_go: bool) -> Vec<String> {
    let actions = template
        .split("{{")
        .skip(1)
        .filter_map(|rest| rest.split("}}").next());
    if !is_go {
        return actions
            .filter_map(|tag| tag.trim().split('[').next())
            .map(Into::into)
            .collect();
    }
    let mut keys = Vec::new();
    let mut is_rebound = false;
    for action in actions {
        let words = words(action);
        for (index, word) in words.iter().enumerate() {
            let path = if *word == "$" {
                Some("")
            } else {
                word.trim_start_matches('$').strip_prefix('.')
            };
            // Inside `with` or `range`, the dot is what that has read.
            let Some(path) = path.filter(|_| !(is_rebound && *word == ".")) else {
                continue;
            };
            let indices = if words[..index].ends_with(&["index"]) {
                &words[index + 1..]
            } else {
                &[]
            };
            let names = indices
                .iter()
                .map_while(|word| word.strip_prefix('"')?.strip_suffix('"'));
            keys.push(
                Vec::from_iter(
                    [path]
                        .into_iter()
                        .chain(names)
                        .filter(|name| !name.is_empty()),
                )
                .join("."),
            );
        }
        is_rebound |= rebinds(&words);
    }
    keys
}

fn words(action: &str) -> Vec<&str> {
    let words = action
        .trim_matches('-')
        .split(|c: char| c.is_whitespace() || "()|".contains(c));
    words.filter(|word| !word.is_empty()).collect()
}

fn rebinds(words: &[&str]) -> bool {
    matches!(words, ["with" | "range", ..] | ["else", "with", ..])
}

/// An action that prints.
struct Print {
    /// The action, after those that give its dot and its variables their meaning.
    template: String,
    /// The column to which it indents its output.
    column: Option<usize>,
}

/// A patch's text without its actions, but for a [`SLOT`] for each that prints.
fn outline(patch: &str) -> (String, Vec<Print>) {
    let mut text = String::new();
    let mut prints = Vec::new();
    let mut rest = patch;
    let mut blocks = Vec::<String>::new();
    let mut variables = String::new();
    while let Some((before, after)) = rest.split_once("{{")
        && let Some((action, after)) = after.split_once("}}")
    {
        let words = words(action);
        let whole = format!("{{{{{action}}}}}");
        text.extend(before.chars().filter(|c| *c != SLOT));
        rest = after;
        let assigns = words.iter().any(|word| *word == "=" || word.contains(":="));
        variables.extend(assigns.then_some(whole.as_str()));
        let binding = if rebinds(&words) { whole.as_str() } else { "" };
        match words.first().copied().unwrap_or_default() {
            "if" | "with" | "range" | "define" | "block" => blocks.push(binding.into()),
            "else" => blocks
                .last_mut()
                .into_iter()
                .for_each(|block| block.push_str(binding)),
            "end" => drop(blocks.pop()),
            first if assigns || first.starts_with("/*") => {}
            _ => {
                let variables = if action.contains('$') {
                    variables.as_str()
                } else {
                    ""
                };
                let column = words
                    .windows(2)
                    .find(|pair| pair[0].ends_with("indent"))
                    .and_then(|it| it[1].parse().ok());
                prints.push(Print {
                    template: format!("{}{variables}{whole}", blocks.concat()),
                    column,
                });
                text.push(SLOT);
            }
        }
    }
    (text + rest, prints)
}

/// Each value that a `templatePatch` prints: its dotted path without indices, and its template. A
/// patch is no YAML until its branches are taken, so the path is told from columns and brackets.
pub fn in_patch(patch: &str) -> Vec<(String, String)> {
    let (text, prints) = outline(patch);
    let mut prints = prints.into_iter().peekable();
    let mut found = Vec::new();
    // Each open key, with its depth in brackets and, outside of any, its column.
    let mut open = Vec::<((usize, usize), &str)>::new();
    let mut depth = 0_usize;
    for line in text.lines() {
        let (line, comment) = line.split_at(if line.starts_with('#') {
            0
        } else {
            line.find(" #").unwrap_or(line.len())
        });
        for (index, part) in line.split_inclusive(['{', '}', '[', ']', ',']).enumerate() {
            let content = part.trim_start_matches([' ', '-']);
            let key = content
                .split_once(':')
                .map(|(key, _)| key.trim().trim_matches(['"', '\'']));
            if (key.is_some() || content.contains(SLOT)) && (index == 0 || depth > 0) {
                let indented = prints
                    .peek()
                    .and_then(|print| print.column)
                    .filter(|_| key.is_none());
                let rank = (
                    depth,
                    if depth > 0 {
                        0
                    } else {
                        indented.unwrap_or(part.len() - content.len())
                    },
                );
                open.retain(|(outer, _)| *outer < rank);
                open.extend(key.map(|key| (rank, key)));
            }
            let path = Vec::from_iter(open.iter().map(|(_, key)| *key)).join(".");
            found.extend(
                prints
                    .by_ref()
                    .take(part.matches(SLOT).count())
                    .map(|print| (path.clone(), print.template)),
            );
            depth = (depth + usize::from(part.ends_with(['{', '['])))
                .saturating_sub(part.ends_with(['}', ']']).into());
        }
        prints
            .by_ref()
            .take(comment.matches(SLOT).count())
            .for_each(drop);
    }
    found
}
