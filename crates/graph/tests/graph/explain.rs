use outlast_graph::{Explainable, GraphError, NodeId, build, classify, explain};

use crate::{Built, every_type, parse};

fn drawn(built: Built) -> String {
    explain(&parse(built), &|_| None).lines().map(str::trim_end).collect::<Vec<_>>().join("\n")
}

#[test]
fn a_tree_is_drawn_as_pg_durable_draws_it() -> Result<(), GraphError> {
    let choice = build::if_then_else("SELECT $n > 5", &build::sleep(3)?, "SELECT 0")?;
    let expected = "\
SQL: SELECT 7 |=> 'n'
→ IF
    ? condition:
      └─SQL: SELECT $n > 5
    ✓ then:
      └─SLEEP 3s
    ✗ else:
      └─SQL: SELECT 0";
    assert_eq!(drawn(build::seq(&build::name("SELECT 7", "n")?, &choice)), expected);
    Ok(())
}

#[test]
fn every_type_shows_its_settings() {
    let expected = "\
EXPECT 2xx,404 |=> 'r'
  ▸ step:
    └─RETRY (5 attempts, delay 1s ×2 up to 3600s, on 40,5xx)
        ▸ step:
          └─HTTP GET https://example.com/a
→ JOIN (3)
    ║ branch 1:
      ├─SLEEP 3s
    ║ branch 2:
      ├─SLEEP 0.0015s
    ║ branch 3:
      └─SLEEP until 1970-01-01 00:00:00 UTC
→ RACE
    ║ branch 1:
      ├─SIGNAL 'go' (9s)
    ║ branch 2:
      └─WAIT '@daily'
→ LOOP (while, continue on failure)
    ↻ body:
      └─IF (rows in 'r')
          ✓ then:
            └─BREAK '1'
          ✗ else:
            └─SQL: SELECT 1
    ? while:
      └─SQL: SELECT 2
→ CATCH
    ▸ step:
      └─TIMEOUT 2.5s
          ▸ step:
            └─CALL 'child'
    ✗ handler:
      └─FAIL 'no'
→ WITH_UNDO
    ▸ step:
      └─HTTP_MULTIPART PUT {base}/up
    ↩ undo:
      └─SQL: SELECT 3
→ FOR_EACH x in $r.body (concurrency 8, collect failures, drop results)
    ↻ body:
      └─IF
          ? condition:
            └─SQL: SELECT 4
          ✓ then:
            └─SQL: SELECT 5
          ✗ else:
            └─SQL: SELECT 6";
    assert_eq!(drawn(every_type()), expected);
}

#[test]
fn lines_carry_their_mark_and_are_padded_to_the_longest_plus_four() {
    let text = explain(&parse(build::seq("a", "bb")), &|id| (id == NodeId(1)).then_some('✓'));
    assert_eq!(text, "SQL: a ✓     \n→ SQL: bb    ");
}

#[test]
fn long_text_is_cut_between_characters() {
    assert_eq!(drawn(build::sql(&"é".repeat(40))), format!("SQL: {}...", "é".repeat(23)));
    assert_eq!(drawn(build::sql("\n  SELECT\r\n  1")), "SQL: SELECT 1");
}

#[test]
fn input_is_classified() {
    assert_eq!(classify(" 00AB12cd "), Explainable::Instance("00ab12cd".into()));
    assert_eq!(classify(r#"{"node_type":"X"}"#), Explainable::Graph);
    assert_eq!(classify("'SELECT 1' ~> df.sleep(1)"), Explainable::Expression);
    assert_eq!(classify("select tags @> '{a}' from df.nodes"), Explainable::Sql);
    assert_eq!(classify("selection"), Explainable::Unknown);
    assert_eq!(classify(""), Explainable::Unknown);
}
