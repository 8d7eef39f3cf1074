//! Size-limited downloads. Credentials are only sent to the origin that they are for, and no
//! request is sent to a cloud metadata server.

use std::{error::Error, net::IpAddr, sync::Arc, time::Duration};

use reqwest::{
    Client, Proxy, RequestBuilder, Response, StatusCode,
    dns::{Addrs, Name, Resolve, Resolving},
    header::{ACCEPT, LOCATION},
    redirect::Policy,
};
use tandem_manifest::{Problem, code};
use url::{Host, Url};

use crate::{
    git::{
        Identity, Tls,
        google::{RegistryTokens, is_registry_host},
        tls,
    },
    render::Access,
    retry_after::RetryAfter,
};

const MAX_REDIRECTS: usize = 10;
const METADATA: &str = "it is a link-local or metadata address";

/// The credential to send to the first origin of a request.
#[derive(Clone, Copy)]
pub(super) enum Login<'a> {
    None,
    Basic(&'a Access),
    Bearer(&'a str),
}

pub(super) struct Http {
    client: Client,
    retry_after: Arc<RetryAfter>,
    google: Arc<RegistryTokens>,
}

impl Http {
    pub fn new(
        access: &Access,
        timeout: Duration,
        retry_after: Arc<RetryAfter>,
        google: Arc<RegistryTokens>,
    ) -> Result<Self, Problem> {
        let unusable = |cause| Problem::new(code::DOWNLOAD_FAILED, cause);
        let non_empty = |text: &String| (!text.is_empty()).then(|| text.clone());
        let identity = non_empty(&access.identity).map(|pem| Identity {
            certificate: pem.clone(),
            key: pem,
        });
        let tls = tls::config(&Tls {
            ca: non_empty(&access.ca),
            identity,
            skip_verify: access.insecure,
        })
        .map_err(|error| unusable(error.to_string()))?;
        let mut builder = Client::builder()
            .user_agent(concat!("tandem/", env!("CARGO_PKG_VERSION")))
            .redirect(Policy::none())
            .dns_resolver(MetadataBlockingResolver)
            .connect_timeout(timeout.min(Duration::from_secs(15)))
            .tls_backend_preconfigured(tls);
        if let Some(proxy) = non_empty(&access.proxy) {
            builder = builder.proxy(
                Proxy::all(proxy)
                    .map_err(|_| unusable("the repository's proxy is not a URL".into()))?,
            );
        }
        Ok(Self {
            client: builder
                .build()
                .map_err(|error| unusable(error_chain(error)))?,
            retry_after,
            google,
        })
    }

    /// The response after any redirects, whatever its status, unless it is an error with
    /// `Retry-After`.
    pub async fn get(
        &self,
        first: &Url,
        login: Login<'_>,
        accept: &str,
    ) -> Result<Response, Problem> {
        self.retry_after
            .check()
            .map_err(|error| download_failed(first, &error.to_string()))?;
        let mut url = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            if let Some(cause) = why_forbidden(first, &url) {
                return Err(Problem::new(
                    code::REMOTE_REFUSED,
                    format!("{} is not fetched: {cause}", display_url(&url)),
                ));
            }
            let request = self.client.get(url.clone()).header(ACCEPT, accept);
            let login = if url.origin() == first.origin() {
                login
            } else {
                Login::None
            };
            let response = self
                .with_login(request, &url, login)
                .await?
                .send()
                .await
                .map_err(|error| download_failed(&url, &error_chain(error)))?;
            if response.status() == StatusCode::UNAUTHORIZED
                && let Login::Basic(access) = login
                && let Some(google) = &access.google
            {
                self.google.forget(google.account.as_deref());
            }
            self.retry_after
                .record(&response)
                .map_err(|error| download_failed(first, &error.to_string()))?;
            let location = response
                .headers()
                .get(LOCATION)
                .and_then(|location| url.join(location.to_str().ok()?).ok());
            match location {
                Some(next) if response.status().is_redirection() => url = next,
                _ => return Ok(response),
            }
        }
        Err(download_failed(first, "it redirects without end"))
    }

    async fn with_login(
        &self,
        request: RequestBuilder,
        url: &Url,
        login: Login<'_>,
    ) -> Result<RequestBuilder, Problem> {
        let access = match login {
            Login::None => return Ok(request),
            Login::Bearer(token) => return Ok(request.bearer_auth(token)),
            Login::Basic(access) => access,
        };
        if let Some(google) = &access.google {
            check_google_host(access, url)?;
            let token = self.google.get(google.account.as_deref()).await?;
            return Ok(request.basic_auth(RegistryTokens::USER, Some(token)));
        }
        if access.username.is_empty() && access.password.is_empty() {
            return Ok(request);
        }
        Ok(request.basic_auth(&access.username, Some(&access.password)))
    }
}

