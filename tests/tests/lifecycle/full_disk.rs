//! A disk with no room for tables. Its WAL has room, since PostgreSQL itself stops when that is full.

use std::fs;

use outlast_testkit::wait_until;
use outlast_tests::preload::Library;
use outlast_tests::workload::Workload;

use crate::support::*;

#[test]
fn every_kind_of_work_waits_quietly_for_room_and_then_finishes() {
    let library = Library::build(include_str!("full_disk.c"));
    let builder = library.preload(cluster());
    let workload = Workload::new(builder.set("outlast.enabled", "off").set("autovacuum", "off"));
    let cluster = &workload.cluster;
    (0..3).for_each(|_| workload.submit());
    let full = cluster.write_file("data/full", "");
    cluster.reload_with("outlast.enabled", "on");
    // Every worker has tried, and tried again.
    wait_until("writes to be refused", || fs::metadata(&full).unwrap().len() > 100);
    workload.server.wait_for(3);
    await_health(&cluster.connect(), "workers", "found a disk full");
    assert_eq!(cluster.log_lines(&["No space left on device"]).len(), 1);

    fs::remove_file(full).unwrap();
    workload.finish("once there is room");
    assert_eq!(workload.audit(), [""; 0]);
    // An outcome that could not be stored was kept, and its request not sent again.
    assert_eq!(
        workload.server.requests().iter().filter(|request| request.path().starts_with("/plain/")).count(),
        3
    );
    cluster.assert_no_crash();
}
