//! libpq's connection settings, from a URL or `key=value` text, flags, a service file and the environment.

use std::collections::BTreeMap;
use std::env::{self, VarError};
use std::fmt::Display;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;

use super::keywords::{self, KEYWORDS, SESSION_VARIABLES, Treatment};
use super::service;
use crate::args::Connection;
use crate::error::{Error, Result};

pub type Pairs = Vec<(String, String)>;

#[derive(Default)]
pub struct Settings {
    /// An empty value means the default, and keeps later sources from giving another.
    values: BTreeMap<String, String>,
    /// `PGPASSWORD`, unless a setting outranks it. A password may be any bytes.
    pub password_variable: Option<Vec<u8>>,
    /// The server's settings that the environment asks for.
    pub session: Vec<(&'static str, String)>,
}

impl Settings {
    /// The first source to give a setting wins, in psql's order.
    pub fn gather(flags: &Connection) -> Result<Self> {
        let mut settings = Self::default();
        settings.fill(flags.dbname.as_deref().map(parse).transpose()?.unwrap_or_default().into_iter().rev());
        let named = [("host", &flags.host), ("port", &flags.port), ("user", &flags.username)];
        let given = |value: &Option<String>| value.clone().filter(|value| !value.is_empty());
        settings.fill(named.into_iter().filter_map(|(key, value)| Some((key, given(value)?))));
        settings.fill(variable("PGSERVICE")?.map(|name| ("service", name)));
        if let Some(name) = settings.get("service") {
            let own = env::var_os("PGSERVICEFILE").map_or_else(|| in_home(".pg_service.conf"), PathBuf::from);
            let shared = env::var_os("PGSYSCONFDIR").map(|dir| PathBuf::from(dir).join("pg_service.conf"));
            settings.fill(service::look_up(&own, shared.as_deref(), name)?);
        }
        settings.read_environment()?;
        settings.finish()
    }

    pub fn of_url(url: &str) -> Result<Self> {
        let mut settings = Self::default();
        settings.fill(parse(url)?);
        settings.finish()
    }

    fn read_environment(&mut self) -> Result<()> {
        for (key, name) in KEYWORDS.iter().filter_map(|&(key, name, _)| Some((key, name?))) {
            self.fill(variable(name)?.map(|value| (key, value)));
        }
        self.fill(
            variable("PGREQUIRESSL")?
                .filter(|value| value.starts_with('1'))
                .map(|value| ("requiressl", value)),
        );
        let password =
            env::var_os("PGPASSWORD").filter(|it| !it.is_empty() && !self.values.contains_key("password"));
        self.password_variable = password.map(|password| password.into_encoded_bytes());
        for (setting, name) in SESSION_VARIABLES {
            let value = variable(name)?.filter(|value| !value.eq_ignore_ascii_case("default"));
            self.session.extend(value.map(|value| (setting, value)));
        }
        Ok(())
    }

    /// Checks what was given, and adds the defaults.
    fn finish(mut self) -> Result<Self> {
        for (key, value) in &self.values {
            keywords::check(key, value).map_err(invalid)?;
        }
        self.values.retain(|_, value| !value.is_empty());
        self.fill(whoami::username().ok().map(|name| ("user", name)));
        self.fill(self.get("user").map(|user| ("dbname", user.to_owned())));
        self.fill([("application_name", "outlast".to_owned())]);
        Ok(self)
    }

    fn fill<K: Into<String>>(&mut self, pairs: impl IntoIterator<Item = (K, String)>) {
        for (key, value) in pairs {
            let (key, value) = match key.into() {
                old if old == "requiressl" => {
                    ("sslmode".into(), if value.starts_with('1') { "require" } else { "prefer" }.into())
                }
                key => (key, value),
            };
            self.values.entry(key).or_insert(value);
        }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The file that a setting names, or else its usual place in the home directory.
    pub fn file(&self, key: &str, usual: &str) -> PathBuf {
        self.get(key).map_or_else(|| in_home(usual), PathBuf::from)
    }

    /// The driver's share, as `key='value'` text.
    pub fn for_driver(&self) -> String {
        let pair = |(key, value): (&String, &String)| match keywords::treatment(key)? {
            Treatment::Driver(name) => {
                Some(format!("{name}='{}' ", value.replace('\\', "\\\\").replace('\'', "\\'")))
            }
            _ => None,
        };
        self.values.iter().filter_map(pair).collect()
    }
}

pub fn invalid(why: impl Display) -> Error {
    Error::Usage(format!("invalid connection setting: {why}"))
}

/// An empty variable is as good as none.
fn variable(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        Err(VarError::NotUnicode(_)) => Err(invalid(format!("{name} is not UTF-8"))),
        value => Ok(value.ok().filter(|value| !value.is_empty())),
    }
}

fn in_home(name: &str) -> PathBuf {
    env::home_dir().unwrap_or_else(|| "/nonexistent".into()).join(name)
}

fn parse(text: &str) -> Result<Pairs> {
    let pairs = match text.strip_prefix("postgresql://").or_else(|| text.strip_prefix("postgres://")) {
        Some(rest) => url(rest),
        None if text.contains('=') => keyword_pairs(text),
        None if text.is_empty() => Some(Vec::new()),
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
        .filter(|(_, value)| !value.is_empty())
        .map(Some)
        .chain(options)
        // JDBC's spelling, which libpq takes in a URL.
        .map(|pair| if pair == Some(("ssl", "true")) { Some(("sslmode", "require")) } else { pair })
        .map(|pair| Some((decode(pair?.0)?, decode(pair?.1)?)))
        .collect()
}

fn host_and_port(server: &str) -> Option<(&str, &str)> {
    match server.strip_prefix('[') {
        Some(rest) => rest.split_once(']').map(|(host, port)| (host, port.trim_start_matches(':'))),
        None => Some(server.split_once(':').unwrap_or((server, ""))),
    }
}

fn keyword_pairs(mut text: &str) -> Option<Pairs> {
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
        let pairs = settings.values.iter().map(|(key, value)| format!("{key}='{value}'"));
        Some(pairs.collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn urls_and_keywords_are_read_as_libpq_reads_them() {
        for (text, expected) in [
            ("shop", "dbname='shop'"),
            ("postgres://", ""),
            ("postgres://a%40b:p+%2F?@h:1/d", "dbname='d' host='h' password='p+/?' port='1' user='a@b'"),
            ("postgresql://[::1]:5,b/?sslmode=require", "host='::1,b' port='5,' sslmode='require'"),
            ("postgresql://x/d?host=%2Ftmp&user=a@b", "dbname='d' host='/tmp' user='a@b'"),
            (r"host = h password='a \'b' port=1 port=2", "host='h' password='a 'b' port='2'"),
        ] {
            assert_eq!(normal(text).as_deref(), Some(expected), "{text}");
        }
        for text in ["postgres://[::1", "postgres://h?x", "postgres://%ff", "a='b", "a=b c", "a=\\"] {
            assert_eq!(normal(text), None, "{text}");
        }
    }
}
