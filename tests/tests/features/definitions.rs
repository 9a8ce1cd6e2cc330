//! `df.define`, `df.check`, and who may use a named workflow.

use crate::*;

#[test]
fn a_change_makes_a_version_and_running_instances_keep_theirs() {
    let (_cluster, db) = start();
    let define = |tag| db.int(format!("SELECT df.define('job', df.wait_for_signal('go') ~> note('{tag}'))"));
    assert_eq!((define("one"), define("one")), (1, 1));
    let old = db.value("SELECT df.submit('job')");
    assert_eq!(define("two"), 2);
    let new = db.value("SELECT df.submit('job')");
    assert_eq!(db.lines("SELECT version, is_current FROM df.workflows ORDER BY 1"), ["1|f", "2|t"]);
    db.execute("SELECT df.undefine('job')");
    assert_eq!(db.error("SELECT df.submit('job')").code, "42704");
    for id in [old, new] {
        db.execute(format!("SELECT df.send('{id}', 'go')"));
        db.result(&id);
    }
    assert_eq!(log(&db), "one two");
}

#[test]
fn define_points_at_the_step_that_is_wrong() {
    let (_cluster, db) = start();
    let error = db.error("SELECT df.define('bad', 'SELECT 1' ~> 'SELEC 2')");
    assert_eq!(error.code, "42601");
    assert!(error.detail.contains("SELEC 2"), "{error}");
    let error = db.error("SELECT df.define('bad', 'SELECT $later.n' ~> ('SELECT 1 AS n' |=> 'later'))");
    assert!(error.message.contains("later") && error.detail.contains("SELECT $later.n"), "{error}");
    for (call, code) in [
        ("'', 'SELECT 1'", "42602"),
        ("NULL, 'SELECT 1'", "22004"),
        ("repeat('x', 201), 'SELECT 1'", "42602"),
    ] {
        assert_eq!(db.error(format!("SELECT df.define({call})")).code, code);
    }
    assert!(db.error("SELECT df.define('bad', NULL)").code.starts_with("22"));
    assert_eq!(db.int("SELECT count(*) FROM df.workflows"), 0);

    // References stand where only a value or a name could, and tables need not exist yet.
    db.execute(
        "SELECT df.define('good', ('SELECT 1 AS n' |=> 'r')
            ~> $$INSERT INTO {table} SELECT $r.n, '$input.a', $input.b::int FROM $r.* LIMIT $r.n$$
            ~> $$DO 'BEGIN PERFORM $r.n; END'$$ ~> 'SELECT * FROM events_$r.n')",
    );
}

#[test]
fn check_gives_findings_as_rows() {
    let (_cluster, db) = start();
    let check = |graph: &str| db.lines(format!("SELECT severity, code FROM df.check({graph}) ORDER BY 1, 2"));
    assert_eq!(check("'SELEC 1' ~> 'SELECT $nothing.x'"), ["error|syntax", "error|unbound_name"]);
    assert_eq!(check("df.http('https://example.com') ~> 'SELECT 1'"), ["warning|unchecked_http"]);
    assert_eq!(check("df.expect(df.http('https://example.com')) ~> 'SELECT 1'"), [""; 0]);
    assert_eq!(check("df.retry('SELECT 1', delay => '1 day')"), ["warning|retry_delay_capped"]);
    assert_eq!(check("df.retry('SELECT 1', delay => '1 day', max_delay => '1 day')"), [""; 0]);
    for trap in
        ["'SELECT 1' ~> 'SELECT 2' & 'SELECT 3'", "'SELECT 1' ~> 'SELECT true' ?> 'SELECT 2' !> 'SELECT 3'"]
    {
        let found = check(trap);
        assert!(found.len() == 1 && found[0].starts_with("warning|"), "{trap}: {found:?}");
    }
    db.execute("SELECT df.define('loose', df.http('https://example.com') ~> 'SELECT 1')");
    assert!(db.take_notices().iter().any(|notice| notice.starts_with("WARNING")));
}

#[test]
fn only_the_owner_changes_or_shares_a_workflow() {
    let (cluster, _db) = start();
    let (owner, other) = (role(&cluster, "owner"), role(&cluster, "other"));
    owner.execute("SELECT df.define('job', note('ran'))");
    for call in [
        "define('job', 'SELECT 1')",
        "undefine('job')",
        "grant_workflow('job', 'other')",
        "revoke_workflow('job', 'owner')",
        "submit('job')",
        "find('job', 'k')",
        "test('job')",
        "schedule('s', '1 hour', 'job')",
    ] {
        assert_eq!(other.error(format!("SELECT df.{call}")).code, "42501", "{call}");
    }
    assert!(failure(&other, &other.start("df.call('job')")).starts_with("42501"));
    assert_eq!(other.int("SELECT count(*) FROM df.workflows"), 0);
    assert_eq!(owner.error("SELECT df.grant_workflow('job', 'other', 'own')").code, "22023");
    assert_eq!(owner.error("SELECT df.grant_workflow('job', 'nobody')").code, "42704");

    owner.execute("SELECT df.grant_workflow('job', 'other')");
    other.result(&other.value("SELECT df.submit('job')"));
    assert_eq!(other.lines("SELECT who FROM log"), ["other"]);
    assert_eq!(owner.int("SELECT count(*) FROM df.runs"), 0);
    owner.execute("SELECT df.revoke_workflow('job', 'other')");
    assert_eq!(other.error("SELECT df.submit('job')").code, "42501");
}

#[test]
fn a_webhook_role_can_find_and_signal_and_nothing_else() {
    let (cluster, _db) = start();
    let (owner, hook) = (role(&cluster, "owner"), role(&cluster, "hook"));
    owner.execute("SELECT df.define('order', (df.wait_for_signal('paid') |=> 's') ~> note('$s.data.by'))");
    let id = owner.value("SELECT df.submit('order', key => 'o1')");
    let send = format!(r#"SELECT df.send('{id}', 'paid', '{{"by": "card"}}')"#);
    owner.execute("SELECT df.grant_workflow('order', 'hook', 'submit')");
    assert_eq!(hook.optional("SELECT df.find('order', 'o1')"), None);
    hook.error(&send);

    owner.execute("SELECT df.grant_workflow('order', 'hook', 'find, signal')");
    assert_eq!(hook.value("SELECT df.find('order', 'o1')"), id);
    for call in ["cancel", "pause", "retry_failed"] {
        hook.error(format!("SELECT df.{call}('{id}')"));
    }
    hook.execute(&send);
    owner.result(&id);
    assert_eq!(owner.lines("SELECT tag, who FROM log"), ["card|owner"]);
    assert_eq!(hook.int(format!("SELECT count(*) FROM df.history('{id}')")), 0);
}

#[test]
fn a_name_that_changes_hands_takes_nothing_with_it() {
    let (cluster, _db) = start();
    let (first, second) = (role(&cluster, "first"), role(&cluster, "second"));
    first.execute("SELECT df.define('job', df.wait_for_signal('go')); SELECT df.grant_workflow('job', 'public', 'find')");
    let id = first.value("SELECT df.submit('job', key => 'k')");
    first.execute("SELECT df.undefine('job')");
    second.execute("SELECT df.define('job', 'SELECT 2')");
    assert_eq!(second.optional("SELECT df.find('job', 'k')"), None);
    second.error(format!("SELECT df.send('{id}', 'go')"));
    assert_eq!(
        second.lines("SELECT count(*), (SELECT count(*) FROM df.workflow_grants) FROM df.workflows"),
        ["1|0"]
    );
}
