//! Named workflows, whose versions never change.

use std::rc::Rc;

use outlast_engine::Failure;
use outlast_graph::Graph;

use super::{Owner, Store, instance};
use crate::pg::table::Scan;

pub fn graph(store: &Store, definition: i64) -> Result<Rc<Graph>, Failure> {
    let key: [&dyn crate::pg::ToDatum; 1] = [&definition];
    let text: Option<String> = store
        .table(c"definition")
        .first(Scan::on(c"definition_pkey", &key).live(true), |row| row.get("graph"));
    instance::parse_graph(
        &text.ok_or_else(|| Failure::new("42704", "the instance's workflow definition no longer exists"))?,
    )
}

/// The id of the newest definition of any name.
pub fn newest(store: &Store) -> i64 {
    store
        .table(c"definition")
        .first(Scan::on(c"definition_pkey", &[]).backward(), |row| row.get("id"))
        .unwrap_or(0)
}

/// The version of `name` that was current when definition `pinned` was the newest, if `owner` may submit it.
pub fn resolve(store: &Store, owner: &Owner, name: &str, pinned: Option<i64>) -> Result<i64, Failure> {
    let found = store.value("SELECT outlast._resolve($1, $2, $3)", &[&owner.oid, &name, &pinned]);
    found.ok_or_else(|| Failure::new("42704", format!("workflow \"{name}\" does not exist")))
}
