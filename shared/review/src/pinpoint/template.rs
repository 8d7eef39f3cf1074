//! Lines in a chart's template, which is not YAML until it is rendered.

/// A line that holds neither a comment nor only a template action.
struct Entry<'a> {
    /// From 0.
    index: usize,
    indent: usize,
    /// Without its indentation and any list marker.
    text: &'a str,
}

/// The line of the deepest key of `message`'s opening path that the template spells out, in its
/// first object of `kind`.
pub fn line(text: &str, kind: &str, message: &str) -> u32 {
    let lines: Vec<_> = text.lines().collect();
    let Some(mut found) = lines.iter().position(|line| names_kind(line, kind)) else {
        return 1;
    };
    let entries = entries_of_document(&lines, found);
    let mut block = &entries[..];
    let path = message.split([' ', ':']).next().unwrap_or_default();
    for key in path.split('.').filter_map(|step| step.split('[').next()) {
        let Some(position) = find_key(block, key) else {
            break;
        };
        found = block[position].index;
        block = children(block, position);
    }
    u32::try_from(found + 1).unwrap_or(1)
}

fn names_kind(line: &str, kind: &str) -> bool {
    line.strip_prefix("kind:")
        .is_some_and(|value| value.trim().trim_matches(['"', '\'']) == kind)
}

/// The entries of the YAML document that the line at `inside` belongs to.
fn entries_of_document<'a>(lines: &[&'a str], inside: usize) -> Vec<Entry<'a>> {
    let separator = lines[..inside]
        .iter()
        .rposition(|line| line.starts_with("---"));
    let start = separator.map_or(0, |index| index + 1);
    let mut entries = Vec::new();
    for (index, line) in lines.iter().enumerate().skip(start) {
        if line.starts_with("---") {
            break;
        }
        let text = line.trim_start_matches([' ', '-']);
        if !text.is_empty() && !text.starts_with(['{', '#']) {
            entries.push(Entry {
                index,
                indent: line.len() - text.len(),
                text,
            });
        }
    }
    entries
}

/// The position of a key among the entries that are indented as the block's first is.
fn find_key(block: &[Entry], key: &str) -> Option<usize> {
    let indent = block.first()?.indent;
    block.iter().position(|entry| {
        entry.indent == indent
            && entry
                .text
                .strip_prefix(key)
                .is_some_and(|rest| rest.starts_with(':'))
    })
}

/// The entries that are nested in the one at `position`.
fn children<'b, 'a>(block: &'b [Entry<'a>], position: usize) -> &'b [Entry<'a>] {
    let indent = block[position].indent;
    let following = &block[position + 1..];
    let count = following
        .iter()
        .take_while(|entry| entry.indent > indent)
        .count();
    &following[..count]
}
