use outlast_graph::{Graph, GraphError, HttpPayload, Kind, NodeId, RetryPolicy, StatusSet, build};

use crate::{Built, assert_fails, parse};

#[test]
fn text_is_compact_with_keys_in_their_fixed_order() -> Result<(), GraphError> {
    assert_eq!(
        build::seq(&build::name("SELECT 7", "n")?, &build::sleep(3)?)?,
        r#"{"node_type":"THEN","left_node":{"node_type":"SQL","query":"SELECT 7","result_name":"n"},"right_node":{"node_type":"SLEEP","query":"3"}}"#
    );
    let loose = r#" { "query": "a", "note": [1, {}], "left_node": null, "node_type": "SQL" } "#;
    assert_eq!(build::name(loose, "n")?, r#"{"node_type":"SQL","query":"a","result_name":"n"}"#);
    let query = |built| parse(built).row(NodeId::ROOT).query.unwrap();
    assert_eq!(
        query(build::http("http://a", "put", None, None, 30)),
        r#"{"url":"http://a","method":"PUT","body":null,"headers":null,"timeout_seconds":30}"#
    );
    assert_eq!(query(build::wait_for_signal("s", None)), r#"{"signal_name":"s","timeout_seconds":null}"#);
    assert_eq!(query(build::break_loop(None)), r#"{"break_value":null}"#);
    Ok(())
}

#[test]
fn a_new_name_replaces_only_the_top_nodes_name() -> Result<(), GraphError> {
    for padding in [0, 100_000] {
        let query = format!(r#"SELECT {} ,"result_name":"x"#, " ".repeat(padding));
        let step = build::name(&build::sql(&query)?, "a")?;
        assert_eq!(build::name(&step, "b")?, build::name(&query, "b")?);
        let graph = parse(build::name(&build::seq("SELECT 1", &step)?, "c"));
        let names: Vec<_> = graph.ids().map(|id| graph.node(id).name.as_deref()).collect();
        assert_eq!(names, [Some("c"), None, Some("a")]);
        assert_eq!(graph.node(NodeId(2)).kind, Kind::Sql { query });
    }
    Ok(())
}

#[test]
fn the_two_if_operators_make_an_if() -> Result<(), GraphError> {
    let partial = build::if_then("c", &build::sleep(1)?)?;
    assert!(partial.starts_with(r#"{"_partial_if":true,"condition":""#));
    assert_eq!(build::if_else(&partial, "b")?, build::if_then_else("c", &build::sleep(1)?, "b")?);
    assert_fails(build::if_else(&build::seq(&partial, "b")?, "d"), "Invalid if-then-else");
    Ok(())
}

#[test]
fn an_operand_of_unknown_type_is_sql_and_a_misshapen_one_is_refused() {
    let unknown = r#"{"node_type":"NOPE"}"#;
    assert_eq!(parse(build::seq(unknown, "b")).node(NodeId(1)).kind, Kind::Sql { query: unknown.into() });
    assert_fails(build::seq("a", r#"{"node_type":"SQL","query":5}"#), "Invalid Durofut JSON");
    assert_fails(build::name(r#"{"node_type":"THEN","left_node":"a"}"#, "n"), "Invalid Durofut JSON");
}

#[test]
fn bad_arguments_get_the_phrases_that_callers_match_on() {
    let multipart = |method, parts| build::http_multipart("http://a", method, parts, None, 1);
    let retry = |attempts, delay, backoff| build::retry("a", attempts, delay, backoff, 1, None, None);
    let cases: [(Built, &str); 25] = [
        (build::name("a", ""), "cannot be empty"),
        (build::name("a", "1x"), "not a valid identifier"),
        (build::sleep(-1), "must be non-negative"),
        (build::sleep_for(-1), "must be non-negative"),
        (build::wait_for_signal("", None), "Signal name cannot be empty"),
        (build::wait_for_signal("s", Some(0)), "Timeout must be positive"),
        (build::http("ftp://a", "GET", None, None, 1), "unsupported URL scheme"),
        (build::http("http://a", "BREW", None, None, 1), "Invalid HTTP method"),
        (build::http("http://a", "GET", None, None, 0), "Timeout must be positive"),
        (build::http("http://a", "GET", None, Some("[]"), 1), "headers must be a JSON object"),
        (multipart("GET", Some("[]")), "Invalid HTTP method"),
        (multipart("POST", None), "parts is required"),
        (multipart("POST", Some("{}")), "must be a JSON array"),
        (multipart("POST", Some("[]")), "at least one part"),
        (multipart("POST", Some(r#"[{"name":"a"}]"#)), "data_b64"),
        (retry(0, 1, 2.0), "max_attempts must be at least 1"),
        (retry(1, -1, 2.0), "delay must be non-negative"),
        (retry(1, 1, f64::NAN), "backoff must be finite"),
        (build::retry("a", 1, 1, 1.0, 1, Some(&["4".into()]), None), "Invalid SQLSTATE"),
        (build::expect("a", "ok"), "Invalid HTTP statuses"),
        (build::timeout("a", 0), "Timeout must be positive"),
        (build::for_each("a..b", "x", "a", 1, false, true), "not a valid path"),
        (build::for_each("a", "x", "a", 0, false, true), "concurrency must be at least 1"),
        (build::call("", None), "cannot be empty"),
        (build::join(&["a"]), "at least two branches"),
    ];
    for (built, phrase) in cases {
        assert_fails(built, phrase);
    }
}

#[test]
fn a_url_may_come_from_a_result_a_variable_or_an_endpoint() {
    for url in ["$r.link", "{base}/a", "endpoint://billing/a", "HTTPS://a"] {
        let graph = parse(build::http(url, "post", Some("b"), Some(r#"{"A":"1","B":2}"#), 7));
        let Kind::Http(http) = &graph.node(NodeId::ROOT).kind else { panic!("{graph:?}") };
        assert_eq!((http.url.as_str(), http.method.as_str(), http.timeout_seconds), (url, "POST", 7));
        assert_eq!(http.headers, [("A".to_owned(), "1".to_owned())]);
        assert_eq!(http.payload, HttpPayload::Body("b".into()));
    }
}

#[test]
fn a_status_set_takes_statuses_classes_and_ranges() {
    let set: StatusSet = " 2XX, 404,500 - 502".parse().unwrap();
    let members: Vec<u16> = (0..1000).filter(|status| set.contains(*status)).collect();
    assert_eq!(members, (200..300).chain([404, 500, 501, 502]).collect::<Vec<_>>());
    assert_eq!(set.to_string(), "2xx,404,500-502");
    for bad in ["", "2x", "xx", "20xx", "99", "600", "300-200", "200,", "-200"] {
        assert_fails(bad.parse::<StatusSet>(), "Invalid HTTP statuses");
    }
}

fn policy(sqlstates: Option<&[String]>, statuses: Option<&str>) -> RetryPolicy {
    let graph: Graph = parse(build::retry("a", 3, 1, 2.0, 9, sqlstates, statuses));
    let Kind::Retry { policy, .. } = &graph.node(NodeId::ROOT).kind else { panic!("{graph:?}") };
    (**policy).clone()
}

#[test]
fn a_retry_filter_covers_only_what_it_lists() {
    assert!(policy(None, None).covers("22012", None));
    let filtered = policy(Some(&["40p01".into(), "08".into(), "23000".into()]), Some("503"));
    assert!(["40P01", "08006", "23505"].iter().all(|code| filtered.covers(code, None)));
    assert!(filtered.covers("XX000", Some(503)));
    assert!(!filtered.covers("40001", None) && !filtered.covers("XX000", Some(500)));
}
