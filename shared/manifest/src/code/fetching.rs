codes! { "Fetching from Git";
    /// The repository could not be fetched. The last good commit stays enforced, and the engine
    /// tries again.
    FETCH_FAILED = 2001;
    /// The repository's address is malformed, has a scheme that is not supported, is a local path
    /// where those are not allowed, or redirects to another host. Correct the address.
    BAD_REPOSITORY_URL = 2002;
    /// The server refused the credential, or has no such repository; many servers give one answer
    /// for both. Check the address, and that the credential is current and may read the repository.
    REPOSITORY_DENIED = 2003;
    /// The server's TLS certificate or SSH host key is not trusted, so nothing was sent to it.
    /// Supply its CA certificate or its `known_hosts` line.
    UNTRUSTED_SERVER = 2004;
    /// A credential, CA certificate, proxy address or signing key is missing, malformed or of a
    /// kind that does not suit the repository's address. Correct the setting that the message
    /// names.
    BAD_GIT_SETTINGS = 2005;
    /// No branch, tag or commit matches the revision. Push it, or correct the revision. Nothing is
    /// deleted meanwhile.
    REVISION_NOT_FOUND = 2006;
    /// The revision names both a branch and a tag, or more than one commit. Write
    /// `refs/heads/NAME`, `refs/tags/NAME` or the full commit id.
    AMBIGUOUS_REVISION = 2007;
    /// The repository is past a limit on its size, its refs or its submodules. Move the manifests
    /// to a smaller one.
    REPOSITORY_TOO_LARGE = 2008;
    /// A submodule that holds files to be rendered was not fetched. Commit a `.gitmodules` entry
    /// for it, with an address that is allowed and readable.
    SUBMODULE_UNAVAILABLE = 2009;
    /// Signatures are required, and the commit has no valid one from an allowed key. Push a signed
    /// commit, or allow the key.
    UNSIGNED_COMMIT = 2010;
    /// The engine's copy of the repository could not be written or read. It is fetched afresh; if
    /// the fault stays, check that the cache folder is writable and has room.
    MIRROR_FAILED = 2011;
    /// The commit lacks a file that was asked for, or holds a name that Git itself forbids.
    /// Correct the path, or rename the file.
    BAD_TREE = 2012;
}
