//! The same variables and settings go to psql and to the command. Both must reach the same session, or none.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use openssl::pkey::PKey;
use openssl::symm::Cipher;
use outlast_testkit::http::Authority;
use outlast_testkit::{Cluster, Profile, files, staged, upgrade_pair};

use crate::program::{BINARY, isolated};

/// It stands in for the function behind `outlast list`, and describes the session in its error.
const DESCRIBE: &str = "
    CREATE SCHEMA df;
    GRANT USAGE ON SCHEMA df TO PUBLIC;
    CREATE FUNCTION df.search(text, text, text, int, text, OUT started_at timestamptz, OUT ended_at timestamptz)
    LANGUAGE plpgsql AS $$ BEGIN
        RAISE '<%>', (
            SELECT concat_ws(' ', CASE WHEN pg_is_in_recovery() THEN 'standby' ELSE 'primary' END, session_user,
                current_database(), CASE WHEN inet_client_addr() IS NULL THEN 'socket' ELSE coalesce(version, 'plain') END,
                client_dn, nullif(nullif(current_setting('application_name'), 'psql'), 'outlast'),
                current_setting('TimeZone'), current_setting('DateStyle'), current_setting('geqo'), current_setting('work_mem'))
            FROM pg_stat_ssl WHERE pid = pg_backend_pid());
    END $$";

const RULES: &str = "
    local all all scram-sha-256
    host replication all 127.0.0.1/32 scram-sha-256
    hostssl all certified 127.0.0.1/32 cert
    hostnossl all plain 127.0.0.1/32 scram-sha-256
    host all plain 127.0.0.1/32 reject
    host all clear 127.0.0.1/32 password
    host all trusted 127.0.0.1/32 trust
    host all all 127.0.0.1/32 scram-sha-256
";

/// A primary with TLS, a standby without, and a port that accepts and stays silent.
struct Servers {
    primary: Cluster,
    _standby: Cluster,
    _silent: TcpListener,
    home: tempfile::TempDir,
    placeholders: Vec<(&'static str, String)>,
}

impl Servers {
    fn start() -> Self {
        let (primary, authority) = (Cluster::builder().without_preload().start(), Authority::new());
        let (home, silent) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        for role in ["certified", "plain", "clear", "trusted"] {
            primary.create_role(role);
        }
        primary.connect().execute(DESCRIBE);
        primary.create_database("plain").execute(DESCRIBE);
        primary.write_file("data/pg_hba.conf", RULES);
        let standby = primary.standby();

        let (server, client) = (authority.issue("localhost"), authority.issue("certified"));
        primary.configure("ssl", "on");
        primary.configure("ssl_cert_file", primary.write_file("s.crt", server.certificate_pem()).display());
        primary.configure("ssl_key_file", primary.write_file("s.key", server.key_pem()).display());
        primary.configure("ssl_ca_file", primary.write_file("root.crt", authority.pem()).display());
        primary.restart();

        let key = PKey::private_key_from_pem(client.key_pem().as_bytes()).unwrap();
        let locked = key.private_key_to_pem_pkcs8_passphrase(Cipher::aes_256_cbc(), b"sesame").unwrap();
        for dir in ["etc", "empty"] {
            fs::create_dir(home.path().join(dir)).unwrap();
        }
        for (name, contents) in [
            ("root.crt", authority.pem()),
            ("other.crt", Authority::new().pem()),
            ("c.crt", client.certificate_pem()),
            ("c.key", client.key_pem()),
            ("locked.key", String::from_utf8(locked).unwrap()),
            (
                "passwords",
                format!("localhost:*:*:*:wrong\n127.0.0.1:*:postgres:postgres:{}\n", primary.password()),
            ),
            (
                ".pg_service.conf",
                "[own]\nuser=clear\nuser=plain\n[old]\nsslmode=require\n[odd]\ncolour=red\n".into(),
            ),
            ("etc/pg_service.conf", "[own]\nuser=plain\n[shared]\nuser=trusted\n".into()),
        ] {
            files::replace(&home.path().join(name), contents.as_bytes(), 0o600).unwrap();
        }
        let socket = primary.server().dir().display().to_string();
        let placeholders = vec![
            ("$primary", primary.port().to_string()),
            ("$standby", standby.port().to_string()),
            ("$silent", silent.local_addr().unwrap().port().to_string()),
            ("$socket", socket),
            ("$home", home.path().display().to_string()),
            ("$two", "127.0.0.1,127.0.0.1".into()),
            ("$named", "host=localhost hostaddr=127.0.0.1".into()),
        ];
        Self { primary, _standby: standby, _silent: silent, home, placeholders }
    }

    /// The session that a program reached, or `none`; and all that it said.
    fn reach(&self, mut program: Command, variables: &str, settings: &str) -> (String, String) {
        let fill = |text: &str| {
            self.placeholders.iter().fold(text.to_owned(), |text, (key, value)| text.replace(key, value))
        };
        program.envs(self.primary.server().client_env()).env("HOME", self.home.path());
        program.envs(fill(variables).split_whitespace().map(|pair| pair.split_once('=').unwrap()));
        let output = program.args(["-w", "-d", &fill(settings)]).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr).into_owned();
        let session = said.split_once('<').and_then(|(_, rest)| rest.split_once('>'));
        assert_ne!(output.status.code(), Some(101), "{said}");
        (session.map_or("none", |(session, _)| session).to_owned(), said)
    }
}

#[test]
fn it_reaches_the_session_that_psql_does_or_refuses() {
    let servers = Servers::start();
    let major = upgrade_pair().map_or(servers.primary.major(), |(_, newer)| newer);
    let psql = staged(major, Profile::Debug).bindir.join("psql");
    let mut faults = Vec::new();
    for case in
        include_str!("like_psql.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        let [since, variables, settings, expected] = case.split('|').map(str::trim).collect::<Vec<_>>()[..]
        else {
            panic!("{case}")
        };
        let (mut theirs, mut ours) = (isolated(psql.to_str().unwrap()), isolated(BINARY));
        theirs.args(["-Xc", "SELECT df.search(NULL, NULL, NULL, 1, NULL)"]);
        ours.arg("list");
        let (ours, said) = servers.reach(ours, variables, settings);
        if let Some(keyword) = expected.strip_prefix("refused ") {
            if ours != "none" || !said.contains(keyword) || !said.contains("not supported") {
                faults.push(format!("{case}\n  outlast: {said}"));
            }
            continue;
        }
        let knows_it = since.parse().map_or(true, |since| major >= since);
        let (theirs, psql_said) =
            if knows_it { servers.reach(theirs, variables, settings) } else { Default::default() };
        if !ours.contains(expected) || (knows_it && ours != theirs) {
            faults.push(format!("{case}\n  outlast: {said}  psql: {psql_said}"));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
