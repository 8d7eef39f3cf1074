//! Gives a chart what `helm template` cannot: `lookup`, and only the APIs that its cluster serves.
//!
//! Helm has no network. So the copies of the templates in a run's folder are rewritten, also inside
//! packed subcharts, and the engine answers their questions between runs.

mod answers;
mod rewrite;

use std::{
    collections::BTreeSet,
    io::{self, Read},
    sync::{Arc, LazyLock},
};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use regex::bytes::RegexSet;
use tandem_manifest::{Digest, Problem, code};

use self::rewrite::Rewrites;
pub use self::{
    answers::{Answers, MAX_LOOKUPS, Question},
    rewrite::SERVED,
};
use super::{MAX_INPUT_BYTES, directory::CHART, paths::join, run::Job};

/// The path of the helper template in a chart.
pub(super) const HELPER_FILE: &str = "templates/_tandem.tpl";
const MAX_ARCHIVE_DEPTH: usize = 10;

/// What is known of a source's charts from their text. A word in a comment counts too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChartInfo {
    /// Covers the files and options, and nothing that comes from the cluster.
    pub inputs: Digest,
    /// Whether they have a call of `lookup`.
    pub use_lookup: bool,
    /// Whether they check which APIs the cluster serves.
    pub use_api_versions: bool,
    /// Whether two renders of the same inputs may differ.
    pub may_generate: bool,
}

/// The words that a job's inputs hold, in the order of [`WORDS`].
#[derive(Clone, Copy)]
enum Word {
    Lookup,
    LookupCall,
    ApiVersions,
    RewrittenForComparison,
    Random,
    Keys,
}

static WORDS: LazyLock<RegexSet> = LazyLock::new(|| {
    // Words that are common in prose count only in an action.
    RegexSet::new([
        r"(?-u)\blookup\b",
        r"(?-u)\{\{(?:[^}]*[\s(|=])?lookup\s",
        r"APIVersions",
        r"(?-u)\b(?:bcrypt|htpasswd|randAscii|randBytes)\b|\{\{(?:[^}]|\}[^}])*\bnow\b",
        concat!(
            r"(?-u)\b(?:rand[A-Z]|gen[A-Z]|uuidv4|shuffle|encryptAES)",
            r"|\{\{(?:[^}]*[\s(|=])?(?:values|ago|date)[\s|)}]",
        ),
        r"(?-u)\{\{(?:[^}]*[\s(|=])?keys[\s|)}]",
    ])
    .expect("the literals are patterns")
});

/// The properties of a render that decide which rewrites its templates need.
#[derive(Clone, Copy)]
pub(super) struct Mode {
    /// There is a cluster for `lookup` to read.
    pub has_cluster: bool,
    /// See [`Caller::comparison`](super::Caller::comparison).
    pub comparison: bool,
}

/// How one job's templates are rewritten.
#[derive(Clone)]
pub(super) struct Templates {
    pub charts: ChartInfo,
    rewrites: Rewrites,
    chart_folders: Arc<BTreeSet<String>>,
}

impl Templates {
    /// Reads every input of a job that has charts. This call blocks.
    pub fn of(job: &Job, mode: Mode) -> Result<Self, Problem> {
        let chart_folders = chart_folders(job.files.paths());
        let mut found = BTreeSet::new();
        let mut digests = Vec::new();
        let mut budget = MAX_INPUT_BYTES;
        for file in job.files.contents() {
            let (path, bytes) = file?;
            digests.push(Digest::of(&(path, Digest::of_bytes(&bytes))));
            scan(
                role(path, &chart_folders),
                &bytes,
                0,
                &mut budget,
                &mut found,
            )?;
        }
        let is_capability = |argument: &str| {
            let flag = argument.split('=').next().unwrap_or_default();
            flag.ends_with("-api-versions") || flag.ends_with("-kube-version")
        };
        for argument in job
            .steps
            .iter()
            .flatten()
            .filter(|argument| !is_capability(argument))
        {
            digests.push(Digest::of(argument));
            found.extend(WORDS.matches(argument.as_bytes()));
        }
        let has = |word: Word| found.contains(&(word as usize));
        let served = has(Word::ApiVersions).then_some(job.served_apis);
        let charts = ChartInfo {
            inputs: Digest::of(&digests),
            use_lookup: has(Word::LookupCall),
            use_api_versions: mode.has_cluster && served.is_some(),
            may_generate: has(Word::RewrittenForComparison) || has(Word::Random),
        };
        let rewrites = Rewrites {
            lookup: mode.has_cluster && has(Word::Lookup),
            api_versions: served,
            comparison: mode.comparison && has(Word::RewrittenForComparison),
            sorted_keys: has(Word::Keys),
        };
        Ok(Self {
            charts,
            rewrites,
            chart_folders: chart_folders.into(),
        })
    }

    /// Whether the charts run as they are written.
    pub fn are_untouched(&self) -> bool {
        self.rewrites == Rewrites::default()
    }

