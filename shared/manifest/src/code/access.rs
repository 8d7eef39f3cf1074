codes! { "API and console";
    /// The request has no token, or its token is unknown, expired or revoked. Sign in again, or
    /// request a new token.
    NOT_LOGGED_IN = 5701;
    /// None of the caller's roles allows the action, or one of them denies it. Ask the platform
    /// team to change the project's roles.
    PERMISSION_DENIED = 5702;
    /// The requested resource does not exist, or the caller has no permission to see it. Check its
    /// name and your roles.
    NOT_FOUND = 5703;
    /// The request is malformed or exceeds a limit. Fix the parameter or field that the message
    /// names.
    BAD_REQUEST = 5704;
    /// The request conflicts with the current state, for example because another operation is
    /// running. Resolve the conflict that the message describes, then retry.
    WRONG_STATE = 5705;
    /// The request would change declared configuration. Specs, sources and manifests can only be
    /// changed through Git, so commit the change instead.
    ONLY_THROUGH_GIT = 5706;
    /// The engine cannot serve the request because the cluster or the identity provider is not
    /// responding. Retry later.
    API_UNAVAILABLE = 5707;
    /// A line of `argocd-rbac-cm`, or an access setting, is malformed or is one that Tandem does
    /// not read. Fix or remove it. The message says which rules apply until then.
    INVALID_POLICY = 5710;
    /// A single sign-on (SSO) setting in `argocd-cm` is invalid or is one that Tandem does not
    /// read. Fix the key that the message names. The message also says whether SSO is disabled as a
    /// result.
    INVALID_SSO = 5711;
}
