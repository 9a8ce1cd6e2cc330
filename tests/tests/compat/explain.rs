//! `df.explain`. The graph crate's tests cover the drawing of each kind of node.

use crate::role;

fn lines(drawn: &str) -> Vec<&str> {
    drawn.lines().map(str::trim_end).collect()
}

#[test]
fn a_graph_an_expression_and_an_instance_are_drawn_alike() {
    let db = role("drawings");
    let graph = "'SELECT 7' |=> 'n' ~> df.if('SELECT $n > 5', df.sleep(0), 'SELECT 0')";
    let tree = [
        "SQL: SELECT 7 |=> 'n'",
        "→ IF",
        "    ? condition:",
        "      └─SQL: SELECT $n > 5",
        "    ✓ then:",
        "      └─SLEEP 0s",
        "    ✗ else:",
        "      └─SQL: SELECT 0",
    ];
    assert_eq!(lines(&db.value(format!("SELECT df.explain({graph})"))), tree);
    assert_eq!(lines(&db.value(format!("SELECT df.explain($$ {graph} $$)"))), tree);
    let id = db.start(format!("{graph}, 'drawn'"));
    db.result(&id);
    let drawn = db.value(format!("SELECT df.explain('{id}')"));
    let drawn = lines(&drawn);
    assert_eq!(drawn[..2], [&format!("Instance: {id} (drawn)"), "Status:   ✓ Completed"]);
    assert!(drawn[2].starts_with("Output:   {") && drawn[3].is_empty(), "{drawn:?}");
    assert_eq!([drawn[4], drawn[11]], ["SQL: SELECT 7 |=> 'n' ✓", "      └─SQL: SELECT 0 ⊘"]);
}

#[test]
fn what_cannot_be_drawn_is_said_and_not_raised() {
    let db = role("undrawable");
    for (input, answer) in [
        ("ffffffff", "Instance 'ffffffff' not found"),
        (r#"{"node_type":"THEN"}"#, "Invalid durable function graph: root"),
        ("hello", "Cannot explain input"),
        ("select 1", "SQL: select 1"),
    ] {
        let got = db.value(format!("SELECT df.explain($${input}$$)"));
        assert!(got.starts_with(answer), "{input}: {got}");
    }
}

#[test]
fn explain_runs_only_builders_and_cuts_between_characters() {
    let db = role("explainer");
    db.execute(
        "SELECT df.setvar('kept', 'yes');
         CREATE FUNCTION wipe(text, text) RETURNS text RETURN df.clearvars();
         CREATE OPERATOR ~> (FUNCTION = wipe, LEFTARG = text, RIGHTARG = text);
         SET search_path = explainer, pg_catalog",
    );
    let explain = |input: &str| db.value(format!("SELECT df.explain($in${input}$in$)"));
    for input in [
        "df.clearvars()",
        "df.sql(df.clearvars())",
        "df.sql((SELECT df.clearvars()))",
        "df.sql('a') FROM df.clearvars()",
        "df.sql('a'); DELETE FROM df.vars",
        "df.sql('a') UNION SELECT df.clearvars()",
        "df.sql('a') OPERATOR(explainer.~>) 'b'",
        "df.sql('a'::explainer.t)",
    ] {
        assert!(explain(input).starts_with("Cannot explain input"), "{input}");
    }
    assert!(explain("'SELECT 1' ~> df.sleep(seconds => 3)").contains("→ SLEEP 3s"));
    assert!(explain(&format!("SELECT '{}'", "é".repeat(60))).contains("é..."));
    assert_eq!(db.value("SELECT df.getvar('kept')"), "yes");
}
