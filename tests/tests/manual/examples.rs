//! A page's `sql` blocks run in order, in one psql session. Those marked `sql ignore` don't.

use outlast_testkit::Cluster;
use outlast_testkit::http::{Reply, Server};

/// The one host that an example may name. It is replaced by a server on loopback.
const SERVICE: &str = "https://api.example.com";

fn script(page: &str) -> String {
    page.split("```sql\n").skip(1).filter_map(|rest| rest.split("```").next()).collect()
}

/// What psql printed, or why it failed.
fn run(script: &str) -> Result<String, String> {
    let others = script.replace(SERVICE, "");
    if others.contains("http://") || others.contains("https://") {
        return Err(format!("an example that runs may name no host but {SERVICE}"));
    }
    let service = Server::start(|_| Reply::json(&serde_json::json!({"id": "x1", "ok": true})));
    let cluster = Cluster::builder().allow_loopback().start();
    let file = cluster.write_file("page.sql", script.replace(SERVICE, service.url("").trim_end_matches('/')));
    let output =
        cluster.command("psql").args(["-XAtq", "-v", "ON_ERROR_STOP=1", "-f"]).arg(file).output().unwrap();
    cluster.assert_no_crash();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[test]
fn every_pages_examples_run() {
    let scripts = super::pages().into_iter().map(|(path, text)| (path, script(&text)));
    let scripts: Vec<_> = scripts.filter(|(_, script)| !script.is_empty()).collect();
    assert!(scripts.len() >= 5);
    let failures = scripts
        .iter()
        .filter_map(|(path, script)| Some(format!("{}: {}", path.display(), run(script).err()?)));
    let failures: Vec<_> = failures.collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn the_tutorial_turns_out_as_it_says() {
    let (_, page) = super::pages().into_iter().find(|(path, _)| path.ends_with("tutorial.md")).unwrap();
    let output =
        run(&(script(&page)
            + "SELECT 'left', available FROM products; SELECT 'shipped', count(*) FROM parcels;"))
        .unwrap();
    let mut lines = output.lines();
    let answer = r#"completed|{"rows": [{"answer": 42}], "row_count": 1}"#;
    for expected in
        [answer, "completed", "1|finance", "failed", "completed", "SUCCESS|200", "left|4", "shipped|2"]
    {
        assert!(lines.any(|line| line == expected), "{expected} is missing or out of order in:\n{output}");
    }
}
