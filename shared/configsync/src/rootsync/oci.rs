//! A RootSync's `spec.oci`.
//!
//! The doc comments on [`OciSpec`] are the descriptions in the CRD.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tandem_manifest::{Object, Problem};
use tandem_source::render::{Access, CosignKeys};

use super::{
    git::DEFAULT_PERIOD,
    registry::{LoginSpec, check_address, invalid},
    source,
};

const SECTION: &str = "spec.oci";

/// The OCI image to sync from.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct OciSpec {
    /// The image, with a tag or a digest. The default tag is latest.
    pub image: String,
    /// The folder to sync. The default is the top.
    pub dir: String,
    /// The time between polls. The default is 15s.
    pub period: String,
    /// Public cosign keys, as PEM. If given, only an image that one of them signed is synced.
    pub signing_keys: Option<Vec<String>>,
    /// How to log in.
    #[serde(flatten)]
    pub login: LoginSpec,
}

/// All that is needed to pull a RootSync's image.
#[derive(Clone, Debug, PartialEq)]
pub struct OciUpstream {
    /// The image's reference.
    pub image: String,
    /// The folder in it.
    pub dir: String,
    /// The registry's credentials.
    pub access: Access,
    /// `None` if no signature is required.
    pub keys: Option<CosignKeys>,
    /// The time between polls.
    pub period: Duration,
}

impl OciSpec {
    /// Finds what is wrong whatever the Secrets hold.
    pub(super) fn check(&self) -> Result<(), Problem> {
        check_address("spec.oci.image", &self.image)?;
        self.login.check(SECTION)?;
        self.period()?;
        self.keys()?;
        Ok(())
    }

    pub(super) fn upstream(&self, secrets: &[Object]) -> Result<OciUpstream, Problem> {
        self.check()?;
        Ok(OciUpstream {
            image: self.image.trim().into(),
            dir: self.dir.clone(),
            access: self.login.access(SECTION, secrets)?,
            keys: self.keys()?,
            period: self.period()?,
        })
    }

    fn period(&self) -> Result<Duration, Problem> {
        source::period(&self.period, DEFAULT_PERIOD).ok_or_else(|| {
            invalid("spec.oci.period is not a length of time; write one such as 30s or 5m")
        })
    }

    fn keys(&self) -> Result<Option<CosignKeys>, Problem> {
        match self.signing_keys.as_deref() {
            None => Ok(None),
            Some([]) => Err(invalid(
                "spec.oci.signingKeys is empty; list a public key, or remove the field",
            )),
            Some(keys) => match CosignKeys::parse(&keys.join("\n")) {
                Ok(keys) => Ok(Some(keys)),
                Err(problem) => Err(invalid(format!(
                    "spec.oci.signingKeys: {}",
                    problem.message
                ))),
            },
        }
    }
}
