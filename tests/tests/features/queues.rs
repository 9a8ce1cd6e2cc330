//! Queues.

use crate::*;

const HELD: &str = "SELECT df.define('held', note('$input') ~> df.wait_for_signal('go')), df.define('quick', note('$input'))";

/// Waits until exactly these instances, named by their input, have begun and not ended.
#[track_caller]
fn await_admitted(db: &Session, inputs: &str) {
    let admitted = "SELECT string_agg(input::text, ' ' ORDER BY input) FROM df.runs
                    WHERE ended_at IS NULL AND id NOT IN (SELECT instance_id FROM df.waiting WHERE waiting_for IN ('queue', 'paused'))";
    db.wait_for(admitted, inputs);
}

fn tell(db: &Session, input: u32, call: &str) {
    db.execute(format!("SELECT df.{call} FROM df.runs WHERE input = '{input}'"));
}

/// The most instances that were ever between their start and their end at once, within each group.
fn peak(db: &Session, group: &str) -> i64 {
    db.int(format!(
        "SELECT max(open) FROM (SELECT sum(change) OVER (PARTITION BY {group} ORDER BY at, change) AS open
         FROM df.runs, LATERAL (VALUES (started_at, 1), (ended_at, -1)) AS edge (at, change)) AS counts"
    ))
}

#[test]
fn a_waiting_instance_keeps_its_slot_until_it_ends_in_any_way() {
    let (cluster, db) = start();
    db.execute(format!("{HELD}, df.create_queue('q', concurrency => 2)"));
    db.execute("SELECT df.submit('held', to_jsonb(g), queue => 'q') FROM generate_series(1, 6) g");
    await_admitted(&db, "1 2");
    assert_eq!(db.lines("SELECT running, waiting FROM df.queues"), ["2|4"]);
    cluster.kill_and_restart();

    let db = cluster.connect();
    tell(&db, 1, "send(id, 'go')");
    await_admitted(&db, "2 3");
    tell(&db, 4, "cancel(id)");
    tell(&db, 2, "cancel(id)");
    await_admitted(&db, "3 5");
    db.execute("SELECT df.create_queue('q', concurrency => 3)");
    await_admitted(&db, "3 5 6");
    assert_eq!(db.error("SELECT df.drop_queue('q')").code, "55006");
    db.execute("SELECT df.cancel(id) FROM df.runs");
    await_all(&db);
    db.wait_for("SELECT count(*) FROM outlast.admission", 0);
    db.execute("SELECT df.drop_queue('q')");
}

#[test]
fn a_paused_queue_holds_its_line_and_priority_goes_first() {
    let (_cluster, db) = start();
    db.execute(format!("{HELD}, df.create_queue('q', 1); SELECT df.pause_queue('q')"));
    db.execute("SELECT df.submit('quick', to_jsonb(g), queue => 'q', priority => g % 3 - 1) FROM generate_series(1, 6) g");
    db.execute("SELECT df.submit('quick', '9', queue => 'q', priority => 5, run_at => now() + '1 day')");
    db.run("note('outside')");
    db.execute("SELECT df.resume_queue('q')");
    db.wait_for("SELECT count(*) FROM log", 7);
    assert_eq!(log(&db), "outside 2 5 1 4 3 6");
}

#[test]
fn a_full_partition_holds_up_only_itself() {
    let (_cluster, db) = start();
    db.execute(format!("{HELD}, df.create_queue('q', 3, partition_concurrency => 1)"));
    db.execute(
        "SELECT df.submit('held', to_jsonb(g), queue => 'q', partition_key => (g / 5)::text) FROM generate_series(1, 6) g",
    );
    await_admitted(&db, "1 5");
    tell(&db, 2, "pause(id)");
    tell(&db, 1, "send(id, 'go')");
    await_admitted(&db, "3 5");
    tell(&db, 2, "resume(id)");
    await_admitted(&db, "3 5");
    db.execute("SELECT df.create_queue('q', 4, partition_concurrency => 2)");
    await_admitted(&db, "2 3 5 6");
}

