//! `sslmode` and the certificate files.

use std::fs;
use std::path::Path;

use openssl::pkey::PKey;
use openssl::ssl::{SslConnector, SslConnectorBuilder, SslFiletype, SslMethod, SslVerifyMode, SslVersion};
use openssl::x509::store::{X509Lookup, X509StoreBuilder};
use openssl::x509::verify::X509VerifyFlags;
use postgres_openssl::MakeTlsConnector;
use tokio_postgres::config::SslMode;

use super::settings::{Settings, invalid};
use crate::error::{Error, Result};

/// Oldest first.
const VERSIONS: [(&str, SslVersion); 4] = [
    ("TLSv1", SslVersion::TLS1),
    ("TLSv1.1", SslVersion::TLS1_1),
    ("TLSv1.2", SslVersion::TLS1_2),
    ("TLSv1.3", SslVersion::TLS1_3),
];

pub struct Tls {
    /// What to try, in order.
    pub modes: &'static [SslMode],
    pub connector: MakeTlsConnector,
}

impl Tls {
    /// Without `has_tcp`, no certificate is needed or read.
    pub fn new(settings: &Settings, has_tcp: bool) -> Result<Self> {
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
            _ => &[SslMode::Require],
        };
        if settings.get("sslnegotiation") == Some("direct") && modes.contains(&SslMode::Disable) {
            return Err(invalid("sslnegotiation=direct needs sslmode=require or stronger"));
        }
        let mut builder = SslConnector::builder(SslMethod::tls_client())?;
        postgres_openssl::set_postgresql_alpn(&mut builder)?;
        limit_versions(&mut builder, settings)?;
        if has_tcp && mode != "disable" {
            identify(&mut builder, settings)?;
            if !trusts_system {
                trust(&mut builder, settings, mode)?;
            }
        }
        let (mut connector, checks_name) = (MakeTlsConnector::new(builder.build()), mode == "verify-full");
        let sends_name = settings.get("sslsni").is_none_or(|value| value.starts_with('1'));
        connector.set_callback(move |connection, _| {
            connection.set_use_server_name_indication(sends_name);
            connection.set_verify_hostname(checks_name);
            Ok(())
        });
        Ok(Self { modes, connector })
    }
}

fn limit_versions(builder: &mut SslConnectorBuilder, settings: &Settings) -> Result<()> {
    let index = |key, default| {
        let name = settings.get(key).unwrap_or(default);
        let found = VERSIONS.iter().position(|(known, _)| known.eq_ignore_ascii_case(name));
        found.ok_or_else(|| invalid(format!("{key}={name} is not a version of TLS, such as TLSv1.3")))
    };
    let (min, max) =
        (index("ssl_min_protocol_version", "TLSv1.2")?, index("ssl_max_protocol_version", "TLSv1.3")?);
    if min > max {
        return Err(invalid("ssl_min_protocol_version is above ssl_max_protocol_version"));
    }
    builder.set_min_proto_version(Some(VERSIONS[min].1))?;
    Ok(builder.set_max_proto_version(Some(VERSIONS[max].1))?)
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
    let directory = settings.get("sslcrldir");
    let has_file = revoked.exists() && (directory.is_none() || settings.get("sslcrl").is_some());
    if has_file {
        store.add_lookup(X509Lookup::file())?.load_crl_file(revoked, SslFiletype::PEM)?;
    }
    if let Some(directory) = directory {
        store.add_lookup(X509Lookup::hash_dir())?.add_dir(directory, SslFiletype::PEM)?;
    }
    if has_file || directory.is_some() {
        store.set_flags(X509VerifyFlags::CRL_CHECK | X509VerifyFlags::CRL_CHECK_ALL)?;
    }
    builder.set_cert_store(store.build());
    Ok(())
}

fn identify(builder: &mut SslConnectorBuilder, settings: &Settings) -> Result<()> {
    let certificate = settings.file("sslcert", ".postgresql/postgresql.crt");
    if !certificate.exists() || settings.get("sslcertmode") == Some("disable") {
        return Ok(());
    }
    builder.set_certificate_chain_file(certificate)?;
    let key = settings.file("sslkey", ".postgresql/postgresql.key");
    match settings.get("sslpassword") {
        Some(password) => builder
            .set_private_key(&*PKey::private_key_from_pem_passphrase(&read(&key)?, password.as_bytes())?)?,
        None => builder.set_private_key_file(key, SslFiletype::PEM)?,
    }
    Ok(())
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(|cause| Error::Usage(format!("could not read {}: {cause}", path.display())))
}
