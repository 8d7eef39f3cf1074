//! `engine-root convert`: writes a hierarchy repository again as an unstructured one. It only reads
//! the hierarchy, and the new folder appears whole or not at all.

mod edit;
mod plan;

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    os::unix::fs::symlink,
    path::{self, Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use tandem_configsync::platform::hierarchy::FOLDERS;
use tandem_manifest::{Manifest, Problem, printable};
use tandem_review::count;
use tandem_service::cli::{Outcome, print_line, print_note};
use tandem_source::render::Folder;

use self::plan::{Content, Plan, SELECTORS_FILE, UNUSED_SUFFIX};

#[derive(clap::Args)]
pub struct Convert {
    /// The hierarchy: the folder that has system/ and namespaces/
    path: PathBuf,
    /// The folder to write, which must be new or empty
    new_path: PathBuf,
}

impl Convert {
    pub fn run(self) -> Result<Outcome> {
        let (folder, top) = Folder::around(&self.path)?;
        ensure!(
            self.path.is_dir(),
            "{} is not a folder",
            self.path.display()
        );
        let destination = self.destination()?;
        let plan = match Plan::new(Arc::new(folder), &top) {
            Ok(plan) => plan,
            Err(problems) => return Ok(refuse(problems)),
        };

        let cannot_write = || format!("cannot write {}", self.new_path.display());
        let parent = destination.parent().with_context(cannot_write)?;
        fs::create_dir_all(parent).with_context(cannot_write)?;
        let staging = tempfile::tempdir_in(parent).with_context(cannot_write)?;
        let staged = staging.path().join("converted");
        fs::create_dir(&staged).with_context(cannot_write)?;
        for (path, content) in &plan.files {
            self.write(&staged.join(path), content)
                .with_context(|| format!("cannot write {}", self.new_path.join(path).display()))?;
        }
        let checked = read_back(&staged).and_then(|read| plan.hierarchy.check_same_objects(&read));
        let clusters = match checked {
            Ok(clusters) => clusters,
            Err(problems) => return Ok(refuse(problems)),
        };
        // This fails if the destination has gained a file in the meantime.
        fs::rename(&staged, &destination).with_context(cannot_write)?;
        self.report(&plan, clusters)?;
        Ok(Outcome::Success)
    }

    fn destination(&self) -> Result<PathBuf> {
        let shown = self.new_path.display();
        match fs::read_dir(&self.new_path).map(|mut entries| entries.next()) {
            Ok(None) => {}
            Ok(Some(_)) => bail!("{shown} is not empty, so nothing was written; name a new folder"),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error).with_context(|| format!("cannot write {shown}")),
        }
        let destination = path::absolute(&self.new_path)?;
        let nearest = destination
            .ancestors()
            .find_map(|path| path.canonicalize().ok());
        let hierarchy = self.path.canonicalize()?;
        let is_inside = |path: &PathBuf| {
            FOLDERS
                .iter()
                .any(|name| path.starts_with(hierarchy.join(name)))
        };
        ensure!(
            !is_inside(&destination) && !nearest.as_ref().is_some_and(is_inside),
            "{shown} would become part of the hierarchy; name a folder outside it"
        );
        Ok(destination)
    }

    fn write(&self, path: &Path, content: &Content) -> io::Result<()> {
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder)?;
        }
        match content {
            Content::Bytes(bytes) => File::create_new(path)?.write_all(bytes),
            Content::CopyOf(original) => {
                let mut original = File::open(self.path.join(original))?;
                let mut copy = File::create_new(path)?;
                copy.set_permissions(original.metadata()?.permissions())?;
                io::copy(&mut original, &mut copy).map(drop)
            }
            Content::LinkLike(original) => symlink(fs::read_link(self.path.join(original))?, path),
        }
    }

    fn report(&self, plan: &Plan, clusters: usize) -> io::Result<()> {
        let new_path = self.new_path.display();
        print_line(format!(
            "Wrote {} in {new_path}, with the same objects for {}",
            count(plan.files.len(), "file"),
            count(clusters, "cluster")
        ))?;
        for path in &plan.renamed {
            let path = printable(path);
            print_line(format!(
                "  {path} is not applied, so it is now {path}{UNUSED_SUFFIX}"
            ))?;
        }
        for path in &plan.reformatted {
            print_line(format!(
                "  {} was written again, without any comments",
                printable(path)
            ))?;
        }
        for Manifest { object, origin } in &plan.of_removed_kinds {
            print_line(printable(&format!(
                "  {origin}: {} is now marked local-config and is not applied, because Kubernetes \
                 has removed its kind",
                object.id()
            )))?;
        }
        if plan.has_selectors {
            print_line(format!(
                "  {SELECTORS_FILE} lists the Namespaces that inherit objects"
            ))?;
        }
        print_line(format!(
            "Next:\n  - engine-root vet {new_path}\n  - commit and push"
        ))?;
        print_line(
            "  - in one change, point the RootSync's dir at the new folder and set sourceFormat: \
             unstructured",
        )
    }
}

/// Reads the written files as the controller will.
fn read_back(folder: &Path) -> Result<Vec<Manifest>, Vec<Problem>> {
    let tree = Arc::new(Folder::new(folder));
    let listing = plan::plain_files(tree.clone(), "").map_err(|problem| vec![problem])?;
    listing.read(&*tree)
}

fn refuse(problems: Vec<Problem>) -> Outcome {
    for problem in problems {
        print_note(problem);
    }
    print_note("Nothing was written");
    Outcome::Findings
}
