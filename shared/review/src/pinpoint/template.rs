//! Lines in a chart's template, which is no YAML until it is rendered.

/// The line of the deepest key of `message`'s opening path that the template spells out, in its
/// first object of `kind`.
pub fn line(text: &str, kind: &str, message: &str) -> u32 {
    let lines: Vec<_> = text.lines().collect();
    let names_kind = |line: &&str| {
        line.strip_prefix("kind:")
            .is_some_and(|it| it.trim().trim_matches(['"', '\'']) == kind)
    };
    let Some(mut at) = lines.iter().position(names_kind) else {
        return 1;
    };
    let mut start = lines[..at]
        .iter()
        .rposition(|line| line.starts_with("---"))
        .map_or(0, |index| index + 1);
    let mut depth = None;
    let path = message.split([' ', ':']).next().unwrap_or_default();
    for key in path.split('.').filter_map(|step| step.split('[').next()) {
        let entries = lines
            .iter()
            .enumerate()
            .skip(start)
            .take_while(|(_, line)| !line.starts_with("---"));
        let entries =
            entries.map(|(index, line)| (index, line.trim_start_matches([' ', '-']), line.len()));
        let entries =
            entries.filter(|(_, entry, _)| !entry.is_empty() && !entry.starts_with(['{', '#']));
        let entries =
            entries.map(|(index, entry, length)| (index, entry, Some(length - entry.len())));
        let mut inner = entries
            .take_while(|(.., indent)| *indent > depth)
            .peekable();
        let level = inner.peek().and_then(|(.., indent)| *indent);
        let is_key = |entry: &str| {
            entry
                .strip_prefix(key)
                .is_some_and(|rest| rest.starts_with(':'))
        };
        let Some((index, ..)) = inner.find(|(_, entry, indent)| *indent == level && is_key(entry))
        else {
            break;
        };
        (at, start, depth) = (index, index + 1, level);
    }
    u32::try_from(at + 1).unwrap_or(1)
}
