//! The files that a glob in `helm.valueFiles` finds. A later file wins, so their order must be Argo
//! CD's.
//!
//! The glob is followed one part at a time, through each folder in the order of its names. So
//! `**/*.yaml` gives a folder's own files before those of its subfolders. What a part with braces
//! finds is sorted by path.

use regex::Regex;
use tandem_manifest::{Problem, code};

use crate::{
    EntryKind,
    render::{
        glob::{self, Error, MAX_PARTS},
        invalid_option,
        paths::{Paths, join, origin},
    },
};

const MAX_VISITS: usize = 500_000;
const MAX_DEPTH: usize = 64;

/// The part of a glob between two slashes.
enum Part {
    /// `**`.
    Everything,
    Name(Regex),
    /// One list of parts for each expansion of its braces, which may contain slashes.
    Choice(Vec<Vec<Part>>),
}

#[derive(Clone)]
struct Match {
    /// The path by which the glob reached it.
    path: String,
    /// Its path with links resolved, if it is a folder.
    folder: Option<String>,
}

/// The paths of the files that `pattern` matches, from the root of the tree.
pub(super) fn files(paths: &Paths, pattern: &str) -> Result<Vec<String>, Problem> {
    let invalid = |error| {
        invalid_option(format!(
            "an entry of helm.valueFiles is not a valid glob: {error}"
        ))
        .at(origin(pattern))
    };
    let parts = parse(pattern).map_err(invalid)?;
    let sorts_across_folders = pattern
        .match_indices("**")
        .any(|(offset, _)| offset + 3 < pattern.len());
    let mut search = Search {
        paths,
        pattern,
        sorts_across_folders,
        visits: 0,
    };
    let found = search.follow(
        &parts,
        Match {
            path: String::new(),
            folder: Some(String::new()),
        },
    )?;
    Ok(found
        .into_iter()
        .filter(|found| found.folder.is_none())
        .map(|found| found.path)
        .collect())
}

fn parse(pattern: &str) -> Result<Vec<Part>, Error> {
    glob::check_length(pattern)?;
    let mut count = 0;
    let mut plain = |text: &str| {
        count += 1;
        match text {
            _ if count > MAX_PARTS => Err(Error::TooManyParts),
            "**" => Ok(Part::Everything),
            name => glob::name(name).map(Part::Name),
        }
    };
    let mut parts = Vec::new();
    for text in split(pattern, '/')? {
        if syntax_characters(text).all(|(_, character)| character != '{') {
            parts.push(plain(text)?);
            continue;
        }
        let mut choices = Vec::new();
        for expansion in expand_braces(text)? {
            let names = split(&expansion, '/')?
                .into_iter()
                .filter(|name| !name.is_empty());
            choices.push(names.map(&mut plain).collect::<Result<_, _>>()?);
        }
        parts.push(Part::Choice(choices));
    }
    Ok(parts)
}

/// The characters that are neither escaped nor in a class, with their offsets.
fn syntax_characters(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut found = Vec::new();
    let mut is_in_class = false;
    let mut characters = text.char_indices();
    while let Some((offset, character)) = characters.next() {
        match character {
            '\\' => {
                characters.next();
            }
            '[' => is_in_class = true,
            ']' => is_in_class = false,
            _ if is_in_class => {}
            _ => found.push((offset, character)),
        }
    }
    found.into_iter()
}

/// Splits at each `separator` that is outside braces.
fn split(text: &str, separator: char) -> Result<Vec<&str>, Error> {
    let mut pieces = Vec::new();
    let mut start = 0;
    let mut depth = 0_usize;
    for (offset, character) in syntax_characters(text) {
        match character {
            '{' => depth += 1,
            '}' => depth = depth.checked_sub(1).ok_or(Error::UnpairedBrace)?,
            _ if character == separator && depth == 0 => {
                pieces.push(&text[start..offset]);
                start = offset + 1;
            }
            _ => {}
        }
    }
    pieces.push(&text[start..]);
    if depth == 0 {
        Ok(pieces)
    } else {
        Err(Error::UnpairedBrace)
    }
}

