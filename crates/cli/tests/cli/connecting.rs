use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;

use outlast_testkit::http::Authority;
use outlast_testkit::{Cluster, files};

use crate::program::{BINARY, exits, has, isolated};

#[test]
fn it_connects_as_psql_does() {
    let (cluster, authority) = (Cluster::start(), Authority::new());
    let (port, password, home) = (cluster.port(), cluster.password(), tempfile::tempdir().unwrap());
    let list = |code, target: &str| {
        exits(code, isolated(BINARY).env("HOME", home.path()).args(["list", "-d", target]))
    };
    let url = format!("postgresql://postgres@127.0.0.1:{port}/postgres");
    has(&list(3, &url), "password missing");
    list(0, &cluster.server().url("postgres"));

    let line = format!("*:1:*:*:wrong\r\n*:{port}:postgres:postgres:{password}\r\n");
    files::replace(&home.path().join(".pgpass"), line.as_bytes(), 0o644).unwrap();
    has(&list(3, &url), "mode should be 0600");
    fs::set_permissions(home.path().join(".pgpass"), PermissionsExt::from_mode(0o600)).unwrap();
    list(0, &url);
    let latin1 = b"*:*:*:*:caf\xe9\n";
    cluster.connect().execute("CREATE DATABASE raw ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0");
    let create =
        r"DO $$BEGIN EXECUTE format('CREATE ROLE old SUPERUSER LOGIN PASSWORD %L', E'caf\xe9'); END$$";
    cluster.connect_to("raw").execute(create);
    files::replace(&home.path().join("old"), latin1, 0o600).unwrap();
    let old = format!("{url}?user=old&passfile={}", home.path().join("old").display());
    has(&list(3, &old), "line 1 of");
    exits(0, isolated(BINARY).env("PGPASSWORD", OsStr::from_bytes(b"caf\xe9")).args(["list", "-d", &old]));

    let socket =
        format!("\u{feff}[shop]\r\nhost={}\nport={port}\nuser=postgres\n", cluster.server().dir().display());
    fs::write(home.path().join(".pg_service.conf"), socket).unwrap();
    list(0, "service=shop sslmode=require");
    has(&list(3, &format!("{url}?sslmode=require")), "TLS");
    has(&list(2, &format!("{url}?colour=red")), "colour");

    let (server, client) = (authority.issue("localhost"), authority.issue("postgres"));
    let file = |name, text: String| cluster.write_file(name, text).display().to_string();
    let (root, stranger) = (file("root.crt", authority.pem()), file("other.crt", Authority::new().pem()));
    cluster.configure("ssl", "on");
    cluster.configure("ssl_cert_file", file("server.crt", server.certificate_pem()));
    cluster.configure("ssl_key_file", file("server.key", server.key_pem()));
    cluster.configure("ssl_ca_file", &root);
    file("data/pg_hba.conf", "hostssl template1 all all cert\nhostssl all all all password\n".into());
    cluster.restart();
    for (code, host, settings) in [
        (3, "localhost", "sslmode=disable".to_owned()),
        (0, "localhost", "sslmode=allow".to_owned()),
        (0, "localhost", "sslmode=require".to_owned()),
        (2, "localhost", "sslmode=verify-ca".to_owned()),
        (3, "localhost", format!("sslmode=require sslrootcert={stranger}")),
        (0, "localhost", format!("sslmode=verify-full sslrootcert={root}")),
        (0, "other.test", format!("sslmode=verify-ca sslrootcert={root}")),
        (3, "other.test", format!("sslmode=verify-full sslrootcert={root}")),
        (3, "localhost", "dbname=template1".to_owned()),
        // Logged in, and then refused because the extension is not there.
        (1, "localhost", {
            let (certificate, key) =
                (file("c.crt", client.certificate_pem()), file("c.key", client.key_pem()));
            format!("dbname=template1 sslcert={certificate} sslkey={key}")
        }),
    ] {
        list(code, &format!("host={host} hostaddr=127.0.0.1 port={port} user=postgres {settings}"));
    }
}
