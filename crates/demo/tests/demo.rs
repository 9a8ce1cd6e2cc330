//! The demo does what it prints, and leaves nothing behind.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use outlast_testkit::{Installation, Signal, process};

const DEMO: &str = env!("CARGO_BIN_EXE_outlast-demo");

/// The rest of the line after `phrase`.
#[track_caller]
fn after<'a>(output: &'a str, phrase: &str) -> &'a str {
    let found = output.lines().find_map(|line| line.split_once(phrase));
    found.unwrap_or_else(|| panic!("no {phrase:?} in:\n{output}")).1
}

#[test]
fn the_demo_ends_by_itself_and_cleans_up() {
    let output = process::output(&mut Command::new(DEMO)).unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(after(&output, "All 200 orders"), " finished exactly once.");
    assert!(!Path::new(after(&output, " is in ")).exists());
}

#[test]
fn every_order_ships_once_across_a_real_crash_and_ctrl_c_cleans_up() {
    let mut demo = Command::new(DEMO).arg("--keep").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines().map(Result::unwrap);
    let output: String =
        lines.by_ref().take_while(|line| !line.contains("Ctrl-C")).map(|line| line + "\n").collect();

    let dir = Path::new(after(&output, " is in "));
    let log = std::fs::read_to_string(dir.join("server.log")).unwrap();
    let mut psql = Installation::chosen().unwrap().command("psql");
    let totals = process::output(psql.arg(after(&output, "with: psql ")).arg("-XAtc").arg(
        "SELECT count(*), count(DISTINCT order_id), count(DISTINCT charge_id),
                sum(quantity) + (SELECT sum(available) FROM stock)
         FROM reservations JOIN payments USING (order_id) JOIN shipments USING (order_id)
         JOIN orders ON id = order_id",
    ));

    process::signal(demo.id(), Signal::INT);
    assert!(demo.wait().unwrap().success());
    assert!(!dir.exists());
    assert!(log.contains("automatic recovery in progress"));
    assert_eq!(totals.unwrap(), "200|200|200|3000\n");
}
