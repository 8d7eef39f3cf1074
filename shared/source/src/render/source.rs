//! An Application's source, with its override files applied and its variables defined.

use std::sync::Arc;

use tandem_manifest::{Problem, code};

use super::{
    App, Capabilities, DirectoryOptions, HelmOptions, KustomizeOptions, Options, SourceType,
    directory::{CHART, kustomization},
    gather::Mount,
    invalid_option, overrides,
    paths::{Paths, origin},
    run::REPOSITORY,
};
use crate::Tree;

/// The maximum number of value files, or of images, replicas and components, in a source's options.
pub(super) const MAX_LISTED: usize = 500;

/// A folder to render, and what its options may refer to.
pub(super) struct Source {
    pub mount: Mount,
    pub folder: String,
    pub variables: Variables,
    pub capabilities: Arc<Capabilities>,
}

impl Source {
    /// This call blocks.
    pub fn open(
        tree: Arc<dyn Tree>,
        path: String,
        app: App,
        capabilities: Arc<Capabilities>,
    ) -> Result<Self, Problem> {
        let mount = Mount {
            paths: Paths::new(tree),
            at: REPOSITORY.into(),
        };
        let top = mount.paths.require(&path)?;
        if !top.is_folder {
            return Err(
                invalid_option("the source's path is a file; name its folder")
                    .at(origin(&top.path)),
            );
        }
        Ok(Self {
            mount,
            folder: top.path,
            variables: Variables { app, path },
            capabilities,
        })
    }
}

/// The one tool that renders a source, with its options.
pub(super) enum Tool {
    Directory(DirectoryOptions),
    Kustomize(Box<KustomizeOptions>),
    Helm(Box<HelmOptions>),
}

impl Tool {
    /// Options that are all defaults do not select a tool, because Argo CD's own tools write them
    /// into any source.
    pub fn choose(
        paths: &Paths,
        folder: &str,
        options: Options,
        app: &str,
    ) -> Result<Self, Problem> {
        let Options {
            directory,
            kustomize,
            helm,
            plugin,
        } = overrides::apply(paths, folder, options, app)?;
        if plugin.is_some() {
            return Err(Problem::new(
                code::UNSUPPORTED_SOURCE,
                "plugins are not supported; commit their output",
            ));
        }
        let lists = [
            kustomize.as_ref().map_or(0, |options| {
                options.images.len() + options.replicas.len() + options.components.len()
            }),
            helm.as_ref().map_or(0, |options| {
                options.value_files.len() + options.file_parameters.len()
            }),
        ];
        if lists.iter().any(|&length| length > MAX_LISTED) {
            return Err(too_many_listed());
        }
        match (
            non_default(directory),
            non_default(kustomize),
            non_default(helm),
        ) {
            (Some(options), None, None) => Ok(Self::Directory(options)),
            (None, Some(options), None) => Ok(Self::Kustomize(options.into())),
            (None, None, Some(options)) => Ok(Self::Helm(options.into())),
            (None, None, None) if kustomization(paths, folder)?.is_some() => {
                Ok(Self::Kustomize(Box::default()))
            }
            (None, None, None) if paths.file(folder, CHART)?.is_some() => {
                Ok(Self::Helm(Box::default()))
            }
            (None, None, None) => Ok(Self::Directory(DirectoryOptions::default())),
            _ => Err(invalid_option(
                "a source may set only one of directory, kustomize and helm",
            )),
        }
    }

    pub fn source_type(&self) -> SourceType {
        match self {
            Self::Directory(_) => SourceType::Directory,
            Self::Kustomize(_) => SourceType::Kustomize,
            Self::Helm(_) => SourceType::Helm,
        }
    }
}

pub(super) fn too_many_listed() -> Problem {
    Problem::new(
        code::TOO_LARGE,
        format!("the source's options name over {MAX_LISTED} files, images or workloads"),
    )
}

fn non_default<T: Default + PartialEq>(options: Option<T>) -> Option<T> {
    options.filter(|options| *options != T::default())
}

/// The variables that a source's options may name.
pub(super) struct Variables {
    pub app: App,
    pub path: String,
}

impl Variables {
    /// Replaces `$NAME` and `${NAME}`. As in Argo CD, an unknown name is empty and `$$` is a dollar
    /// sign.
    pub fn expand(&self, text: &str) -> String {
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('$') {
            let word = after
                .find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                .unwrap_or(after.len());
            let (name, after) = match after
                .strip_prefix('{')
                .and_then(|braced| braced.split_once('}'))
            {
                // Argo CD drops an empty `${}`, and a `${` that is not closed.
                Some(("", after)) => ("{", after),
                Some(braced) => braced,
                None if after.starts_with('{') => after.split_at(1),
                None if after
                    .starts_with(|c: char| c.is_ascii_digit() || "*#$@!?-".contains(c)) =>
                {
                    after.split_at(1)
                }
                None => after.split_at(word),
            };
            expanded.extend([before, self.get(name)]);
            rest = after;
        }
        expanded + rest
    }

    fn get(&self, name: &str) -> &str {
        let short = |length| {
            self.app
                .revision
                .get(..length)
                .unwrap_or(&self.app.revision)
        };
        match name {
            "" | "$" => "$",
            "ARGOCD_APP_NAME" => &self.app.name,
            "ARGOCD_APP_NAMESPACE" => &self.app.namespace,
            "ARGOCD_APP_PROJECT_NAME" => &self.app.project,
            "ARGOCD_APP_REVISION" => &self.app.revision,
            "ARGOCD_APP_REVISION_SHORT" => short(7),
            "ARGOCD_APP_REVISION_SHORT_8" => short(8),
            "ARGOCD_APP_SOURCE_PATH" => &self.path,
            "ARGOCD_APP_SOURCE_REPO_URL" => &self.app.repo_url,
            "ARGOCD_APP_SOURCE_TARGET_REVISION" => &self.app.target_revision,
            _ => "",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_expand_as_in_argo_cd() {
        let variables = Variables {
            app: App {
                name: "team_web".into(),
                ..App::default()
            },
            path: String::new(),
        };
        for (text, expected) in [
            ("$ARGOCD_APP_NAME-${ARGOCD_APP_NAME}x", "team_web-team_webx"),
            ("a$$b$other.$1c", "a$b.c"),
            ("a$ b$", "a$ b$"),
            ("a${}b${c", "abc"),
        ] {
            assert_eq!(variables.expand(text), expected);
        }
    }
}
