//! A library that is older than the schema holds all work, and says so.

use outlast_testkit::{Cluster, files};

use crate::parked::{self, Parked};
use crate::{Build, UPDATE, VERSION, version_health};

/// A digest of each of the extension's tables.
fn stored(cluster: &Cluster) -> Vec<String> {
    cluster.connect_to(parked::DATABASE).lines(
        "SELECT oid::regclass, md5(query_to_xml(format('SELECT t::text FROM %s AS t ORDER BY 1', oid::regclass), true, false, '')::text)
         FROM pg_class WHERE relkind = 'r' AND relnamespace::regnamespace::text IN ('df', 'net', 'outlast') ORDER BY oid",
    )
}

fn assert_all_is_held(parked: &Parked, cluster: &Cluster, before: &[String], schema_version: &str) {
    let progress = parked.progress(cluster);
    parked.open_gate(cluster);
    let [status, detail, _] = version_health(&cluster.connect_to(parked::DATABASE));
    assert!(status == "error" && detail.contains(schema_version), "{status}: {detail}");

    // While a database of the library's own version works, the workers have every chance to touch the other.
    let own = cluster.create_database("own");
    own.run("df.loop('SELECT' ~> df.sleep_for('50 ms'), 'SELECT count(*) < 20 FROM df.history(''{sys_instance_id}'')')");
    assert_eq!(parked.progress(cluster), progress);
    assert_eq!(stored(cluster), before);
}

/// Leaves the server running on this build with its workers off, so that nothing moves before the test's next start.
fn park(parked: &mut Parked, cluster: &Cluster, then: &str) -> Vec<String> {
    let this_build = cluster.server().installation().clone();
    parked.fill(cluster);
    parked.settle_and_kill(cluster);
    cluster.configure("outlast.enabled", "off");
    cluster.start_on(&this_build);
    parked.commit_unseen(cluster);
    parked.use_as_an_application(cluster);
    cluster.connect_to(parked::DATABASE).execute(then);
    let before = stored(cluster);
    cluster.stop();
    cluster.configure("outlast.enabled", "on");
    before
}

#[test]
fn an_earlier_release_holds_the_work_of_this_schema_until_this_library_is_back() {
    for release in Build::releases() {
        let mut parked = Parked::new();
        let cluster = parked.builder().start();
        let before = park(&mut parked, &cluster, UPDATE);
        cluster.start_on(&release.installation);
        assert_all_is_held(&parked, &cluster, &before, VERSION);

        cluster.stop();
        cluster.start_on(&Build::current().installation);
        assert_eq!(parked.finish_and_audit(&cluster), [""; 0]);
    }
}

#[test]
fn this_library_holds_the_work_of_a_later_schema() {
    let (_dir, installation) = Build::current().private_copy();
    // As text it sorts before ours.
    let later = "0.100.0";
    for script in
        [format!("pg_outlast--{VERSION}--{later}.sql"), format!("pg_outlast--{later}--{VERSION}.sql")]
    {
        files::replace(&installation.extension_dir().join(script), b"", 0o644).unwrap();
    }

    let mut parked = Parked::new();
    let cluster = parked.builder().installation(installation).start();
    let before = park(&mut parked, &cluster, &format!("{UPDATE} TO '{later}'"));
    cluster.start_again();
    assert_all_is_held(&parked, &cluster, &before, later);
    let db = cluster.connect_to(parked::DATABASE);
    assert!(!version_health(&db)[2].contains(UPDATE), "an update is no way out of this");

    // There is no later library to put back, so the schema comes back instead.
    db.execute(format!("{UPDATE} TO '{VERSION}'"));
    assert_eq!(parked.finish_and_audit(&cluster), [""; 0]);
}

#[test]
fn the_earlier_library_can_be_put_back_until_the_update() {
    for release in Build::releases() {
        let mut parked = Parked::new();
        let cluster = parked.builder().installation(release.installation.clone()).start();
        parked.fill(&cluster);
        parked.settle_and_kill(&cluster);
        cluster.start_on(&Build::current().installation);
        parked.commit_unseen(&cluster);
        parked.open_gate(&cluster);
        parked.use_as_an_application(&cluster);
        cluster.stop();
        cluster.start_on(&release.installation);
        assert_eq!(parked.finish_and_audit(&cluster), [""; 0]);
    }
}
