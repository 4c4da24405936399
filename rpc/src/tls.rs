//! Mutual TLS between peers. Every holder of the secret derives the same key, and trusts it alone.

use std::sync::Arc;

use rcgen::{CertificateParams, KeyPair, PKCS_ED25519};
use rustls::pki_types::{PrivatePkcs8KeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::ClusterSecret;

const PEER_NAME: &str = "authbase-peer";
/// RFC 8410, section 7: what precedes an Ed25519 seed in PKCS #8.
const PKCS8_HEADER: [u8; 16] =
    [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

#[derive(Clone)]
pub struct PeerTls {
    pub(crate) acceptor: TlsAcceptor,
    pub(crate) connector: TlsConnector,
}

impl PeerTls {
    pub fn new(secret: &ClusterSecret) -> Self {
        Self::derive(secret).expect("any seed gives a valid key and certificate")
    }

    fn derive(secret: &ClusterSecret) -> Result<Self, Box<dyn std::error::Error>> {
        let key =
            PrivatePkcs8KeyDer::from([&PKCS8_HEADER[..], &secret.derive("peer TLS")].concat());
        let pair = KeyPair::from_pkcs8_der_and_sign_algo(&key, &PKCS_ED25519)?;
        // It is valid from 1975 to 4096, so a wrong clock cuts no server off.
        let certificate = CertificateParams::new([PEER_NAME.into()])?.self_signed(&pair)?;
        let chain = vec![certificate.der().clone()];
        let mut roots = RootCertStore::empty();
        roots.add(certificate.der().clone())?;
        let roots = Arc::new(roots);

        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone()).build()?;
        let server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain.clone(), key.clone_key().into())?;
        let client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key.into())?;
        Ok(Self { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
    }

    pub(crate) fn peer_name() -> ServerName<'static> {
        ServerName::try_from(PEER_NAME).expect("a valid host name")
    }
}
