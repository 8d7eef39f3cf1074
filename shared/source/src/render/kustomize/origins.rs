//! Finds the file and line that declare each object in Kustomize's output.
//!
//! Kustomize can annotate its output with them, but only if the kustomization is changed to ask for
//! that. Reading the files instead can never change what is applied.

use std::{collections::HashMap, sync::Arc};

use serde_json::Value;
use tandem_manifest::{GroupKind, Manifest, Object, ObjectId, Origin, yaml};

use crate::{
    Tree,
    render::{
        directory::kustomization,
        paths::{Paths, clean},
    },
};

/// A base that many overlays use is read for each. Past this many, the rest keep no file of their
/// own.
const MAX_KUSTOMIZATIONS: usize = 10_000;
const MAX_DEPTH: usize = 50;
/// Kustomize gives these no prefix or suffix.
const NOT_RENAMED: [&str; 3] = ["APIService", "CustomResourceDefinition", "Namespace"];

/// An object that a file or a generator declares.
struct Declaration {
    /// With the names and namespaces that the kustomizations give it, but no generator's hash.
    id: ObjectId,
    origin: Origin,
}

/// Sets each manifest's origin. What no local file declares, such as a chart's object, gets the
/// kustomization's. This call blocks.
pub fn locate(tree: Arc<dyn Tree>, path: &str, manifests: &mut [Manifest]) {
    let paths = Paths::new(tree);
    let Ok(top) = paths.require(path) else {
        return;
    };
    let Ok(Some((_, file))) = kustomization(&paths, &top.path) else {
        return;
    };
    let mut reader = Reader {
        paths: &paths,
        kustomizations: 0,
    };
    let declarations = reader.kustomization(&top.path, 0);
    let mut by_name = HashMap::<(GroupKind, &str), Vec<&Declaration>>::new();
    for declaration in &declarations {
        let key = (declaration.id.group_kind(), declaration.id.name.as_str());
        by_name.entry(key).or_default().push(declaration);
    }
    for manifest in manifests {
        let id = manifest.object.id();
        let is_hashed = id.group.is_empty() && matches!(&*id.kind, "ConfigMap" | "Secret");
        let unhashed = id.name.rsplit_once('-').filter(|_| is_hashed);
        let named = by_name
            .get(&(id.group_kind(), id.name.as_str()))
            .or_else(|| by_name.get(&(id.group_kind(), unhashed?.0)));
        let found = named.and_then(|named| {
            let in_namespace = named.iter().find(|it| it.id.namespace == id.namespace);
            in_namespace.or(named.first())
        });
        manifest.origin = match found {
            Some(declaration) => declaration.origin.clone(),
            None => Origin::new(file.path.as_str(), 1),
        };
    }
}

struct Reader<'a> {
    paths: &'a Paths,
    kustomizations: usize,
}

impl Reader<'_> {
    fn documents(&self, file: &str) -> Vec<yaml::Document> {
        let bytes = self.paths.read(file).unwrap_or_default();
        yaml::documents(file, &bytes).unwrap_or_default()
    }

    fn kustomization(&mut self, folder: &str, depth: usize) -> Vec<Declaration> {
        self.kustomizations += 1;
        if self.kustomizations > MAX_KUSTOMIZATIONS || depth > MAX_DEPTH {
            return Vec::new();
        }
        let Ok(Some((_, file))) = kustomization(self.paths, folder) else {
            return Vec::new();
        };
        let Some(document) = self.documents(&file.path).into_iter().next() else {
            return Vec::new();
        };
        let mut declarations = generated(&file.path, &document);
        let fields = Object(document.value);
        for list in ["/resources", "/bases", "/components"] {
            for entry in fields.list(list).iter().filter_map(Value::as_str) {
                match clean(folder, entry).and_then(|path| self.paths.find("", &path)) {
                    Ok(Some(found)) if found.is_folder => {
                        declarations.extend(self.kustomization(&found.path, depth + 1));
                    }
                    Ok(Some(found)) => declarations.extend(self.file(&found.path)),
                    // It is remote.
                    _ => {}
                }
            }
        }
        for declaration in &mut declarations {
            rename(&mut declaration.id, &fields);
        }
        declarations
    }

    fn file(&self, path: &str) -> Vec<Declaration> {
        let file: Arc<str> = path.into();
        let mut declarations = Vec::new();
        for yaml::Document { value, lines, .. } in self.documents(path) {
            let object = Object(value);
            for (index, item) in object.list("/items").iter().enumerate() {
                let line = lines.find(&["items", &index.to_string()]).line();
                declarations.push(Declaration {
                    id: Object(item.clone()).id(),
                    origin: Origin::new(file.clone(), line),
                });
            }
            declarations.push(Declaration {
                id: object.id(),
                origin: Origin::new(file.clone(), lines.line()),
            });
        }
        declarations
    }
}

/// The ConfigMaps and Secrets that a kustomization generates.
fn generated(file: &str, kustomization: &yaml::Document) -> Vec<Declaration> {
    let mut declarations = Vec::new();
    for (list, kind) in [
        ("configMapGenerator", "ConfigMap"),
        ("secretGenerator", "Secret"),
    ] {
        let entries = kustomization.value[list].as_array().into_iter().flatten();
        for (index, entry) in entries.enumerate() {
            let text = |field: &str| entry[field].as_str().unwrap_or_default();
            let line = kustomization.lines.find(&[list, &index.to_string()]).line();
            declarations.push(Declaration {
                id: ObjectId::new("", kind, text("namespace"), text("name")),
                origin: Origin::new(file, line),
            });
        }
    }
    declarations
}

/// Applies a kustomization's `namespace`, `namePrefix` and `nameSuffix`.
fn rename(id: &mut ObjectId, kustomization: &Object) {
    if !NOT_RENAMED.contains(&id.kind.as_str()) {
        let prefix = kustomization.text("/namePrefix");
        let suffix = kustomization.text("/nameSuffix");
        id.name = format!("{prefix}{}{suffix}", id.name);
    }
    match kustomization.text("/namespace") {
        "" => {}
        namespace if id.is_namespace() => id.name = namespace.into(),
        namespace => id.namespace = namespace.into(),
    }
}