#[test]
fn limits_and_order_hold_under_load_and_crashes() {
    let (cluster, db) = start();
    db.execute(
        "SELECT df.create_queue('q', 5, partition_concurrency => 1), df.define('job', note('$input') ~> df.sleep_for('2 ms'));
         SELECT df.submit('job', to_jsonb(g), queue => 'q', partition_key => (g % 7)::text) FROM generate_series(1, 420) g",
    );
    for done in [100, 250] {
        cluster.connect().wait_until(format!("SELECT count(*) >= {done} FROM log"));
        cluster.kill_and_restart();
    }
    let db = cluster.connect();
    await_all(&db);
    assert_eq!((peak(&db, "queue").max(5), peak(&db, "partition_key")), (5, 1));
    let steps =
        "SELECT tag::int - lag(tag::int) OVER (PARTITION BY tag::int % 7 ORDER BY n) AS step FROM log";
    assert_eq!(db.lines(format!("SELECT count(*), min(step), max(step) FROM ({steps}) AS s")), ["420|7|7"]);
}

#[test]
fn a_rate_limit_holds_in_every_window_and_across_a_crash() {
    let (cluster, db) = start();
    db.execute(format!("{HELD}, df.create_queue('fast', rate_limit => 3, rate_period => '200 ms')"));
    db.execute("SELECT df.submit('quick', to_jsonb(g), queue => 'fast') FROM generate_series(1, 12) g");
    await_all(&db);
    // An instance starts some time after it is admitted, so each is measured from the submission.
    let early = "SELECT count(*) FROM df.runs WHERE started_at < (SELECT min(created_at) FROM df.runs) + (input::int - 1) / 3 * interval '200 ms'";
    assert_eq!(db.int(early), 0);

    db.execute("SELECT df.create_queue('slow', rate_limit => 2, rate_period => '1 day')");
    db.execute("SELECT df.submit('quick', '0', queue => 'slow') FROM generate_series(1, 3)");
    db.wait_for("SELECT count(*) FROM log", 14);
    cluster.kill_and_restart();
    let db = cluster.connect();
    db.result(&db.value("SELECT df.submit('quick', '0', queue => 'fast')"));
    assert_eq!(db.lines("SELECT running, waiting FROM df.queues WHERE name = 'slow'"), ["0|1"]);
}

#[test]
fn children_take_no_slot_and_a_retry_waits_for_one() {
    let (_cluster, db) = start();
    db.execute(format!(
        "{HELD}, df.create_queue('q', 1), df.define('parent', 'SELECT flaky(2)' ~> df.call('quick', '7'))"
    ));
    let id = db.value("SELECT df.submit('parent', '1', queue => 'q')");
    failure(&db, &id);
    db.execute("SELECT df.submit('held', '2', queue => 'q')");
    await_admitted(&db, "2");
    tell(&db, 1, "retry_failed(id)");
    await_wait(&db, &id, "queue");
    tell(&db, 2, "send(id, 'go')");
    db.result(&id);
    assert_eq!(log(&db), "2 7");
}

#[test]
fn a_late_commit_is_admitted() {
    let (cluster, db) = start_with(builder().set("max_prepared_transactions", 1));
    db.execute(format!("{HELD}, df.create_queue('q', 1)"));
    let slow = cluster.connect();
    slow.execute("BEGIN; SELECT df.submit('quick', '1', queue => 'q'); PREPARE TRANSACTION 'p'");
    slow.execute("BEGIN; SELECT df.submit('quick', '2', queue => 'q')");
    db.result(&db.value("SELECT df.submit('quick', '3', queue => 'q')"));
    slow.execute("COMMIT");
    await_all(&db);
    db.execute("COMMIT PREPARED 'p'");
    await_all(&db);
    assert_eq!(log(&db), "3 2 1");
}

#[test]
fn only_its_owner_changes_a_queue_and_limits_must_make_sense() {
    let (cluster, db) = start();
    db.execute("SELECT df.create_queue('q', 1)");
    let other = role(&cluster, "other");
    for (call, code) in [
        ("create_queue('q', 9)", "42501"),
        ("pause_queue('q')", "42501"),
        ("drop_queue('q')", "42501"),
        ("resume_queue('nothing')", "42704"),
        ("create_queue('mine', 0)", "22023"),
        ("create_queue('mine', rate_limit => 1, rate_period => '0')", "22023"),
        ("create_queue('schedule:x')", "42939"),
        ("create_queue(NULL)", "22004"),
    ] {
        assert_eq!(other.error(format!("SELECT df.{call}")).code, code, "{call}");
    }
}

