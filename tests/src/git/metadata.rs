//! A mock of Google's metadata server.

use serde_json::json;

use crate::sandbox::{Mock, Reply};

/// Issues `google-token-1`, `google-token-2` and so on for [`MetadataServer::ACCOUNT`].
pub struct MetadataServer(pub Mock);

impl MetadataServer {
    /// The default service account.
    pub const ACCOUNT: &str = "sync@project.iam.gserviceaccount.com";

    /// Starts a server whose tokens last for `seconds`.
    pub fn start(seconds: u32) -> Self {
        let mock = Mock::start();
        let mut issued = 0;
        mock.answer(move |request| {
            match request
                .path
                .strip_prefix("/computeMetadata/v1/instance/service-accounts/default/")
            {
                _ if request.header("metadata-flavor") != "Google" => Reply::status(403),
                Some("email") => Reply::status(200).body(Self::ACCOUNT),
                Some("token") if request.query.contains("cloud-platform") => {
                    issued += 1;
                    let token = format!("google-token-{issued}");
                    Reply::json(&json!({
                        "access_token": token,
                        "expires_in": seconds,
                        "token_type": "Bearer",
                    }))
                }
                _ => Reply::status(404),
            }
        });
        Self(mock)
    }

    /// The value for `GCE_METADATA_HOST`.
    pub fn host(&self) -> String {
        self.0.url("").trim_start_matches("http://").into()
    }
}
