//! Rewrites the actions of a Go template. Text, comments, string literals and line numbers stay as
//! they are.

/// The template that answers a `lookup`, given its arguments as a list.
pub(super) const LOOKUP: &str = "tandem.lookup";
/// The template that rewrites the text which a chart gives to `tpl`.
pub(super) const TPL: &str = "tandem.tpl";
/// The API that Helm is given just before those that a chart is to see. A chart in `helmCharts`
/// with its own `apiVersions` lacks it.
pub const SERVED: &str = "tandem.gitops/served";

/// Every field of a date and of a time of day differs after this long.
const LATER: &str = "+9601h1m1s";
const MAX_DEPTH: usize = 100;

/// What to change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Rewrites {
    /// `lookup` reads the answers that the engine has recorded.
    pub lookup: bool,
    /// `.Capabilities.APIVersions` is limited to this many entries, which follow [`SERVED`]. Helm's
    /// built-in list comes before it.
    pub api_versions: Option<usize>,
    /// As [`Caller::comparison`](crate::render::Caller::comparison) says.
    pub comparison: bool,
    /// `keys` gives its result in order. Helm's order is random, which would make it look
    /// generated.
    pub sorted_keys: bool,
}

impl Rewrites {
    /// An action that cannot be parsed is left for Helm to report.
    pub fn apply(self, template: &[u8]) -> Vec<u8> {
        let mut parser = Parser {
            rewrites: self,
            rest: template,
        };
        let mut output = Vec::with_capacity(template.len());
        while let Some(start) = find(parser.rest, b"{{") {
            output.extend(parser.take(start + 2));
            let action = parser.rest;
            match parser.action() {
                Some(rewritten) => output.extend(rewritten),
                None => {
                    parser.rest = action;
                    break;
                }
            }
        }
        output.extend(parser.rest);
        output
    }
}

struct Parser<'a> {
    rewrites: Rewrites,
    rest: &'a [u8],
}

impl<'a> Parser<'a> {
    fn take(&mut self, length: usize) -> &'a [u8] {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    /// Reads from after `{{` to before `}}`.
    fn action(&mut self) -> Option<Vec<u8>> {
        let trimmed = self
            .rest
            .strip_prefix(b"-")
            .unwrap_or(self.rest)
            .trim_ascii_start();
        if trimmed.starts_with(b"/*") {
            return Some(self.take(find(self.rest, b"*/")?).to_vec());
        }
        self.pipeline(0)
    }

    /// Reads up to the `)` or the end of the action.
    fn pipeline(&mut self, depth: usize) -> Option<Vec<u8>> {
        let mut output = Vec::new();
        // The function that the current command's result is piped through.
        let mut filter = None;
        let mut after_tpl = false;
        loop {
            let next = *self.rest.first()?;
            let ends =
                next == b')' || self.rest.starts_with(b"}}") || self.rest.starts_with(b"-}}");
            if (ends || next == b'|')
                && let Some(filter) = filter.take()
            {
                output.extend(format!(" | {filter} ").bytes());
            }
            if ends {
                return Some(output);
            }
            if next.is_ascii_whitespace() || b"|,:=".contains(&next) {
                output.extend(self.take(1));
                if next == b'|' {
                    after_tpl = false;
                }
                continue;
            }
            let operand = self.operand(depth)?;
            if after_tpl {
                output.extend([format!("(include \"{TPL}\" ").as_bytes(), &operand, b")"].concat());
            } else if self.rewrites.lookup && operand == b"lookup" {
                output.extend(b"list");
                // Unlike JSON and YAML, TOML gives integers as `lookup` does, and not as floats.
                filter = Some(format!("include \"{LOOKUP}\" | fromToml"));
            } else if self.rewrites.sorted_keys && operand == b"keys" {
                output.extend(&operand);
                filter = Some("sortAlpha".into());
            } else if self.rewrites.comparison && operand == b"randBytes" {
                output.extend(b"randAlphaNum");
                filter = Some("b64enc".into());
            } else {
                output.extend(&operand);
            }
            after_tpl = operand == b"tpl";
        }
    }

    fn operand(&mut self, depth: usize) -> Option<Vec<u8>> {
        let operand = match *self.rest.first()? {
            quote @ (b'"' | b'\'' | b'`') => return self.literal(quote).map(<[u8]>::to_vec),
            b'(' if depth < MAX_DEPTH => {
                self.take(1);
                let inner = self.pipeline(depth + 1)?;
                self.rest = self.rest.strip_prefix(b")")?;
                let fields = if self.rest.starts_with(b".") {
                    self.word()?
                } else {
                    &[]
                };
                [b"(", inner.as_slice(), b")", fields].concat()
            }
            _ => {
                let word = self.word()?;
                if self.rewrites.comparison {
                    for_comparison(word)
                } else {
                    word.to_vec()
                }
            }
        };
        match self.rewrites.api_versions {
            Some(count) => Some(only_served(operand, count)),
            None => Some(operand),
        }
    }