#[test]
fn an_instance_that_is_paused_or_cancelled_on_arrival_uses_up_no_limit() {
    let (_cluster, db) = start();
    db.execute(format!("{HELD}, df.create_queue('q', 1, rate_limit => 2, rate_period => '1 day')"));
    // More than a commit locks, so that the dispatcher finds some of them free.
    db.execute(
        "SELECT df.cancel(df.submit('quick', '0', queue => 'q')) FROM generate_series(1, 40);
         SELECT df.pause(df.submit('quick', '1', queue => 'q')), df.submit('quick', '2', queue => 'q')",
    );
    db.wait_for("SELECT tag FROM log", 2);
    tell(&db, 1, "resume(id)");
    await_all(&db);
    assert_eq!(log(&db), "2 1");
}

#[test]
fn a_higher_partition_limit_reaches_those_that_arrived_before_its_commit() {
    let (cluster, db) = start();
    db.execute(format!("{HELD}, df.create_queue('q', partition_concurrency => 1)"));
    let slow = cluster.connect();
    slow.execute("BEGIN; SELECT df.create_queue('q', partition_concurrency => 3)");
    db.execute("SELECT df.submit('held', to_jsonb(g), queue => 'q', partition_key => 'p') FROM generate_series(1, 4) g");
    db.wait_for("SELECT count(parked) FROM outlast.admission", 3);
    slow.execute("COMMIT");
    await_admitted(&db, "1 2 3");
    db.execute("SELECT df.create_queue('q')");
    await_admitted(&db, "1 2 3 4");
}

#[test]
fn limits_hold_and_no_slot_leaks_while_operators_meddle() {
    let (cluster, db) = start();
    db.execute(
        "SELECT df.create_queue('q', 3, partition_concurrency => 1), df.define('child', df.sleep_for('3 ms')),
                df.define('job', df.with_undo('SELECT 1', df.sleep_for('2 ms'))
                    ~> df.timeout(df.call('child'), '1 h') ~> 'SELECT 1 / (nextval(''calls'') % 3)');
         SELECT df.submit('job', queue => 'q', partition_key => (g % 5)::text) FROM generate_series(1, 120) g;
         CREATE PROCEDURE meddle() LANGUAGE plpgsql AS $$
         DECLARE
             victim text;
         BEGIN
             FOR turn IN 1..150 LOOP
                 victim := (SELECT id FROM df.runs WHERE queue = 'q' ORDER BY status = 'completed', random() LIMIT 1);
                 BEGIN
                     CASE turn % 6
                         WHEN 0 THEN PERFORM df.cancel(victim);
                         WHEN 1 THEN PERFORM df.pause(victim);
                         WHEN 2 THEN PERFORM df.resume(id) FROM df.runs WHERE paused;
                         WHEN 3 THEN PERFORM df.fork(victim, '00000000');
                         ELSE PERFORM df.retry_failed(id) FROM df.runs WHERE status = 'failed' AND queue = 'q';
                     END CASE;
                 EXCEPTION WHEN object_not_in_prerequisite_state OR object_in_use THEN
                 END;
                 COMMIT;
             END LOOP;
         END $$",
    );
    let excess = "SELECT count(*) > 3 OR count(*) > count(DISTINCT i.partition_key)
                  FROM outlast.cursor AS c JOIN outlast.instance AS i ON i.number = c.instance
                  WHERE i.queue = 'q' AND c.start_at IS DISTINCT FROM 'infinity' AND NOT c.cancelled";
    std::thread::scope(|scope| {
        let operators = [(); 2].map(|()| scope.spawn(|| cluster.connect().execute("CALL meddle()")));
        while !operators.iter().all(|operator| operator.is_finished()) {
            assert_eq!(db.value(excess), "f");
        }
    });
    db.execute("SELECT df.resume(id) FROM df.runs");
    await_all(&db);
    db.wait_for("SELECT count(*) FROM outlast.admission", 0);
    db.result(&db.value("SELECT df.submit('child', queue => 'q')"));
    cluster.assert_no_crash();
}
