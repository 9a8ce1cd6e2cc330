//! Every keyword of libpq, its environment variable, and what the command does with it.

use Treatment::{Driver, Here, NoEffect, Only, Refused};

#[derive(Clone, Copy)]
pub enum Treatment {
    /// The driver has it, under this name.
    Driver(&'static str),
    /// The other files of this directory act on it.
    Here,
    /// These values are honoured, and any other is refused.
    Only(&'static [&'static str]),
    /// It tunes something that the command never does, and protects nothing.
    NoEffect,
    /// It asks for something that the command can't do. The text says what to do instead.
    Refused(&'static str),
}

const SSL_MODES: &[&str] = &["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];
const SERVER_KINDS: &[&str] = &["any", "read-write", "read-only", "primary", "standby", "prefer-standby"];

pub const KEYWORDS: &[(&str, Option<&str>, Treatment)] = &[
    ("host", Some("PGHOST"), Here),
    ("hostaddr", Some("PGHOSTADDR"), Here),
    ("port", Some("PGPORT"), Here),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT"), Here),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS"), Only(SERVER_KINDS)),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS"), Only(&["disable", "random"])),
    ("keepalives", None, Driver("keepalives")),
    ("keepalives_idle", None, Driver("keepalives_idle")),
    ("keepalives_interval", None, Driver("keepalives_interval")),
    ("keepalives_count", None, Driver("keepalives_retries")),
    // Not libpq's, but release 0.1.0 took it.
    ("keepalives_retries", None, Driver("keepalives_retries")),
    ("tcp_user_timeout", None, Driver("tcp_user_timeout")),
    ("min_protocol_version", Some("PGMINPROTOCOLVERSION"), Only(&["3.0"])),
    ("max_protocol_version", Some("PGMAXPROTOCOLVERSION"), Only(&["3.0", "3.2", "latest"])),
    ("replication", None, Only(&["0", "false", "off", "no"])),
    // The session.
    ("service", Some("PGSERVICE"), Here),
    ("dbname", Some("PGDATABASE"), Driver("dbname")),
    ("user", Some("PGUSER"), Driver("user")),
    ("options", Some("PGOPTIONS"), Driver("options")),
    ("application_name", Some("PGAPPNAME"), Driver("application_name")),
    ("fallback_application_name", None, NoEffect),
    ("client_encoding", None, NoEffect),
    // Authentication. `PGPASSWORD` is read apart, since it need not be text.
    ("password", None, Driver("password")),
    ("passfile", Some("PGPASSFILE"), Here),
    ("channel_binding", Some("PGCHANNELBINDING"), Driver("channel_binding")),
    ("require_auth", Some("PGREQUIREAUTH"), Refused("channel_binding=require insists on SCRAM over TLS")),
    ("requirepeer", Some("PGREQUIREPEER"), Here),
    ("scram_client_key", None, Refused("give a password")),
    ("scram_server_key", None, Refused("give a password")),
    ("gssencmode", Some("PGGSSENCMODE"), Only(&["disable", "prefer"])),
    ("gssdelegation", None, NoEffect),
    ("gsslib", None, NoEffect),
    ("krbsrvname", None, NoEffect),
    ("oauth_issuer", None, NoEffect),
    ("oauth_client_id", None, NoEffect),
    ("oauth_client_secret", None, NoEffect),
    ("oauth_scope", None, NoEffect),
    // TLS.
    ("sslmode", Some("PGSSLMODE"), Only(SSL_MODES)),
    ("sslnegotiation", Some("PGSSLNEGOTIATION"), Driver("sslnegotiation")),
    ("sslrootcert", Some("PGSSLROOTCERT"), Here),
    ("sslcrl", Some("PGSSLCRL"), Here),
    ("sslcrldir", Some("PGSSLCRLDIR"), Here),
    ("sslcert", Some("PGSSLCERT"), Here),
    ("sslkey", Some("PGSSLKEY"), Here),
    ("sslpassword", None, Here),
    ("sslcertmode", Some("PGSSLCERTMODE"), Only(&["disable", "allow"])),
    ("sslsni", Some("PGSSLSNI"), Here),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION"), Here),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION"), Here),
    ("sslcompression", None, NoEffect),
    ("sslkeylogfile", None, NoEffect),
];

/// The variables with which libpq sets a server's setting.
pub const SESSION_VARIABLES: [(&str, &str); 3] =
    [("timezone", "PGTZ"), ("datestyle", "PGDATESTYLE"), ("geqo", "PGGEQO")];

pub fn treatment(keyword: &str) -> Option<Treatment> {
    KEYWORDS.iter().find(|(name, ..)| *name == keyword).map(|(.., treatment)| *treatment)
}

/// Says why a setting can't be used, if it can't. A value that may be secret is not repeated.
pub fn check(keyword: &str, value: &str) -> Result<(), String> {
    match treatment(keyword) {
        None => Err(format!("\"{keyword}\" is not a connection setting")),
        Some(Only(values)) if !values.contains(&value) => {
            Err(format!("{keyword}={value} is not supported: use {}", values.join(", ")))
        }
        // It would otherwise hide a stricter value in the environment.
        Some(Driver("channel_binding")) if value.is_empty() => Err(format!("{keyword} is empty")),
        // OpenSSL takes C strings.
        Some(_) if value.contains('\0') => Err(format!("{keyword} holds a zero byte")),
        Some(Refused(instead)) => Err(format!("{keyword} is not supported: {instead}")),
        Some(_) => Ok(()),
    }
}
