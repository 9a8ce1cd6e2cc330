//! The test kit's clusters do what the other tests assume.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use outlast_testkit::{Cluster, process, wait_until};

fn plain() -> Cluster {
    Cluster::builder().without_preload().start()
}

#[test]
fn a_cluster_uses_its_stage_and_demands_a_password() {
    let cluster = plain();
    let db = cluster.connect();
    assert!(db.value("SELECT setting FROM pg_config WHERE name = 'PKGLIBDIR'").contains("/stages/"));
    assert_eq!(db.lines("SELECT DISTINCT auth_method FROM pg_hba_file_rules"), ["password"]);

    cluster.create_role("Al ice");
    cluster.create_database_with("legacy", "ENCODING 'LATIN1'");
    let alice = cluster.connect_as("Al ice", "legacy");
    assert_eq!(alice.lines("SELECT current_user, getdatabaseencoding(), NULL"), ["Al ice|LATIN1|NULL"]);
    assert_eq!(alice.error("CREATE ROLE bob").code, "42501");

    cluster.reload_with("work_mem", "7MB");
    assert_eq!(db.value("SHOW work_mem"), "7MB");
}

#[test]
fn a_kill_is_a_crash_and_a_restart_is_not() {
    let cluster = plain();
    cluster.connect().execute("CREATE TABLE kept AS SELECT 1 AS n");
    cluster.restart();
    cluster.assert_no_crash();

    let children = process::children(cluster.postmaster_pid());
    assert!(!children.is_empty());
    cluster.kill();
    assert!(!children.into_iter().any(process::is_alive));
    cluster.start_again();
    cluster.wait_for_log("automatic recovery in progress");
    assert_eq!(cluster.connect().int("TABLE kept"), 1);

    let (pid, dir) = (cluster.postmaster_pid(), cluster.path(""));
    drop(cluster);
    assert!(!process::is_alive(pid) && !dir.exists());
}

#[test]
fn data_reaches_a_promoted_standby_and_a_restored_dump() {
    let primary = plain();
    let standby = primary.standby();
    primary.connect().execute("SET synchronous_commit = off; CREATE TABLE kept AS SELECT 1 AS n");
    primary.wait_for_replay(&standby);
    standby.promote();
    standby.connect().execute("INSERT INTO kept VALUES (2)");

    primary.create_database("restored");
    primary.pg_restore("restored", &standby.pg_dump("postgres", "directory"), &["-j2"]);
    assert_eq!(primary.psql(&["-d", "restored", "-c", "SELECT sum(n) FROM kept"]), "3\n");
}

#[test]
fn a_server_and_its_files_go_when_the_test_process_is_killed() {
    const VICTIM: &str = "OUTLAST_TEST_VICTIM";
    if std::env::var_os(VICTIM).is_some() {
        let cluster = plain();
        eprintln!("{} {}", cluster.postmaster_pid(), cluster.path("").display());
        std::io::stdin().read_line(&mut String::new()).unwrap();
        return;
    }
    let mut victim = Command::new(std::env::current_exe().unwrap())
        .args(["--nocapture", "--exact", std::thread::current().name().unwrap()])
        .env(VICTIM, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let line = BufReader::new(victim.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let (pid, dir) = line.split_once(' ').unwrap();
    let pid = pid.parse().unwrap();
    assert!(process::is_alive(pid) && Path::new(dir).exists());

    victim.kill().unwrap();
    victim.wait().unwrap();
    wait_until("the clean-up", || !process::is_alive(pid) && !Path::new(dir).exists());
}

#[test]
fn data_reaches_an_upgraded_cluster() {
    let Some((older, newer)) = outlast_testkit::upgrade_pair() else { return };
    let old = Cluster::builder().without_preload().major(older).start();
    old.connect().execute("CREATE TABLE kept AS SELECT 1 AS n");
    let new = old.pg_upgrade(newer);
    let db = new.connect();
    assert_eq!(db.int("SELECT current_setting('server_version_num')::int / 10000"), i64::from(newer));
    assert_eq!(db.int("TABLE kept"), 1);
}
