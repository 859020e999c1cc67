//! One TLS configuration per client, built when HTTPS is first used.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, OnceLock};
use std::{env, fmt, fs};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::config::{ClientCert, SslVerify, TlsConfig};

/// Where distributions keep their CAs: Debian and Arch, Fedora, SUSE, Alpine.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const MAX_PEM_BYTES: u64 = 16 << 20;

/// A file that a setting names and that cannot be used.
#[derive(Debug)]
pub struct TlsError {
    setting: &'static str,
    path: PathBuf,
    problem: String,
}

impl TlsError {
    fn new(setting: &'static str, path: &Path, problem: impl ToString) -> Self {
        Self { setting, path: path.to_owned(), problem: problem.to_string() }
    }
}

impl fmt::Display for TlsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` names {}: {}", self.setting, self.path.display(), self.problem)
    }
}

pub(super) struct Tls {
    settings: TlsConfig,
    config: OnceLock<Arc<ClientConfig>>,
}

impl Tls {
    pub fn new(settings: TlsConfig) -> Self {
        Self { settings, config: OnceLock::new() }
    }

    /// A failure is not remembered, so a mended file is picked up by the next attempt.
    pub fn config(&self) -> Result<Arc<ClientConfig>, TlsError> {
        if let Some(config) = self.config.get() {
            return Ok(config.clone());
        }
        let config = Arc::new(load(&self.settings)?);
        Ok(self.config.get_or_init(|| config).clone())
    }
}

/// Reads the files that the settings name, and checks that key and certificate belong together.
pub fn check_tls(settings: &TlsConfig) -> Result<(), TlsError> {
    load(settings).map(drop)
}

fn load(settings: &TlsConfig) -> Result<ClientConfig, TlsError> {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but aws-lc adds 0.8 MB and 7 crates"
    )]
    let provider = crypto::ring::default_provider();
    let verifier = Verifier::new(&settings.verify, provider.signature_verification_algorithms)?;
    let builder = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .expect("ring serves the default versions")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let Some(ClientCert { cert, key, .. }) = &settings.client_cert else {
        return Ok(builder.with_no_client_auth());
    };
    let setting = if key == cert { "client_cert" } else { "client_key" };
    let chain = read_certificates("client_cert", cert)?;
    builder.with_client_auth_cert(chain, read_private_key(setting, key)?).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => {
            TlsError::new(setting, key, "this key does not belong to the certificate in `client_cert`")
        }
        rustls::Error::InvalidCertificate(_) => TlsError::new("client_cert", cert, error),
        _ => TlsError::new(setting, key, error),
    })
}

fn read_pem(setting: &'static str, path: &Path) -> Result<Vec<u8>, TlsError> {
    let metadata = fs::metadata(path).map_err(|error| TlsError::new(setting, path, error))?;
    if !metadata.is_file() || metadata.len() > MAX_PEM_BYTES {
        return Err(TlsError::new(setting, path, "it is not a regular file of at most 16 MiB"));
    }
    fs::read(path).map_err(|error| TlsError::new(setting, path, error))
}

pub fn read_private_key(setting: &'static str, path: &Path) -> Result<PrivateKeyDer<'static>, TlsError> {
    let pem = read_pem(setting, path)?;
    PrivateKeyDer::from_pem_slice(&pem).map_err(|_| {
        let problem = match memchr::memmem::find(&pem, b"ENCRYPTED") {
            Some(_) => "the key is encrypted; write a plain copy with `openssl pkey -in OLD -out NEW`",
            None => "it holds no private key in PEM form",
        };
        TlsError::new(setting, path, problem)
    })
}

/// The certificates in a PEM file, or in the files of a folder.
fn read_certificates(setting: &'static str, path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let files = match fs::read_dir(path) {
        Ok(folder) => folder.flatten().filter_map(|entry| read_pem(setting, &entry.path()).ok()).collect(),
        Err(_) => vec![read_pem(setting, path)?],
    };
    let certificates: Vec<_> =
        files.iter().flat_map(|pem| CertificateDer::pem_slice_iter(pem)).flatten().collect();
    if certificates.is_empty() {
        return Err(TlsError::new(setting, path, "it holds no certificate in PEM form"));
    }
    Ok(certificates)
}

/// Read at the first handshake that needs them, and shared by every client.
static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let bundle = SYSTEM_BUNDLES.iter().find_map(|path| read_certificates("", Path::new(path)).ok());
    let folders = env::var_os("SSL_CERT_DIR").unwrap_or_default();
    let in_folders = env::split_paths(&folders).filter_map(|folder| read_certificates("", &folder).ok());
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(bundle.into_iter().chain(in_folders).flatten());
    roots
});

#[derive(Debug)]
struct Verifier {
    trusts_anyone: bool,
    /// The certificates of `ssl_verify` and `SSL_CERT_FILE`, whole and as roots.
    named: Vec<CertificateDer<'static>>,
    named_roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn new(trust: &SslVerify, algorithms: WebPkiSupportedAlgorithms) -> Result<Self, TlsError> {
        let trusts_anyone = matches!(trust, SslVerify::Off);
        let mut named = match trust {
            SslVerify::CaFile(path) => read_certificates("ssl_verify", path)?,
            SslVerify::System | SslVerify::Off => Vec::new(),
        };
        if let Some(path) = env::var_os("SSL_CERT_FILE").filter(|path| !path.is_empty() && !trusts_anyone) {
            named.extend(read_certificates("SSL_CERT_FILE", Path::new(&path))?);
        }
        let mut named_roots = RootCertStore::empty();
        named_roots.add_parsable_certificates(named.iter().cloned());
        Ok(Self { trusts_anyone, named, named_roots, algorithms })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use rustls::Error::InvalidCertificate;
        if self.trusts_anyone {
            return Ok(ServerCertVerified::assertion());
        }
        let parsed = ParsedCertificate::try_from(certificate)?;
        let chains_to = |roots: &RootCertStore| {
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, self.algorithms.all)
        };
        match chains_to(&self.named_roots) {
            // `openssl req -x509` marks a self-signed certificate as a CA, which webpki refuses
            // in a server once it has checked the dates. The user named this very one.
            Err(InvalidCertificate(CertificateError::Other(_))) if self.named.contains(certificate) => {}
            Err(InvalidCertificate(CertificateError::UnknownIssuer)) => chains_to(&SYSTEM_ROOTS)?,
            outcome => outcome.or_else(|error| chains_to(&SYSTEM_ROOTS).map_err(|_| error))?,
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
