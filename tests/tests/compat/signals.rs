//! Signals and cancels.

use serde_json::json;

use crate::{role, wait_for_wait};

#[test]
fn a_signal_is_delivered_early_or_inside_a_race() {
    let db = role("signals");
    let id = db.start("df.wait_for_signal('first') ~> (df.wait_for_signal('ok') | df.sleep(600))");
    db.execute(format!("SELECT df.signal('{id}', 'ok', 'text')"));
    wait_for_wait(&db, &id, "signal");
    db.execute(format!("SELECT df.signal('{id}', 'first')"));
    assert_eq!(db.result(&id), json!({"signal_name": "ok", "timed_out": false, "data": "text"}));
}

#[test]
fn signal_and_cancel_roll_back_unless_immediate() {
    let db = role("rollback");
    let id = db.start("df.wait_for_signal('go')");
    wait_for_wait(&db, &id, "signal");
    db.execute(format!("BEGIN; SELECT df.signal('{id}', 'go', '1'), df.cancel('{id}'); ROLLBACK"));
    db.execute(format!(
        "BEGIN; SET LOCAL outlast.signal_delivery = immediate; SELECT df.signal('{id}', 'go', '2')"
    ));
    assert_eq!(db.value(format!("SELECT df.await_instance('{id}')")), "completed");
    db.execute("ROLLBACK");
    assert_eq!(db.result(&id)["data"], 2);
}

#[test]
fn a_cancel_shows_in_every_function_and_view() {
    let db = role("cancels");
    let id = db.start("df.sleep(600)");
    wait_for_wait(&db, &id, "sleep");
    let statuses = format!(
        "SELECT df.status('{id}'), df.await_instance('{id}'), i.status, r.status, l.status, f.status, lower(e.status)
         FROM df.instances i, df.runs r, df.list_instances('cancelled') l, df.instance_info('{id}') f, df.instance_executions('{id}') e"
    );
    db.execute(format!("BEGIN; SELECT df.cancel('{id}', 'why')"));
    assert_eq!(db.rows(&statuses), [["cancelled"; 7]]);
    db.execute("COMMIT");
    db.wait_for("SELECT output FROM df.list_instances()", "canceled: why");
    assert_eq!(db.rows(&statuses), [["cancelled"; 7]]);
}

#[test]
fn a_signal_reaches_every_waiter_and_early_ones_keep_their_order() {
    let db = role("waiters");
    let wait = "df.wait_for_signal('s')";
    let tell = "df.loop(df.break('[$both.0.data, $both.1.data, $next.data, $last.data]'))";
    let id = db.start(format!(
        "({wait} & {wait} |=> 'both') ~> ({wait} |=> 'next') ~> ({wait} |=> 'last') ~> {tell}"
    ));
    db.execute(format!("SELECT df.signal('{id}', 's', n::text) FROM generate_series(1, 3) AS n"));
    assert_eq!(db.result(&id), json!([1, 1, 2, 3]));
}

#[test]
fn a_wait_that_times_out_succeeds_and_an_ended_instance_ignores_what_it_is_told() {
    let db = role("timeouts");
    let id = db.start("df.wait_for_signal('s', 1)");
    assert_eq!(db.result(&id), json!({"signal_name": "s", "timed_out": true, "data": null}));
    assert_eq!(
        db.lines(format!("SELECT df.signal('{id}', 's'), df.cancel('{id}'), df.status('{id}')")),
        [format!("OK|Instance {id} cancelled: Cancelled by user|completed")]
    );
}

#[test]
fn a_step_can_start_signal_and_cancel_even_its_own_instance() {
    let db = role("from_steps");
    db.execute("CREATE TABLE t (n int)");
    let child = db.run("$$SELECT df.start(df.wait_for_signal('go'))$$ |=> 'id' ~> $$SELECT $id AS id, df.signal($id, 'go')$$");
    assert_eq!(db.finish(child["rows"][0]["id"].as_str().unwrap()), "completed");

    let tell = "INSERT INTO t VALUES (1); SELECT df.signal('{sys_instance_id}', 'go')";
    db.run(format!("df.wait_for_signal('go') | ($${tell}$$ ~> df.sleep(600))"));
    let id = db.start(
        "$$INSERT INTO t VALUES (2); SELECT df.cancel('{sys_instance_id}')$$ ~> 'INSERT INTO t VALUES (4)'",
    );
    db.wait_for(format!("SELECT status, ended_at IS NOT NULL FROM df.runs WHERE id = '{id}'"), "cancelled|t");
    assert_eq!(db.int("SELECT sum(n) FROM t"), 3);
}
