codes! { "Reading and rendering manifests";
    /// A file is not valid YAML or JSON. Fix the line that the message names.
    SYNTAX = 1001;
    /// A file is neither UTF-8, nor UTF-16 with a byte order mark. Save it as UTF-8.
    ENCODING = 1002;
    /// A file or a source exceeds a limit on size, nesting depth or YAML aliases. Split or simplify
    /// it. `docs/reference/manifests.md` lists the limits.
    TOO_LARGE = 1003;
    /// A document is not a Kubernetes object. Move the file out of the synced folder, or give it
    /// another extension.
    NOT_AN_OBJECT = 1004;
    /// A document looks like a Kubernetes object, but has no `apiVersion`, `kind` or name. The
    /// engine does not skip it, because a typo would then delete the object. Add the field.
    INCOMPLETE_OBJECT = 1005;
    /// A field of `metadata`, or a Secret's value, has the wrong type or format. Usually the value
    /// needs quotes.
    INVALID_FIELD = 1006;
    /// A file contains Git merge conflict markers. Resolve the conflict and commit again.
    MERGE_CONFLICT = 1007;
    /// A file is a Git LFS pointer, and the engine never fetches from LFS. Commit the content
    /// itself.
    LFS_POINTER = 1008;
    /// A file contains a document that `kubectl` would silently drop. Put a `---` line between
    /// documents.
    MISSING_SEPARATOR = 1009;
    /// A path does not exist or cannot be read, so the engine deletes nothing. Fix the path or the
    /// revision.
    PATH_NOT_FOUND = 1101;
    /// A path or a symbolic link points outside the repository, or symbolic links form a loop.
    /// Commit the file itself.
    PATH_ESCAPES = 1102;
    /// The source needs Jsonnet or a plugin, which Tandem does not run. Commit the rendered
    /// manifests instead.
    UNSUPPORTED_SOURCE = 1103;
    /// A folder that is read as plain manifests contains a kustomization or a Helm chart. Point the
    /// source at that subfolder, list it in a top-level kustomization, or exclude it.
    NESTED_SOURCE = 1104;
    /// A directory, Kustomize or Helm option is invalid. Fix the option that the message names.
    INVALID_RENDER_OPTION = 1105;
    /// `engine-root convert` cannot give every cluster the same objects, usually because the folder
    /// breaks a rule of the hierarchy format. Nothing is written. Fix the object that is named.
    INVALID_HIERARCHY = 1106;
    /// `helm` or `kustomize` is not installed, or could not be started. Install it on the `PATH`.
    RENDERER_UNAVAILABLE = 1201;
    /// `helm` or `kustomize` failed, and the message includes its error. Run it on a local checkout
    /// to see the full output.
    RENDER_FAILED = 1202;
    /// `helm` or `kustomize` exceeded its limit on time, memory or output size. Split the source,
    /// or fix the loop that causes it.
    RENDER_LIMIT = 1203;
    /// A chart dependency, value file or Kustomize base is at a URL that this source may not use.
    /// Allow the URL in the AppProject's `sourceRepos`, or commit the files.
    REMOTE_REFUSED = 1204;
    /// A chart, image or remote file could not be downloaded. The engine retries. If the error
    /// persists, check the URL and the version.
    DOWNLOAD_FAILED = 1205;
    /// One key of a Secret contains several generated values, and the text around them has changed
    /// so much that a value could end up in the wrong place. Nothing is applied. Remove and add
    /// entries in separate commits, or set the values in Git.
    AMBIGUOUS_GENERATED_VALUES = 1206;
}
