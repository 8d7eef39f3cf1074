codes! { "API and console";
    /// The request has no token, or one that is unknown, expired or revoked. Sign in again, or ask
    /// for a new token.
    NOT_SIGNED_IN = 5701;
    /// No role of the caller allows the action, or one denies it. Ask the platform team to change
    /// the project's roles.
    PERMISSION_DENIED = 5702;
    /// What was asked for does not exist, or the caller may not see it.
    NOT_FOUND = 5703;
    /// The request is malformed or past a limit. Mend the parameter or field named.
    BAD_REQUEST = 5704;
    /// The request does not fit the present state, as when another operation is running.
    WRONG_STATE = 5705;
    /// The request would change what is declared. Specs, sources and manifests change only through
    /// Git.
    ONLY_THROUGH_GIT = 5706;
    /// The engine cannot answer now, because the cluster or the identity provider does not. Try
    /// again.
    API_UNAVAILABLE = 5707;
    /// A line of `argocd-rbac-cm`, or an access setting, is malformed or not read. The message says
    /// what holds until it is mended.
    INVALID_POLICY = 5710;
    /// A single sign-on setting in `argocd-cm` is invalid or not read. Mend the key named; the
    /// message says if sign-on is off.
    INVALID_SSO = 5711;
}