/// Every pattern that the braces expand to.
fn expand_braces(text: &str) -> Result<Vec<String>, Error> {
    let mut open = vec![text.to_owned()];
    let mut done = Vec::new();
    while let Some(text) = open.pop() {
        let Some((start, _)) = syntax_characters(&text).find(|(_, character)| *character == '{')
        else {
            done.push(text);
            continue;
        };
        let end = closing_brace(&text)
            .filter(|end| *end > start)
            .ok_or(Error::UnpairedBrace)?;
        let choices = split(&text[start + 1..end], ',')?;
        if open.len() + done.len() + choices.len() > MAX_PARTS {
            return Err(Error::TooManyParts);
        }
        open.extend(
            choices
                .into_iter()
                .map(|choice| [&text[..start], choice, &text[end + 1..]].concat()),
        );
    }
    Ok(done)
}

/// The offset of the first `}` at which as many braces have been closed as opened.
fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 0;
    for (offset, character) in syntax_characters(text) {
        match character {
            '{' => depth += 1,
            '}' if depth == 1 => return Some(offset),
            '}' => depth -= 1,
            _ => {}
        }
    }
    None
}

struct Search<'a> {
    paths: &'a Paths,
    pattern: &'a str,
    /// With a `**` before the glob's end, Argo CD sorts what braces find in all folders as one
    /// list.
    sorts_across_folders: bool,
    visits: usize,
}

impl Search<'_> {
    fn follow(&mut self, parts: &[Part], start: Match) -> Result<Vec<Match>, Problem> {
        let mut found = vec![start];
        for part in parts {
            let mut next = Vec::new();
            for folder in found.into_iter().filter(|found| found.folder.is_some()) {
                match part {
                    Part::Everything => self.descend(folder, &mut next)?,
                    Part::Name(glob) => {
                        next.extend(self.inside(&folder, |name| glob.is_match(name))?)
                    }
                    Part::Choice(choices) => {
                        let mut chosen = Vec::new();
                        for parts in choices {
                            self.visit(1)?;
                            chosen.extend(self.follow(parts, folder.clone())?);
                        }
                        next.extend(sorted(chosen));
                    }
                }
            }
            found = if self.sorts_across_folders && matches!(part, Part::Choice(_)) {
                sorted(next)
            } else {
                next
            };
        }
        Ok(found)
    }

    /// Adds `top` and all that is below it.
    fn descend(&mut self, top: Match, found: &mut Vec<Match>) -> Result<(), Problem> {
        if top.path.matches('/').count() > MAX_DEPTH {
            return Err(self.too_large());
        }
        let inside = self.inside(&top, |_| true)?;
        found.push(top);
        for entry in inside {
            self.descend(entry, found)?;
        }
        Ok(())
    }

    fn inside(
        &mut self,
        parent: &Match,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<Match>, Problem> {
        let Some(real) = &parent.folder else {
            return Ok(Vec::new());
        };
        let entries = self.paths.entries(real)?;
        self.visit(entries.len() + 1)?;
        let wanted = entries.iter().filter(|entry| is_wanted(&entry.name));
        let found = wanted.map(|entry| {
            let folder = match entry.kind {
                EntryKind::File => None,
                EntryKind::Folder => Some(join(real, &entry.name)),
                // A bad link counts as a file, so that it is an error only if the glob ends on it.
                EntryKind::Link => match self.paths.find(real, &entry.name) {
                    Ok(Some(target)) if target.is_folder => Some(target.path),
                    _ => None,
                },
            };
            Match {
                path: join(&parent.path, &entry.name),
                folder,
            }
        });
        Ok(found.collect())
    }

    fn visit(&mut self, count: usize) -> Result<(), Problem> {
        self.visits += count;
        if self.visits > MAX_VISITS {
            Err(self.too_large())
        } else {
            Ok(())
        }
    }

    fn too_large(&self) -> Problem {
        let message = "a glob in helm.valueFiles goes through too many names, or a loop of \
                       symbolic links; narrow it";
        Problem::new(code::TOO_LARGE, message).at(origin(self.pattern))
    }
}

fn sorted(mut found: Vec<Match>) -> Vec<Match> {
    found.sort_by(|a, b| a.path.cmp(&b.path));
    found.dedup_by(|a, b| a.path == b.path);
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fuzzed_glob_is_refused_or_parsed() {
        tandem_fuzz::text(&["envs/{a,b/{c,é}}/**/[!a-c{]?\\*.yaml"], |text| {
            parse(text).is_ok()
        });
        for bad in [
            "{a/*",
            "a}/*",
            "[a/*",
            &"{a,b}".repeat(40),
            &"*/".repeat(MAX_PARTS + 1),
        ] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
