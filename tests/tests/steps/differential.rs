//! The corpus, under each set of role settings.

use outlast_testkit::Cluster;

use crate::twins::Twins;

fn agree_under(role_settings: &[&str]) {
    // One executor, so that each step follows all the others in the same process.
    let twins = Twins::start(Cluster::builder().set("outlast.max_executors", 1), role_settings);
    let corpus =
        include_str!("corpus.sql").lines().filter(|line| !line.is_empty() && !line.starts_with("--"));
    let differences: Vec<_> = corpus.filter_map(|sql| twins.difference(sql)).collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    twins.cluster.assert_no_crash();
}

#[test]
fn steps_and_psql_agree_under_stock_settings() {
    agree_under(&[]);
}

#[test]
fn steps_and_psql_agree_when_all_is_logged_and_serializable() {
    agree_under(&[
        "log_statement = 'all'",
        "log_duration = on",
        "log_min_messages = notice",
        "default_transaction_isolation = serializable",
        "lock_timeout = '1min'",
    ]);
}

#[test]
fn steps_and_psql_agree_under_odd_formats_and_parallel_plans() {
    agree_under(&[
        "log_statement = 'mod'",
        "log_min_duration_statement = 0",
        "DateStyle = 'SQL, DMY'",
        "IntervalStyle = sql_standard",
        "TimeZone = 'Asia/Kolkata'",
        "extra_float_digits = -3",
        "bytea_output = escape",
        "standard_conforming_strings = off",
        "transform_null_equals = on",
        "array_nulls = off",
        "quote_all_identifiers = on",
        "search_path = shadow, public",
        "parallel_setup_cost = 0",
        "parallel_tuple_cost = 0",
        "default_transaction_isolation = 'repeatable read'",
    ]);
}

#[test]
fn steps_and_psql_agree_when_read_only_and_under_another_role() {
    agree_under(&[
        "default_transaction_read_only = on",
        "role = hat",
        "log_statement = 'ddl'",
        "row_security = off",
    ]);
}
