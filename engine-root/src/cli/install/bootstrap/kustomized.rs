//! Finds the RootSync templates of a folder that has a kustomization.
//!
//! Kustomize leaves `local-config` objects out of its output. So the folder is rendered a second
//! time with that annotation renamed, which gives each template with its overlays' patches.

use std::sync::Arc;

use tandem_configsync::{platform::LOCAL_CONFIG, rootsync::is_rootsync};
use tandem_manifest::{Manifest, Object, Problem, read};
use tandem_source::{
    Entry, EntryKind, Tree, blocking,
    render::{Caller, Renderer},
};

/// What replaces the end of [`LOCAL_CONFIG`]. A JSON patch escapes the slash before it.
const SUFFIX: (&str, &str) = ("local-config", "tandem-template");
const GROUP: &str = "config.kubernetes.io";

/// The RootSyncs that the kustomization yields, and then those in the folder's own files, which it
/// need not list. The caller picks those that are `local-config`.
pub async fn rootsyncs(
    renderer: &Renderer,
    tree: Arc<dyn Tree>,
    folder: &str,
    caller: &Caller,
) -> Result<Vec<Manifest>, Vec<Problem>> {
    let renamed = Arc::new(Renamed(tree.clone()));
    let mut found = renderer.root(renamed, folder, caller).await?;
    found.retain(|manifest| is_rootsync(&manifest.object));
    for manifest in &mut found {
        restore_annotation(&mut manifest.object);
    }
    let folder = folder.to_owned();
    let unlisted = blocking(move || in_files(&*tree, &folder)).await;
    found.extend(unlisted.map_err(|problem| vec![problem])?);
    Ok(found)
}

fn restore_annotation(object: &mut Object) {
    let renamed = LOCAL_CONFIG.replace(SUFFIX.0, SUFFIX.1);
    let annotations = object.metadata_mut().get_mut("annotations");
    if let Some(annotations) = annotations.and_then(|it| it.as_object_mut())
        && let Some(value) = annotations.remove(&renamed)
    {
        annotations.insert(LOCAL_CONFIG.into(), value);
    }
}

fn in_files(tree: &dyn Tree, folder: &str) -> Result<Vec<Manifest>, Problem> {
    let parts = folder.split('/').filter(|part| !matches!(*part, "" | "."));
    let folder = Vec::from_iter(parts).join("/");
    let mut found = Vec::new();
    for entry in tree.entries(&folder)?.unwrap_or_default() {
        let extension = entry.name.rsplit('.').next();
        if entry.kind != EntryKind::File || !matches!(extension, Some("yaml" | "yml" | "json")) {
            continue;
        }
        let path = format!("{folder}/{}", entry.name);
        let path = path.trim_start_matches('/');
        // Beside a kustomization, a file may be a patch, a chart's values or any other data.
        if let Ok(bytes) = tree.read(path) {
            found.extend(read::file(path, &bytes).unwrap_or_default());
        }
    }
    found.retain(|manifest| is_rootsync(&manifest.object));
    Ok(found)
}

/// A tree in which the files that mention a RootSync have another name for [`LOCAL_CONFIG`].
struct Renamed(Arc<dyn Tree>);

/// The renderer caches by version, and must not return the result for the original files.
fn renamed_version(version: String) -> String {
    format!("{version}-{}", SUFFIX.1)
}

impl Tree for Renamed {
    fn entries(&self, folder: &str) -> Result<Option<Vec<Entry>>, Problem> {
        let mut entries = self.0.entries(folder)?;
        for entry in entries.iter_mut().flatten() {
            entry.version = entry.version.take().map(renamed_version);
        }
        Ok(entries)
    }

    fn read(&self, path: &str) -> Result<Vec<u8>, Problem> {
        let mut text = match String::from_utf8(self.0.read(path)?) {
            Ok(text) => text,
            Err(error) => return Ok(error.into_bytes()),
        };
        if text.contains(tandem_configsync::rootsync::KIND) {
            for slash in ["/", "~1"] {
                let [old, new] = [SUFFIX.0, SUFFIX.1].map(|end| format!("{GROUP}{slash}{end}"));
                text = text.replace(&old, &new);
            }
        }
        Ok(text.into())
    }

    fn version(&self, path: &str) -> Option<String> {
        self.0.version(path).map(renamed_version)
    }
}
