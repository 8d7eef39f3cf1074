//! TLS settings for one remote.

use std::sync::{Arc, LazyLock};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};

use super::Tls;

/// Read once, and only when a server is to be checked against them.
static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

/// Why TLS settings are unusable.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ConfigError {
    #[error(
        "the {role} certificate is not readable; supply it as PEM, from -----BEGIN CERTIFICATE-----"
    )]
    UnreadableCertificate { role: &'static str },
    #[error("the CA certificate is damaged; supply it again")]
    DamagedCa,
    #[error("the client certificate's key is not readable; supply it as PEM with no passphrase")]
    UnreadableKey,
    #[error("the client certificate is not usable ({0}); supply it with its own key")]
    UnusableIdentity(Error),
    #[error(transparent)]
    ProtocolVersions(Error),
}
pub(crate) fn config(tls: &Tls) -> Result<ClientConfig, ConfigError> {
    let trust = match &tls.ca {
        _ if tls.skip_verify => Trust::Anyone,
        None => Trust::System,
        Some(pem) => {
            let certificates = certificates(pem, "CA")?;
            let mut roots = RootCertStore::empty();
            let (added, _) = roots.add_parsable_certificates(certificates.iter().cloned());
            if added == 0 {
                return Err(ConfigError::DamagedCa);
            }
            Trust::Own(roots, certificates)
        }
    };
    #[expect(
        deprecated,
        reason = "ring is the provider that every other TLS client here uses"
    )]
    let provider = Arc::new(crypto::ring::default_provider());
    let verifier = Verifier {
        trust,
        algorithms: provider.signature_verification_algorithms,
    };
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder
        .map_err(ConfigError::ProtocolVersions)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let Some(identity) = &tls.identity else {
        return Ok(builder.with_no_client_auth());
    };
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes())
        .map_err(|_| ConfigError::UnreadableKey)?;
    builder
        .with_client_auth_cert(certificates(&identity.certificate, "client")?, key)
        .map_err(ConfigError::UnusableIdentity)
}

fn certificates(
    pem: &str,
    role: &'static str,
) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    let found: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(pem.trim_start_matches('\u{feff}').as_bytes()).collect();
    match found {
        Ok(found) if !found.is_empty() => Ok(found),
        _ => Err(ConfigError::UnreadableCertificate { role }),
    }
}

#[derive(Debug)]
enum Trust {
    System,
    Own(RootCertStore, Vec<CertificateDer<'static>>),
    Anyone,
}

#[derive(Debug)]
struct Verifier {
    trust: Trust,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (roots, is_supplied) = match &self.trust {
            Trust::Anyone => return Ok(ServerCertVerified::assertion()),
            Trust::System => (&*SYSTEM_ROOTS, false),
            Trust::Own(roots, supplied) => (roots, supplied.contains(certificate)),
        };
        let parsed = ParsedCertificate::try_from(certificate)?;
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            roots,
            chain,
            now,
            self.algorithms.all,
        ) {
            // `openssl req -x509` marks a self-signed certificate as a CA. WebPKI forbids that for
            // a server's own certificate, but Git accepts it. The validity dates have already been
            // checked when this error is returned.
            Err(Error::InvalidCertificate(
                CertificateError::Other(_) | CertificateError::UnknownIssuer,
            )) if is_supplied => {}
            result => result?,
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
