//! Signatures, operators, graph text and the phrases of errors.

use crate::{SHARED, assert_raises, role};

/// Name, arguments, result, volatility, and whether it is strict.
const FUNCTIONS: &str = "\
as(fut, name) text v strict
as_op(fut, name) text i
await_instance(instance_id, timeout_seconds integer=30) text v strict
break(value=NULL) text v
cancel(instance_id, reason='Cancelled by user') text v strict
clearvars() text v strict
explain(input) text v strict
getvar(name) text v strict
grant_usage(p_role, include_http boolean=false, with_grant boolean=false) void v
http(url, method='POST', body=NULL, headers jsonb=NULL, timeout_seconds integer=30) text v
http_multipart(url, method='POST', parts jsonb=NULL, headers jsonb=NULL, timeout_seconds integer=30) text v
if(condition, then_branch, else_branch) text v strict
if_else_op(partial_if, else_branch) text i
if_rows(result_name, then_branch, else_branch) text v strict
if_then_op(condition, then_branch) text i
instance_executions(instance_id, limit_count integer=5) TABLE(execution_id bigint, status, event_count bigint, duration_ms bigint, output) v strict
instance_info(instance_id) TABLE(instance_id, label, function_name, function_version, current_execution_id bigint, status, output) v strict
instance_nodes(instance_id_param) TABLE(node_id, node_type, query, result_name, left_node, right_node, status, result, status_details, inferred_status, inferred_status_from_ancestor_id, updated_at timestamptz) v strict
instance_nodes(instance_id_param, _last_n_executions integer) TABLE(execution_id bigint, node_id, node_type, query, result_name, left_node, right_node, status, result, updated_at timestamptz) v strict
join(a, b) text v strict
join3(a, b, c) text v strict
list_instances(status_filter=NULL, limit_count integer=100) TABLE(instance_id, label, function_name, status, execution_count bigint, output) v
list_instances(status_filter, limit_count integer, label_filter, after_cursor=NULL) TABLE(instance_id, label, function_name, status, execution_count bigint, output, created_at timestamptz, completed_at timestamptz, next_cursor) v
loop(body, condition=NULL) text v
loop_prefix_op(body) text i
metrics() TABLE(total_instances bigint, running_instances bigint, completed_instances bigint, failed_instances bigint, total_executions bigint, total_events bigint) v strict
race(a, b) text v strict
result(instance_id) text v strict
revoke_usage(p_role) void v
run(instance_id=NULL) text v
seq(a, b) text v strict
setvar(name, value) text v strict
signal(instance_id, signal_name, signal_data='{}') text v strict
sleep(seconds bigint) text v strict
sql(query) text v strict
start(fut, label=NULL, database=NULL, transaction_mode='caller') text v
status(instance_id) text v strict
target_database() text i strict
unsetvar(name) text v strict
version() text v strict
wait_for_completion(instance_id, timeout_seconds integer=30) text v strict
wait_for_schedule(cron_expr) text v strict
wait_for_signal(name, timeout_seconds integer=NULL) text v";

#[test]
fn signatures_and_columns_are_pg_durables() {
    let db = SHARED.connect();
    let declared = db.lines(
        r#"SELECT format('%s(%s) %s %s%s', proname, tidy[1], tidy[2], provolatile, CASE WHEN proisstrict THEN ' strict' END)
           FROM pg_proc, string_to_array(regexp_replace(replace(replace(
               pg_get_function_arguments(oid) || '|' || pg_get_function_result(oid),
               ' DEFAULT ', '='), 'timestamp with time zone', 'timestamptz'), ' text|::\w+|"', '', 'g'), '|') AS tidy
           WHERE pronamespace = 'df'::regnamespace"#,
    );
    let missing: Vec<_> =
        FUNCTIONS.lines().filter(|line| !declared.iter().any(|ours| ours == line)).collect();
    assert_eq!(missing, [""; 0]);
    for (relation, columns) in [
        ("instances", "id label root_node status submitted_by database created_at updated_at completed_at"),
        (
            "nodes",
            "id instance_id node_type query result_name left_node right_node status result error submitted_by \
             database created_at updated_at status_details",
        ),
        ("vars", "name value owner"),
        ("_worker_epoch", "epoch_id started_at last_seen_at"),
    ] {
        let sql = format!(
            "SELECT attname FROM pg_attribute WHERE attrelid = 'df.{relation}'::regclass AND attnum > 0 ORDER BY attnum"
        );
        assert_eq!(db.lines(sql).join(" "), columns);
    }
    assert_eq!(db.int("SELECT count(*) FROM df._worker_epoch"), 1);
    assert_eq!(
        db.lines(r"SELECT df.version() ~ '^[\d.]+ \(built 20.*Z\)$', df.target_database(), df.run('a'), NULL |=> 'n'"),
        ["t|postgres|Triggered run for instance: a|NULL"]
    );
}

