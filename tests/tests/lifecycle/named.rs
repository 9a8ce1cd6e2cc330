//! Named things for a backup to carry: a definition with a grant, a key, a queue with a line, and schedules.

use outlast_testkit::Session;

const SUBMIT: &str = r#"SELECT df.submit('parcel', '{"n": 1}', key => 'k', queue => 'line')"#;
const NIGHTLY: &str = "SELECT extract(epoch FROM next_run_at) FROM df.schedules WHERE name = 'nightly'";
const QUEUE: &str = "SELECT concurrency, running, waiting FROM df.queues";

pub struct Named {
    keyed: String,
    next_night: String,
}

impl Named {
    pub fn create(admin: &Session, owner: &Session, clerk: &Session) -> Self {
        admin.execute(
            "CREATE TABLE parcels (n int, sender text, at timestamptz DEFAULT clock_timestamp());
             CREATE TABLE ticks (tick timestamptz, owner text); GRANT ALL ON parcels, ticks TO PUBLIC",
        );
        owner.execute(
            "SELECT df.define('parcel', df.wait_for_signal('go') ~> 'INSERT INTO parcels VALUES ($input.n, current_user)');
             SELECT df.grant_workflow('parcel', 'clerk');
             SELECT df.create_queue('line', concurrency => 1);
             SELECT df.define('tick', $$INSERT INTO ticks VALUES ('{sys_scheduled_at}', current_user)$$);
             SELECT df.schedule('often', '250 ms', 'tick', overlap => 'allow');
             SELECT df.schedule('nightly', '1 day', 'tick')",
        );
        let keyed = clerk.value(SUBMIT);
        admin.wait_for(QUEUE, "1|1|0");
        owner.execute(
            "SELECT df.submit('parcel', jsonb_build_object('n', n), queue => 'line', priority => n) FROM generate_series(2, 3) AS n;
             SELECT df.define('parcel', 'INSERT INTO parcels VALUES (-$input.n, current_user)')",
        );
        admin.wait_until("SELECT count(*) > 0 FROM ticks");
        Self { keyed, next_night: admin.value(NIGHTLY) }
    }

    /// `owner` is the present name of the role that made them.
    pub fn assert_go_on(&self, db: &Session, owner: &str) {
        let now = db.value("SELECT now()");
        db.wait_until(format!("SELECT bool_and(owner = '{owner}') FROM ticks WHERE tick > '{now}'"));
        db.execute(format!("SET ROLE {owner}; SELECT df.unschedule('often'); RESET ROLE"));
        assert_eq!(db.lines("SELECT DISTINCT count(*) FROM ticks GROUP BY tick"), ["1"]);
        assert_eq!(db.value(NIGHTLY), self.next_night);

        assert_eq!(db.lines(QUEUE), ["1|1|2"]);
        db.execute("SELECT df.send(id, 'go') FROM df.runs WHERE workflow = 'parcel'");
        db.wait_for(QUEUE, "1|0|0");

        db.execute("SET ROLE clerk");
        assert_eq!(db.value(SUBMIT), self.keyed);
        assert_eq!(db.lines("SELECT DISTINCT name, owner FROM df.workflows"), [format!("parcel|{owner}")]);
        assert_eq!(db.finish(&db.value(r#"SELECT df.submit('parcel', '{"n": 4}')"#)), "completed");
        db.execute("RESET ROLE");
        // By priority, and each by the version that it was submitted to.
        let expected = ["1|clerk", &format!("3|{owner}"), &format!("2|{owner}"), "-4|clerk"];
        assert_eq!(db.lines("SELECT n, sender FROM parcels ORDER BY at"), expected);
    }

    /// A tick has been owed since the dump was made.
    pub fn assert_are_held(&self, db: &Session) {
        let started = "SELECT count(*) FROM df.runs
                       WHERE workflow = 'tick' AND created_at > pg_postmaster_start_time()";
        assert_eq!((db.int(started), db.lines(QUEUE)), (0, vec!["1|1|2".to_owned()]));
    }
}
