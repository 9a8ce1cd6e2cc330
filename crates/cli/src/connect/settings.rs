//! libpq's connection settings, from a URL or `key=value` text, flags, a service file and the environment.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;

use super::service;
use crate::args::Connection;
use crate::error::{Error, Result};

const VARIABLES: [(&str, &str); 17] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
];

pub type Pairs = Vec<(String, String)>;

#[derive(Clone, Default)]
pub struct Settings(BTreeMap<String, String>);

impl Settings {
    /// The first source to give a setting wins, in psql's order.
    pub fn gather(flags: &Connection) -> Result<Self> {
        let mut settings = Self::default();
        settings.fill(flags.dbname.as_deref().map(parse).transpose()?.unwrap_or_default().into_iter().rev());
        let named = [("host", &flags.host), ("port", &flags.port), ("user", &flags.username)];
        settings.fill(named.into_iter().filter_map(|(key, value)| Some((key, value.clone()?))));
        settings.fill(env::var("PGSERVICE").ok().map(|name| ("service", name)));
        if let Some(name) = settings.0.remove("service") {
            let file =
                env::var_os("PGSERVICEFILE").map_or_else(|| in_home(".pg_service.conf"), PathBuf::from);
            settings.fill(service::look_up(&file, &name)?);
        }
        settings.fill(VARIABLES.into_iter().filter_map(|(key, name)| Some((key, env::var(name).ok()?))));
        settings.fill(whoami::username().ok().map(|name| ("user", name)));
        settings.fill(settings.get("user").map(|user| ("dbname", user.to_owned())));
        settings.fill([("application_name", "outlast".to_owned()), ("connect_timeout", "10".to_owned())]);
        Ok(settings)
    }

    fn fill<K: Into<String>>(&mut self, pairs: impl IntoIterator<Item = (K, String)>) {
        for (key, value) in pairs.into_iter().filter(|(_, value)| !value.is_empty()) {
            self.0.entry(key.into()).or_insert(value);
        }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn set(&mut self, key: &str, value: String) {
        self.0.insert(key.to_owned(), value);
    }

    /// The file that a setting names, or else its usual place in the home directory.
    pub fn file(&self, key: &str, usual: &str) -> PathBuf {
        self.get(key).map_or_else(|| in_home(usual), PathBuf::from)
    }

    /// As `key='value'` text, without the settings in `except`.
    pub fn to_text(&self, except: &[&str]) -> String {
        let kept = self.0.iter().filter(|(key, _)| !except.contains(&key.as_str()));
        kept.map(|(key, value)| format!("{key}='{}' ", value.replace('\\', "\\\\").replace('\'', "\\'")))
            .collect()
    }
}

fn in_home(name: &str) -> PathBuf {
    env::home_dir().unwrap_or_else(|| "/nonexistent".into()).join(name)
}

fn parse(text: &str) -> Result<Pairs> {
    let pairs = match text.strip_prefix("postgresql://").or_else(|| text.strip_prefix("postgres://")) {
        Some(rest) => url(rest),
        None if text.contains('=') => keywords(text),
        None => Some(vec![("dbname".into(), text.into())]),
    };
    // The text may hold a password, so the message doesn't repeat it.
    pairs.ok_or_else(|| Error::Usage("--dbname is not a valid URL or list of key=value settings".into()))
}

fn url(text: &str) -> Option<Pairs> {
    let (credentials, rest) =
        text.split_once('@').filter(|(head, _)| !head.contains('/')).unwrap_or(("", text));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (servers, dbname) = rest.split_once('/').unwrap_or((rest, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(host_and_port).collect::<Option<_>>()?;
    let (host, port) = (hosts.join(","), ports.join(","));
    let parts =
        [("user", user), ("password", password), ("host", &host), ("port", &port), ("dbname", dbname)];
    let options = query.split('&').filter(|option| !option.is_empty()).map(|option| option.split_once('='));
    let decode = |text| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
    parts
        .into_iter()
        .map(Some)
        .chain(options)
        .map(|pair| Some((decode(pair?.0)?, decode(pair?.1)?)))
        .collect()
}

fn host_and_port(server: &str) -> Option<(&str, &str)> {
    match server.strip_prefix('[') {
        Some(rest) => rest.split_once(']').map(|(host, port)| (host, port.trim_start_matches(':'))),
        None => Some(server.split_once(':').unwrap_or((server, ""))),
    }
}

fn keywords(mut text: &str) -> Option<Pairs> {
    let mut pairs = Vec::new();
    while !text.trim().is_empty() {
        let (key, rest) = text.split_once('=')?;
        let quoted = rest.trim_start().strip_prefix('\'');
        let (mut characters, mut value) = (quoted.unwrap_or(rest.trim_start()).chars(), String::new());
        loop {
            match (characters.next(), quoted.is_some()) {
                (Some('\\'), _) => value.push(characters.next()?),
                (None, true) => return None,
                (Some('\''), true) | (None | Some(' ' | '\t' | '\n'), false) => break,
                (Some(character), _) => value.push(character),
            }
        }
        pairs.push((key.trim().to_owned(), value));
        text = characters.as_str();
    }
    Some(pairs)
}

#[cfg(test)]
mod tests {
    use super::{Settings, parse};

    fn normal(text: &str) -> Option<String> {
        let mut settings = Settings::default();
        settings.fill(parse(text).ok()?.into_iter().rev());
        Some(settings.to_text(&[]).trim().to_owned())
    }

    #[test]
    fn urls_and_keywords_are_read_as_libpq_reads_them() {
        for (text, expected) in [
            ("shop", "dbname='shop'"),
            ("postgres://", ""),
            ("postgres://a%40b:p+%2F?@h:1/d", "dbname='d' host='h' password='p+/?' port='1' user='a@b'"),
            ("postgresql://[::1]:5,b/?sslmode=require", "host='::1,b' port='5,' sslmode='require'"),
            ("postgresql://x/d?host=%2Ftmp&user=a@b", "dbname='d' host='/tmp' user='a@b'"),
            (r"host = h password='a \'b' port=1 port=2", r"host='h' password='a \'b' port='2'"),
        ] {
            assert_eq!(normal(text).as_deref(), Some(expected), "{text}");
        }
        for text in ["postgres://[::1", "postgres://h?x", "postgres://%ff", "a='b", "a=b c", "a=\\"] {
            assert_eq!(normal(text), None, "{text}");
        }
    }
}
