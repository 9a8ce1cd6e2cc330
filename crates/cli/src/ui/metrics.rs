//! `outlast.metrics` in Prometheus's text format.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::database::Database;
use crate::error::Result;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Deserialize)]
struct Sample {
    name: String,
    labels: BTreeMap<String, String>,
    value: f64,
    #[serde(rename = "type")]
    kind: String,
    help: String,
}

pub fn render(database: &mut Database) -> Result<String> {
    let samples: Vec<Sample> = database.rows("SELECT * FROM outlast.metrics ORDER BY name, labels", &[])?;
    let mut text = String::new();
    for family in samples.chunk_by(|a, b| a.name == b.name) {
        let Sample { name, kind, help, .. } = &family[0];
        text += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        for sample in family {
            text += &format!("{name}{} {}\n", labels(&sample.labels), sample.value);
        }
    }
    Ok(text)
}

fn labels(labels: &BTreeMap<String, String>) -> String {
    let escape = |value: &str| value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    let pairs: Vec<_> = labels.iter().map(|(name, value)| format!("{name}=\"{}\"", escape(value))).collect();
    if pairs.is_empty() { String::new() } else { format!("{{{}}}", pairs.join(",")) }
}
