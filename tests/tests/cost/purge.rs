//! Purging instances and their keys.

use crate::*;

#[test]
fn a_purge_takes_linear_work_under_an_old_snapshot_and_does_not_sweep_responses_for_each_batch() {
    let cluster = builder().start();
    let (db, _old) = (cluster.connect(), old_snapshot(&cluster));
    db.execute(
        "SELECT df.define('job', df.sleep_for('1 day'));
         SELECT count(df.cancel(df.submit('job', key => g::text))) FROM generate_series(1, 1500) g",
    );
    db.wait_for("SELECT count(*) FROM outlast.cursor", 0);
    cluster.configure("outlast.key_retention", 0);
    cluster.reload_with("outlast.retention", 0);
    db.wait_for(
        "SELECT sum(n_tup_del) FROM pg_stat_user_tables WHERE relname IN ('ending', 'submission')",
        3000,
    );
    assert_linear(&cluster, &["ending", "submission", "instance", "inbox"], 1500);

    let db = cluster.connect();
    let scans =
        |index| db.int(format!("SELECT idx_scan FROM pg_stat_user_indexes WHERE indexrelname = '{index}'"));
    assert!(scans("_http_response_expiry") < scans("ending_expiry"));
}
