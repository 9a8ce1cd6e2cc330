//! A step that loses a conflict at its checkpoint or its commit is run again at once.

use crate::support::*;

#[test]
fn an_instance_goes_on_after_its_step_has_lost_a_serialization_conflict() {
    let cluster = cluster().set("default_transaction_isolation", "serializable").start();
    let db = furnish(cluster.connect());
    let step = "df.retry('INSERT INTO effects SELECT count(*) FROM effects', 100, '1 ms')";
    for round in 1..=5 {
        db.execute(format!("SELECT df.start({step} ~> {step} ~> {step}) FROM generate_series(1, 8)"));
        db.wait_for("SELECT count(*) FROM outlast.cursor", 0);
        assert_eq!(db.int("SELECT count(DISTINCT tag) FROM effects"), 24 * round);
    }
}
