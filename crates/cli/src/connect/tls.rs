//! `sslmode` and the certificate files.

use openssl::ssl::{SslConnector, SslConnectorBuilder, SslFiletype, SslMethod, SslVerifyMode};
use openssl::x509::store::{X509Lookup, X509StoreBuilder};
use openssl::x509::verify::X509VerifyFlags;
use postgres::config::SslMode;
use postgres_openssl::MakeTlsConnector;

use super::settings::Settings;
use crate::error::{Error, Result};

pub struct Tls {
    /// What to try, in order.
    pub modes: &'static [SslMode],
    pub connector: MakeTlsConnector,
}

impl Tls {
    pub fn new(settings: &Settings) -> Result<Self> {
        let trusts_system = settings.get("sslrootcert") == Some("system");
        let mode = settings.get("sslmode").unwrap_or(if trusts_system { "verify-full" } else { "prefer" });
        let modes: &[SslMode] = match mode {
            // Any public authority's certificate for any name would pass.
            _ if trusts_system && mode != "verify-full" => {
                return Err(Error::Usage("sslrootcert=system needs sslmode=verify-full".into()));
            }
            "disable" => &[SslMode::Disable],
            "allow" => &[SslMode::Disable, SslMode::Require],
            "prefer" => &[SslMode::Prefer, SslMode::Disable],
            "require" | "verify-ca" | "verify-full" => &[SslMode::Require],
            _ => return Err(Error::Usage(format!("\"{mode}\" is not an sslmode"))),
        };
        let mut builder = SslConnector::builder(SslMethod::tls_client())?;
        postgres_openssl::set_postgresql_alpn(&mut builder)?;
        if mode != "disable" {
            identify(&mut builder, settings)?;
            if !trusts_system {
                trust(&mut builder, settings, mode)?;
            }
        }
        let (mut connector, checks_name) = (MakeTlsConnector::new(builder.build()), mode == "verify-full");
        connector.set_callback(move |connection, _| {
            connection.set_verify_hostname(checks_name);
            Ok(())
        });
        Ok(Self { modes, connector })
    }
}

/// As in libpq, a root certificate that exists is used in every mode, and in place of the system's.
fn trust(builder: &mut SslConnectorBuilder, settings: &Settings, mode: &str) -> Result<()> {
    let root = settings.file("sslrootcert", ".postgresql/root.crt");
    if !root.exists() {
        builder.set_verify(SslVerifyMode::NONE);
        let missing = format!("sslmode={mode} needs {}, or sslrootcert=system", root.display());
        return if mode.starts_with("verify") { Err(Error::Usage(missing)) } else { Ok(()) };
    }
    let mut store = X509StoreBuilder::new()?;
    store.add_lookup(X509Lookup::file())?.load_cert_file(root, SslFiletype::PEM)?;
    let revoked = settings.file("sslcrl", ".postgresql/root.crl");
    if revoked.exists() {
        store.add_lookup(X509Lookup::file())?.load_crl_file(revoked, SslFiletype::PEM)?;
        store.set_flags(X509VerifyFlags::CRL_CHECK | X509VerifyFlags::CRL_CHECK_ALL)?;
    }
    builder.set_cert_store(store.build());
    Ok(())
}

fn identify(builder: &mut SslConnectorBuilder, settings: &Settings) -> Result<()> {
    let certificate = settings.file("sslcert", ".postgresql/postgresql.crt");
    if certificate.exists() {
        builder.set_certificate_chain_file(certificate)?;
        builder
            .set_private_key_file(settings.file("sslkey", ".postgresql/postgresql.key"), SslFiletype::PEM)?;
    }
    Ok(())
}