#[test]
fn errors_keep_their_key_phrases() {
    let db = role("phrases");
    for (call, phrase) in [
        ("df.as('x', '1a')", "not a valid identifier"),
        ("df.as('x', '')", "cannot be empty"),
        ("df.sleep(-1)", "must be non-negative"),
        ("df.wait_for_schedule('x')", "Invalid cron expression"),
        ("df.wait_for_signal('')", "Signal name cannot be empty"),
        ("df.wait_for_signal('a', 0)", "Timeout must be positive"),
        ("df.http('ftp://127.0.0.1')", "unsupported URL scheme"),
        ("df.http('http://127.0.0.1', 'TRACE')", "Invalid HTTP method"),
        ("df.http_multipart('http://127.0.0.1')", "parts is required"),
        ("df.http_multipart('http://127.0.0.1', parts => '{}')", "must be a JSON array"),
        ("df.http_multipart('http://127.0.0.1', parts => '[]')", "at least one part"),
        ("'{}' !> 'x'", "Invalid if-then-else"),
        ("df.start('x', transaction_mode => 'x')", "invalid transaction_mode"),
        ("df.start('x', database => 'nope')", "database \"nope\" does not exist"),
        (r#"df.start('{"node_type":"X"}')"#, "Unknown node_type 'X'"),
        ("df.signal('ffffffff', 'a')", "Instance not found or access denied"),
        ("df.cancel('ffffffff')", "Instance not found or access denied"),
        ("df.await_instance('ffffffff')", "Failed to query status"),
        ("df.await_instance(df.start('SELECT 1'))", "until this transaction commits"),
        ("df.list_instances(NULL, 0)", "limit_count must be at least 1"),
        ("df.list_instances(NULL, 1001)", "exceeds pg_durable.list_instances_max_limit (1000)"),
        ("df.list_instances(NULL, 1, NULL, 'x')", "invalid after_cursor"),
        ("df.instance_executions('a', 0)", "limit_count must be at least 1"),
        ("df.await_instance('a', 0)", "Timeout must be positive"),
        ("df.signal('', 'a')", "cannot be empty"),
        ("df.signal(df.start('x'), '')", "cannot be empty"),
        ("df.http('{x}', timeout_seconds => 0)", "Timeout must be positive"),
        (r#"df.http_multipart('{x}', 'GET', '[{"name":"a","data_b64":""}]')"#, "Invalid HTTP method"),
        ("'c' ?> 'a' ~> 'b' !> 'd'", "Invalid if-then-else"),
        ("df.start(NULL)", "NULL"),
        ("df.loop(NULL)", "NULL"),
        ("df.http(NULL)", "NULL"),
        ("df.wait_for_signal(NULL)", "NULL"),
        (r#"df.seq('{"node_type":"SQL","query":1}', 'x')"#, "Invalid Durofut JSON"),
        (r#"df.start('{"node_type":"SQL","query":1}')"#, "Malformed Durofut JSON"),
        (
            r#"df.start('{"node_type":"SQL","query":"x","condition_node":{"node_type":"SQL","query":"x"}}')"#,
            "is not valid for SQL nodes",
        ),
    ] {
        assert_raises(&db, format!("SELECT {call}"), phrase);
    }
}

#[test]
fn operators_share_one_precedence_level_and_need_no_search_path() {
    let db = role("operators");
    db.execute("SET search_path = ''");
    for (written, meant) in [
        ("'a' ~> 'b' |=> 'n'", "df.as(df.seq('a', 'b'), 'n')"),
        ("'a' ~> 'b' & 'c'", "df.join(df.seq('a', 'b'), 'c')"),
        ("'a' |=> 'x' & 'b' |=> 'y'", "df.as(df.join(df.as('a', 'x'), 'b'), 'y')"),
        ("'x' ~> 'c' ?> 'a' !> 'b' ~> 'd'", "df.seq(df.if(df.seq('x', 'c'), 'a', 'b'), 'd')"),
        ("@> 'a' ~> 'b'", "df.seq(df.loop('a'), 'b')"),
        ("'a' & 'b' & 'c'", "df.join(df.join('a', 'b'), 'c')"),
        ("'a' | 'b'", "df.race('a', 'b')"),
    ] {
        assert_eq!(db.value(format!("SELECT {written}")), db.value(format!("SELECT {meant}")));
    }
}

#[test]
fn graph_text_is_pg_durables_and_can_be_written_by_hand() {
    let db = role("by_hand");
    let text = r#"{"node_type":"THEN","left_node":{"node_type":"SQL","query":"SELECT 7","result_name":"n"},"right_node":{"node_type":"SLEEP","query":"0"}}"#;
    assert_eq!(db.value("SELECT 'SELECT 7' |=> 'n' ~> df.sleep(0)"), text);
    let [c, a] = ["c", "a"].map(|step| db.value(format!("SELECT df.sql('{step}')")));
    assert_eq!(
        db.json("SELECT 'c' ?> 'a'"),
        serde_json::json!({"_partial_if": true, "condition": c, "then_branch": a})
    );
    // As jsonb it has another order and spacing.
    assert_eq!(db.run(format!(r#"('{text}'::jsonb || '{{"unknown": 1}}')::text"#))["slept"], true);
    assert_eq!(db.error(r#"SELECT df.start('{"node_type":"SQL"}')"#).code, "23514");
}
