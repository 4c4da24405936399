//! Where a PostgreSQL server is, and how to reach it safely.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls::{ClientConfig, RootCertStore};
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use crate::definition::Import;
use crate::error::{Error, Result, blocking};

const CONNECT_PATIENCE: Duration = Duration::from_secs(10);

pub struct Database {
    config: Config,
    pub query: String,
    pub cursor: String,
}

impl Database {
    pub fn new(import: &Import) -> Result<Self> {
        let invalid = |reason: &str| Error::Invalid(reason.into());
        let needs = || invalid("a PostgreSQL source needs --query and --cursor");
        let (query, cursor) = import.query.as_ref().zip(import.cursor.clone()).ok_or_else(needs)?;
        // The library's message may quote the URL. With a second '@' it would take a part of
        // the password for the host, which is shown.
        let url = import.source.replace("sslmode=verify-full", "sslmode=require");
        let config = url.parse::<Config>().ok().filter(|config| {
            url.matches('@').count() <= 1
                && config.get_user().is_some()
                && config.get_hosts().len() == 1
        });
        let mut config = config.ok_or_else(|| {
            invalid(
                "expected postgres://USER[:PASSWORD]@HOST[:PORT]/DATABASE[?sslmode=disable|require], \
                 with symbols in the password percent-encoded",
            )
        })?;
        if let (None, Some(password)) = (config.get_password(), &import.password) {
            config.password(password);
        }
        // "Prefer" would let anyone on the way turn TLS off, and read the hashes.
        if config.get_ssl_mode() == SslMode::Prefer {
            let is_local = config.get_hosts().iter().all(is_local)
                && config.get_hostaddrs().iter().all(IpAddr::is_loopback);
            config.ssl_mode(if is_local { SslMode::Disable } else { SslMode::Require });
        }
        config.application_name("authbase").keepalives_idle(Duration::from_secs(60));
        Ok(Self { config, query: query.trim().trim_end_matches(';').into(), cursor })
    }

    /// Without the user or the password.
    pub fn shown(&self) -> String {
        let host = match self.config.get_hosts().first() {
            Some(Host::Tcp(name)) => name.clone(),
            Some(Host::Unix(path)) => path.display().to_string(),
            None => String::new(),
        };
        let port = self.config.get_ports().first().unwrap_or(&5432);
        format!("postgres://{host}:{port}/{}", self.config.get_dbname().unwrap_or_default())
    }

    /// The connection ends when the handle is dropped.
    pub async fn connect(&self) -> Result<(Client, AbortOnDropHandle<()>)> {
        let uses_tls = self.config.get_ssl_mode() != SslMode::Disable;
        let connecting = self.config.connect(blocking(move || tls(uses_tls)).await?);
        let silent = |_| Error::Failed(format!("{} does not answer", self.shown()));
        let connected = tokio::time::timeout(CONNECT_PATIENCE, connecting).await.map_err(silent)?;
        let (client, connection) = connected.map_err(|error| self.failed(&error))?;
        Ok((client, AbortOnDropHandle::new(tokio::spawn(async { drop(connection.await) }))))
    }

    pub fn failed(&self, error: &tokio_postgres::Error) -> Error {
        let reason = match (error.as_db_error(), std::error::Error::source(error)) {
            (Some(error), _) => error.message().to_owned(),
            (None, Some(cause)) => format!("{error}: {cause}"),
            (None, None) => error.to_string(),
        };
        Error::Failed(format!("{}: {reason}", self.shown()))
    }
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|it: IpAddr| it.is_loopback())
        }
        Host::Unix(_) => true,
    }
}

/// It trusts the system's authorities, or those in `SSL_CERT_FILE`.
fn tls(is_used: bool) -> Result<MakeRustlsConnect> {
    let mut roots = RootCertStore::empty();
    if is_used {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = builder.map_err(Error::failed)?.with_root_certificates(roots);
    Ok(MakeRustlsConnect::new(config.with_no_client_auth()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(url: &str) -> Result<Database> {
        let (query, cursor) = (Some("q".into()), Some("c".into()));
        Database::new(&Import { source: url.into(), query, cursor, ..Import::default() })
    }

    #[test]
    fn tls_is_required_off_this_machine_unless_turned_off() {
        let mode = |url| parsed(url).unwrap().config.get_ssl_mode();
        assert_eq!(mode("postgres://u@db.example/x"), SslMode::Require);
        assert_eq!(mode("postgres://u@db.example/x?sslmode=prefer"), SslMode::Require);
        assert_eq!(mode("postgres://u@db.example/x?sslmode=disable"), SslMode::Disable);
        assert_eq!(mode("postgres://u@127.0.0.1/x"), SslMode::Disable);
        assert_eq!(mode("postgres://u@127.0.0.1/x?sslmode=verify-full"), SslMode::Require);
    }

    #[test]
    fn no_password_is_shown() {
        for url in ["postgres://u:hunter2@h/x", "postgres://u@h/x?password=hunter2"] {
            assert_eq!(parsed(url).unwrap().shown(), "postgres://h:5432/x");
        }
        for url in ["postgres://u:a@hunter2@h/x", "postgres://u:hunter2@h/x?hunter2=1"] {
            assert!(!parsed(url).err().unwrap().to_string().contains("hunter2"));
        }
    }
}