    /// A file of the job as Helm is to see it. This call blocks.
    pub fn rewrite(&self, path: &str, bytes: Arc<[u8]>) -> Result<Arc<[u8]>, Problem> {
        if self.are_untouched() {
            return Ok(bytes);
        }
        Ok(self
            .rewrite_as(role(path, &self.chart_folders), &bytes)?
            .map_or(bytes, Arc::from))
    }

    /// The archives have passed [`scan`], which bounds their depth and size.
    fn rewrite_as(&self, role: Role, bytes: &[u8]) -> Result<Option<Vec<u8>>, Problem> {
        match role {
            Role::Other => Ok(None),
            Role::Template => Ok(Some(self.rewrites.apply(bytes))),
            Role::Archive => {
                let mut budget = MAX_INPUT_BYTES;
                let mut files = unpack(bytes, &mut budget)?;
                for file in &mut files {
                    if let Some(rewritten) = self.rewrite_as(file.role, &file.bytes)? {
                        file.bytes = rewritten;
                    }
                }
                pack(&files).map(Some).map_err(damaged)
            }
        }
    }

    /// The content of [`HELPER_FILE`].
    pub fn helper(&self, answers: &Answers) -> Result<String, Problem> {
        answers.helper(self.rewrites)
    }

    /// Answers a [`Question::Tpl`], and returns whether it was new.
    pub fn answer_tpl(&self, text: &[u8], answers: &mut Answers) -> bool {
        answers.add_text(text, self.rewrites)
    }
}

/// What a file is to Helm.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Template,
    /// A packed subchart.
    Archive,
    Other,
}

fn chart_folders<'a>(paths: impl Iterator<Item = &'a str>) -> BTreeSet<String> {
    let files = paths.filter_map(|path| path.rsplit_once('/'));
    files
        .filter(|(_, name)| *name == CHART)
        .map(|(folder, _)| folder.into())
        .collect()
}

fn role(path: &str, chart_folders: &BTreeSet<String>) -> Role {
    let splits = path
        .match_indices('/')
        .map(|(offset, _)| (&path[..offset], &path[offset + 1..]));
    for (_, inner) in splits.filter(|(folder, _)| chart_folders.contains(*folder)) {
        match inner.split_once('/') {
            Some(("templates", _)) => return Role::Template,
            Some(("charts", name))
                if name.ends_with(".tgz")
                    && !name.contains('/')
                    && !name.starts_with(['.', '_']) =>
            {
                return Role::Archive;
            }
            _ => {}
        }
    }
    Role::Other
}

fn scan(
    role: Role,
    bytes: &[u8],
    depth: usize,
    budget: &mut usize,
    found: &mut BTreeSet<usize>,
) -> Result<(), Problem> {
    if role != Role::Archive {
        found.extend(WORDS.matches(bytes));
        return Ok(());
    }
    if depth >= MAX_ARCHIVE_DEPTH {
        return Err(Problem::new(
            code::TOO_LARGE,
            format!("packed subcharts are over {MAX_ARCHIVE_DEPTH} deep"),
        ));
    }
    for file in unpack(bytes, budget)? {
        scan(file.role, &file.bytes, depth + 1, budget, found)?;
    }
    Ok(())
}

struct PackedFile {
    path: String,
    role: Role,
    bytes: Vec<u8>,
}

/// Subtracts the unpacked size from `budget`.
fn unpack(archive: &[u8], budget: &mut usize) -> Result<Vec<PackedFile>, Problem> {
    let mut tar = Vec::new();
    GzDecoder::new(archive)
        .take(*budget as u64 + 1)
        .read_to_end(&mut tar)
        .map_err(damaged)?;
    *budget = budget.checked_sub(tar.len()).ok_or_else(|| {
        Problem::new(
            code::TOO_LARGE,
            format!(
                "the packed subcharts hold over {} MiB",
                MAX_INPUT_BYTES >> 20
            ),
        )
    })?;
    let mut files = Vec::new();
    for entry in tar::Archive::new(tar.as_slice())
        .entries()
        .map_err(damaged)?
    {
        let mut entry = entry.map_err(damaged)?;
        if !entry.header().entry_type().is_file() {
            continue;
        }
        // Helm drops the top folder, whatever its name.
        let path = String::from_utf8_lossy(&entry.path_bytes()).replace('\\', "/");
        let parts: Vec<_> = path
            .split('/')
            .skip(1)
            .filter(|part| !matches!(*part, "" | "."))
            .collect();
        let mut file = PackedFile {
            path: join("chart", &parts.join("/")),
            role: Role::Other,
            bytes: Vec::new(),
        };
        entry.read_to_end(&mut file.bytes).map_err(damaged)?;
        files.push(file);
    }
    let folders = chart_folders(files.iter().map(|file| file.path.as_str()));
    for file in &mut files {
        file.role = role(&file.path, &folders);
    }
    Ok(files)
}

fn pack(files: &[PackedFile]) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for file in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(file.bytes.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, &file.path, file.bytes.as_slice())?;
    }
    archive.into_inner()?.finish()
}

/// The tar reader's errors quote what it read.
fn damaged(_: io::Error) -> Problem {
    Problem::new(
        code::RENDER_FAILED,
        "a .tgz file in a chart's charts folder is not a chart archive; pack it again",
    )
}
