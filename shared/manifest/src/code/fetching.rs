codes! { "Fetching from Git and from registries";
    /// The repository could not be fetched. The engine keeps enforcing the last good commit, and
    /// retries. If the error persists, check the Git server and the network.
    FETCH_FAILED = 2001;
    /// The repository URL is malformed, has an unsupported scheme, is a local path where local
    /// paths are not allowed, or redirects to another host. Fix the URL.
    BAD_REPOSITORY_URL = 2002;
    /// The Git server rejected the credential, or the repository does not exist. Many servers
    /// respond in the same way to both. Check the URL, and check that the credential is still valid
    /// and can read the repository.
    REPOSITORY_DENIED = 2003;
    /// The server's TLS certificate or SSH host key is not trusted, so the engine sent nothing to
    /// it. Supply the server's CA certificate or its `known_hosts` line.
    UNTRUSTED_SERVER = 2004;
    /// A credential, CA certificate, proxy URL or signing key is missing, malformed, or of the
    /// wrong type for the repository URL. Fix the setting that the message names.
    BAD_GIT_SETTINGS = 2005;
    /// No branch, tag, commit or version of a chart matches. Push it, or fix the revision or the
    /// chart's name. The engine deletes nothing in the meantime.
    REVISION_NOT_FOUND = 2006;
    /// The revision matches both a branch and a tag, or more than one commit. Use
    /// `refs/heads/NAME`, `refs/tags/NAME` or the full commit ID.
    AMBIGUOUS_REVISION = 2007;
    /// The repository exceeds a limit on its size, its refs or its submodules. Move the manifests
    /// to a smaller repository.
    REPOSITORY_TOO_LARGE = 2008;
    /// A submodule that contains files to be rendered was not fetched. Commit a `.gitmodules` entry
    /// for it, with a URL that is allowed and that the engine can read.
    SUBMODULE_UNAVAILABLE = 2009;
    /// Signed commits are required, and this commit has no valid signature from an allowed key.
    /// Push a signed commit, or allow the key.
    UNSIGNED_COMMIT = 2010;
    /// The engine could not write or read its local mirror of the repository, and fetches it again.
    /// If the error persists, check that the cache folder is writable and has free space.
    MIRROR_FAILED = 2011;
    /// The commit does not contain a requested file, or contains a file name that Git itself
    /// forbids. Fix the path, or rename the file.
    BAD_TREE = 2012;
    /// An OCI image has no files, has a layer that is not a tar archive, or has a path that leads
    /// out of it. The engine deletes nothing. Build and push the image again.
    BAD_IMAGE = 2013;
    /// Signed images are required, and this image's digest has no valid cosign signature from an
    /// allowed key. The engine applies nothing from it. Sign the image, or allow the key.
    UNSIGNED_IMAGE = 2014;
}
