//! Being preloaded beside pg_net or pg_durable, as during a migration.

use std::process::Command;

use outlast_testkit::http::Server;
use outlast_testkit::{Cluster, Installation, process};

use crate::support::*;

/// Defines one setting as the peer does. A setting that is defined twice stops the postmaster.
const STAND_IN: &str = r#"
    #include "postgres.h"
    #include "fmgr.h"
    #include "utils/guc.h"
    PG_MODULE_MAGIC;
    static char *value;
    void _PG_init(void) {
        DefineCustomStringVariable(SETTING, "The peer's own.", NULL, &value, "7", PGC_SIGHUP, 0, NULL, NULL, NULL);
    }
"#;

fn build_stand_in(cluster: &Cluster, setting: &str) -> String {
    let peer = setting.split_once('.').unwrap().0;
    let (source, library) = (cluster.write_file("peer.c", STAND_IN), cluster.path(&format!("{peer}.so")));
    let pg_config = Installation::chosen().unwrap().pg_config;
    let headers = process::output(Command::new(pg_config).arg("--includedir-server")).unwrap();
    // conda-forge's headers include this one, which glibc lacks.
    cluster.write_file("xlocale.h", "#include <locale.h>\n");
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-I", headers.trim(), &format!("-DSETTING=\"{setting}\"")]);
    process::output(cc.arg("-I").arg(cluster.path("")).arg(source).arg("-o").arg(&library)).unwrap();
    library.display().to_string()
}

#[test]
fn a_preloaded_peer_keeps_its_own_settings_whichever_is_loaded_first() {
    let (cluster, server) = (cluster().start(), Server::ok());
    let peers = ["pg_net.ttl", "pg_durable.retention_days"].map(|name| build_stand_in(&cluster, name));
    for libraries in
        [format!("pg_outlast, {}", peers.join(", ")), format!("{}, pg_outlast", peers.join(", "))]
    {
        cluster.configure("shared_preload_libraries", libraries);
        cluster.restart();
        let db = cluster.connect();
        let settings = "SELECT short_desc FROM pg_settings WHERE name ~ '^pg_(net|durable)[.]'";
        assert_eq!(db.lines(settings), ["The peer's own."; 2]);
        db.run("'SELECT 1'");
        await_response(&db, post(&db, &server.url("/")));
    }
    assert_quiet(&cluster);
}