    fn word(&mut self) -> Option<&'a [u8]> {
        let length = self
            .rest
            .iter()
            .position(|byte| byte.is_ascii_whitespace() || b"()|,:=\"'`}".contains(byte))?;
        if length == 0 {
            return None;
        }
        Some(self.take(length))
    }

    fn literal(&mut self, quote: u8) -> Option<&'a [u8]> {
        let mut length = 1;
        loop {
            match *self.rest.get(length)? {
                b'\\' if quote != b'`' => length += 2,
                byte if byte == quote => return Some(self.take(length + 1)),
                _ => length += 1,
            }
        }
    }
}

fn for_comparison(word: &[u8]) -> Vec<u8> {
    match (word, word.strip_prefix(b"now")) {
        (b"randAscii", _) => b"randAlphaNum".to_vec(),
        (b"bcrypt", _) => b"print".to_vec(),
        (b"htpasswd", _) => b"printf \"%s:%s\"".to_vec(),
        (_, Some(fields @ ([] | [b'.', ..]))) => {
            [format!("(now | dateModify \"{LATER}\")").as_bytes(), fields].concat()
        }
        _ => word.to_vec(),
    }
}

/// A slice of Helm's list keeps its type, and so its method `Has`. A chart's own field of that name
/// is left alone.
fn only_served(operand: Vec<u8>, count: usize) -> Vec<u8> {
    const FIELD: &str = ".APIVersions";
    let Ok(text) = str::from_utf8(&operand) else {
        return operand;
    };
    let list = text.strip_suffix(".Has").unwrap_or(text);
    if list
        .strip_suffix(FIELD)
        .is_none_or(|parent| parent.contains(FIELD))
    {
        return operand;
    }
    let method = &text[list.len()..];
    let is_helms = format!("(typeOf {list} | hasSuffix \".VersionSet\") (has \"{SERVED}\" {list})");
    format!("(or (and {is_helms} (slice {list} (sub (len {list}) {count}))) {list}){method}")
        .into_bytes()
}

fn find(text: &[u8], part: &[u8; 2]) -> Option<usize> {
    text.windows(2).position(|window| window == part)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: Rewrites = Rewrites {
        lookup: true,
        api_versions: Some(2),
        comparison: true,
        sorted_keys: true,
    };

    fn rewritten(template: &str) -> String {
        let text = String::from_utf8(ALL.apply(template.as_bytes())).unwrap();
        text.replace(" | include \"tandem.lookup\" | fromToml ", " ANSWER ")
            .replace("include \"tandem.tpl\"", "TPL")
    }

    #[test]
    fn calls_are_rewritten_wherever_a_pipeline_may_have_them() {
        for (template, expected) in [
            (
                r#"{{lookup "v1" "A" .n "}}"}}"#,
                r#"{{list "v1" "A" .n "}}" ANSWER }}"#,
            ),
            (
                "{{- $a:=lookup a b c d -}}",
                "{{- $a:=list a b c d  ANSWER -}}",
            ),
            (
                "{{ if (lookup a b (f (g c)) d).data }}",
                "{{ if (list a b (f (g c)) d ANSWER ).data }}",
            ),
            (
                "{{ d | lookup a\nb c| toJson }}",
                "{{ d | list a\nb c ANSWER | toJson }}",
            ),
            (
                "{{ tpl (f .a).b $ }}{{ . | tpl .c }}",
                "{{ tpl (TPL (f .a).b) $ }}{{ . | tpl (TPL .c) }}",
            ),
            (
                "{{ keys .a .b | join .keys }}",
                "{{ keys .a .b  | sortAlpha | join .keys }}",
            ),
            (
                "{{ now.Unix }}",
                r#"{{ (now | dateModify "+9601h1m1s").Unix }}"#,
            ),
            (
                "{{ randBytes 8 | f (randAscii 8) }}",
                "{{ randAlphaNum 8  | b64enc | f (randAlphaNum 8) }}",
            ),
            (
                "{{ htpasswd a (bcrypt b) }}",
                r#"{{ printf "%s:%s" a (print b) }}"#,
            ),
        ] {
            assert_eq!(rewritten(template), expected);
        }
    }

    #[test]
    fn what_only_looks_like_a_call_stays() {
        for template in [
            "lookup now tpl .APIVersions",
            r#"{{/* " lookup }} now */}}{{- /* lookup */ -}}"#,
            r#"{{ "a \" lookup" `now \` '"' }}"#,
            "{{ .Values.lookup $now nowhere .tpl .APIVersionsX }}",
            r#"{{ lookup "unfinished }}"#,
        ] {
            assert_eq!(rewritten(template), template);
        }
    }

    #[test]
    fn a_fuzzed_template_keeps_its_lines() {
        let samples = [
            "a\n{{- if (lookup \"v1\" `x`\n.a 'b').c | tpl now.d -}}\n{{/* e */}}{{ \
             $.APIVersions.Has 1 }}",
        ];
        tandem_fuzz::text(&samples, |template| {
            let without_copies = Rewrites {
                api_versions: None,
                ..ALL
            }
            .apply(template.as_bytes());
            assert_eq!(
                without_copies.split(|&byte| byte == b'\n').count(),
                template.split('\n').count()
            );
            ALL.apply(template.as_bytes()) != template.as_bytes()
        });
    }
}
