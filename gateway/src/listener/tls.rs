//! Loads the certificate that callers see.

use std::sync::Arc;

use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::{StartError, TlsFiles};

pub fn acceptor(files: &TlsFiles) -> Result<TlsAcceptor, StartError> {
    let (cert, key) = (files.cert.display(), files.key.display());
    let read = |path: &std::path::Path| {
        let pem = std::fs::read_to_string(path);
        let pem =
            pem.map_err(|e| StartError(format!("cannot read {} as PEM: {e}", path.display())))?;
        Ok(pem.trim_start_matches('\u{feff}').to_owned())
    };
    // The parser's own errors quote lines of the file, which may be the key's.
    let chain: Option<Vec<_>> =
        CertificateDer::pem_slice_iter(read(&files.cert)?.as_bytes()).map(Result::ok).collect();
    let chain = chain
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| StartError(format!("{cert} does not hold a PEM certificate")))?;
    let private_key = PrivateKeyDer::from_pem_slice(read(&files.key)?.as_bytes())
        .map_err(|_| StartError(format!("{key} does not hold an unencrypted PEM private key")))?;
    let mut config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private_key))
        .map_err(|error| StartError(format!("cannot serve TLS with {cert} and {key}: {error}")))?;
    config.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
    Ok(Arc::new(config).into())
}
