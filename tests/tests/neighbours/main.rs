//! What else a production database has in it: replication, other extensions, a pooler, and its administrator.

mod extensions;
mod indexes;
mod locks;
mod pooler;
mod replication;
mod roles;

use outlast_testkit::{Cluster, Installation, Session};
use outlast_tests::workload::Workload;

/// Whether this PostgreSQL has another extension's library. Debian's must.
fn has_library(name: &str) -> bool {
    let server = Installation::chosen().unwrap();
    let is_there = server.pkglibdir.join(format!("{name}.so")).exists();
    if !is_there {
        assert!(!server.bindir.starts_with("/usr/lib/postgresql"), "`make test` installs {name}");
        eprintln!("{name} is not tested: this PostgreSQL lacks it");
    }
    is_there
}

fn add_user(cluster: &Cluster, role: &str) -> Session {
    cluster.create_role(role);
    cluster.connect().execute(format!("SELECT df.grant_usage('{role}', include_http => true)"));
    cluster.connect_as(role, "postgres")
}

#[track_caller]
fn finish_and_audit(workload: &Workload) {
    workload.finish("beside its neighbour");
    assert_eq!(workload.audit(), [""; 0]);
    workload.cluster.assert_no_crash();
}

/// Keeps work of every kind going for as long as `neighbour` runs.
fn under_load(workload: &Workload, neighbour: impl FnOnce(&Cluster) + Send) {
    const BATCHES_AT_ONCE: u32 = 3;
    let cluster = &workload.cluster;
    workload.submit();
    std::thread::scope(|scope| {
        let neighbour = scope.spawn(|| neighbour(cluster));
        outlast_testkit::wait_until("the neighbour to finish", || {
            if workload.tend().is_some_and(|open| open < BATCHES_AT_ONCE) {
                workload.submit();
            }
            neighbour.is_finished()
        });
    });
}