/// Fails if the login is a Google token that may not be sent to `url`.
pub(super) fn check_google_host(access: &Access, url: &Url) -> Result<(), Problem> {
    match &access.google {
        Some(google) if !google.any_host && !is_registry_host(url) => Err(Problem::new(
            code::BAD_GIT_SETTINGS,
            format!(
                "{} is not fetched: a Google token gives access to the whole cloud account, so it \
                 is only sent to Google's own registries, over HTTPS; use a login from this host",
                display_url(url)
            ),
        )),
        _ => Ok(()),
    }
}

/// The body of a successful response. The body of any other is never shown.
pub(super) async fn body(mut response: Response, limit: usize) -> Result<Vec<u8>, Problem> {
    let url = response.url().clone();
    match response.status() {
        StatusCode::OK => {}
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
            return Err(download_failed(
                &url,
                &format!("{status}; check the repository's credentials"),
            ));
        }
        status => return Err(download_failed(&url, &status.to_string())),
    }
    let too_large = || {
        Problem::new(
            code::TOO_LARGE,
            format!("{} is larger than {} MiB", display_url(&url), limit >> 20),
        )
    };
    if response
        .content_length()
        .is_some_and(|length| length > limit as u64)
    {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    while let Some(chunk) = response
        .chunk()
        .await
        .map_err(|error| download_failed(&url, &error_chain(error)))?
    {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > limit {
            return Err(too_large());
        }
    }
    Ok(bytes)
}

pub(super) fn download_failed(url: &Url, cause: &str) -> Problem {
    Problem::new(
        code::DOWNLOAD_FAILED,
        format!("cannot fetch {}: {cause}", display_url(url)),
    )
}

/// A URL without the parts that may hold a secret.
pub(super) fn display_url(url: &Url) -> String {
    format!(
        "{}://{}",
        url.scheme(),
        &url[url::Position::BeforeHost..url::Position::AfterPath]
    )
}

fn error_chain(error: reqwest::Error) -> String {
    let error = error.without_url();
    let chain = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    chain
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}

fn why_forbidden(first: &Url, url: &Url) -> Option<&'static str> {
    match (url.scheme(), url.host()) {
        (_, Some(Host::Ipv4(address))) if is_metadata(address.into()) => Some(METADATA),
        (_, Some(Host::Ipv6(address))) if is_metadata(address.into()) => Some(METADATA),
        ("http", _) if first.scheme() == "https" => Some("a redirect leads there from HTTPS"),
        ("http" | "https", _) => None,
        _ => Some("only HTTP and HTTPS are supported"),
    }
}

/// Whether a cloud may serve a node's credentials at this address, which a template could then
/// print.
fn is_metadata(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => address.is_link_local() || address.octets() == [100, 100, 100, 200],
        IpAddr::V6(address) => {
            address.is_unicast_link_local()
                || matches!(address.segments(), [0xfd00, 0xec2, ..] | [0xfd20, 0xce, ..])
        }
    }
}

struct MetadataBlockingResolver;

impl Resolve for MetadataBlockingResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let addresses: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            if addresses.iter().any(|address| is_metadata(address.ip())) {
                return Err(METADATA.into());
            }
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn link_local_addresses_other_schemes_and_downgrades_are_refused() {
        let first = Url::parse("https://charts.example.com").unwrap();
        let refused = |url| why_forbidden(&first, &Url::parse(url).unwrap()).is_some();
        for url in [
            "https://169.254.7.7",
            "https://0xa9fe0707",
            "https://[::ffff:169.254.7.7]",
            "https://[fe80::7]",
        ] {
            assert!(refused(url), "{url}");
        }
        assert!(refused("file:///values.yaml") && refused("http://charts.example.com"));
        assert!(!refused("https://cdn.example.com/a.tgz") && !refused("https://192.0.2.7"));
    }

    #[test]
    fn a_shown_url_has_no_password_or_query() {
        let url = Url::parse("https://me:marker@example.com:8443/a.tgz?token=marker").unwrap();
        assert_eq!(display_url(&url), "https://example.com:8443/a.tgz");
    }
}
