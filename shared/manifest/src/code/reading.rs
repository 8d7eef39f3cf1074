codes! { "Reading and rendering manifests";
    /// A file is not valid YAML or JSON. Mend the line that the message names.
    SYNTAX = 1001;
    /// A file is neither UTF-8 nor UTF-16 with a byte order mark. Save it as UTF-8.
    ENCODING = 1002;
    /// A file or a source is past a limit on size, depth or aliases. The limits are in
    /// `docs/reference/manifests.md`.
    TOO_LARGE = 1003;
    /// A document is no Kubernetes object. Move the file out of the synced folder, or give it
    /// another extension.
    NOT_AN_OBJECT = 1004;
    /// A document looks like an object but lacks its `apiVersion`, `kind` or name. It is not
    /// skipped, because a typo would then delete the object. Add the field.
    INCOMPLETE_OBJECT = 1005;
    /// A field of `metadata`, or a Secret's value, has the wrong type or form. Most often it needs
    /// quotes.
    INVALID_FIELD = 1006;
    /// A file holds the markers of an unfinished merge. Resolve the conflict and commit again.
    MERGE_CONFLICT = 1007;
    /// A file is a Git LFS pointer, which is never followed. Commit the content itself.
    LFS_POINTER = 1008;
    /// A file holds a document that `kubectl` would silently drop. Put a line `---` between
    /// documents.
    MISSING_SEPARATOR = 1009;
    /// A path does not exist or cannot be read. Nothing is deleted. Mend the path or the revision.
    PATH_NOT_FOUND = 1101;
    /// A path or a symbolic link leaves the repository, or links form a loop. Commit the file
    /// itself.
    PATH_ESCAPES = 1102;
    /// The source needs Jsonnet or a plugin, which Tandem does not run. Commit the rendered
    /// manifests instead.
    UNSUPPORTED_SOURCE = 1103;
    /// A folder that is read as plain manifests holds a kustomization or a chart. Point the source
    /// at that folder, add a kustomization at the top that lists it, or exclude it.
    NESTED_SOURCE = 1104;
    /// A directory, Kustomize or Helm option is invalid. Mend the option that the message names.
    INVALID_RENDER_OPTION = 1105;
    /// `helm` or `kustomize` is not installed, or could not be started. Install it on the `PATH`.
    RENDERER_UNAVAILABLE = 1201;
    /// `helm` or `kustomize` failed. The message holds its reason; run it on a checkout to see
    /// everything.
    RENDER_FAILED = 1202;
    /// `helm` or `kustomize` ran past its limit on time, memory or output. Split the source, or
    /// mend the loop.
    RENDER_LIMIT = 1203;
    /// A chart dependency, value file or Kustomize base lies at an address that this source may not
    /// use. Allow the address in the AppProject's `sourceRepos`, or commit the files.
    REMOTE_REFUSED = 1204;
    /// A chart or remote file could not be fetched, or no version matches. The engine tries again.
    DOWNLOAD_FAILED = 1205;
    /// One key of a Secret holds several generated values, and the text around them has changed so
    /// much that a value could end up in the wrong place. Nothing is applied. Remove and add
    /// entries in separate commits, or set the values in Git.
    AMBIGUOUS_GENERATED_VALUES = 1206;
}
