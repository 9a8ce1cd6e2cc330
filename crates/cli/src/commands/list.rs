//! `outlast list`.

use console::style;
use serde::Deserialize;
use serde_json::Value;

use crate::args::List;
use crate::database::Database;
use crate::error::{Exit, Result};
use crate::terminal::{self, brief, clean, print, print_json};

#[derive(Deserialize)]
struct Row {
    id: String,
    label: Option<String>,
    workflow: Option<String>,
    key: Option<String>,
    status: String,
    paused: bool,
    created_at: String,
    seconds: Option<f64>,
    error: Option<String>,
}

pub fn run(database: &mut Database, options: &List, json: bool) -> Result<Exit> {
    if json {
        print_json(&database.search::<Value>(options)?)?;
        return Ok(Exit::Success);
    }
    let rows: Vec<Row> = database.search(options)?;
    let Some(last) = rows.last() else {
        eprintln!("No instances found.");
        return Ok(Exit::Success);
    };
    let heading =
        ["ID", "STATUS", "NAME", "KEY", "CREATED", "TOOK", "ERROR"].map(|name| style(name).dim().to_string());
    let cells: Vec<_> = [heading].into_iter().chain(rows.iter().map(cells)).collect();
    print(terminal::table(&cells).join("\n"))?;
    if rows.len() == options.limit as usize {
        eprintln!("For older ones, add --before {}", clean(&last.id));
    }
    Ok(Exit::Success)
}

fn cells(row: &Row) -> [String; 7] {
    let text = |value: Option<&String>, width| value.map(|text| brief(text, width)).unwrap_or_default();
    [
        clean(&row.id),
        terminal::status(if row.paused { "paused" } else { &row.status }),
        text(row.label.as_ref().or(row.workflow.as_ref()), 40),
        text(row.key.as_ref(), 24),
        terminal::time(&row.created_at),
        row.seconds.map(terminal::duration).unwrap_or_default(),
        text(row.error.as_ref(), 60),
    ]
}
