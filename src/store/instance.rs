//! What never changes about an instance.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use outlast_engine::{Context, Failure, Micros, TaskId};
use outlast_graph::Graph;
use outlast_roster::Oid;
use serde::{Deserialize, Serialize};

use super::{Owner, Store, definitions};
use crate::pg::table::{Row, Scan, Table};
use crate::pg::{Timestamp, catalog};
use crate::settings;

const CACHE_ENTRIES: usize = 256;
const CACHE_BYTES: usize = 4 << 20;

pub struct Instance {
    pub number: i64,
    pub stamp: i64,
    pub owner: Owner,
    pub graph: Rc<Graph>,
    pub context: Context,
    pub parent: Option<Parent>,
    pub queue: Option<String>,
    /// Definitions up to this id existed when the instance, or its first ancestor, was submitted.
    pub pinned: Option<i64>,
    pub database: Option<String>,
    pub created_at: Micros,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Parent {
    pub instance: i64,
    pub task: TaskId,
    /// How many ancestors there are.
    pub depth: i32,
}

/// Parsed graphs and instances, so that a step's cost doesn't grow with its graph. Emptied when full.
#[derive(Default)]
struct Cache {
    instances: HashMap<(Oid, i64), Rc<Instance>>,
    graphs: HashMap<String, Rc<Graph>>,
    bytes: usize,
}

thread_local! {
    static CACHE: RefCell<Cache> = RefCell::default();
}

pub fn id(number: i64) -> String {
    format!("{number:08x}")
}

pub fn table(store: &Store) -> Table {
    store.table(c"instance")
}

pub fn parse_graph(text: &str) -> Result<Rc<Graph>, Failure> {
    if let Some(graph) = CACHE.with_borrow(|cache| cache.graphs.get(text).cloned()) {
        return Ok(graph);
    }
    let graph = Rc::new(Graph::parse(text)?);
    remember(text.len(), |cache| drop(cache.graphs.insert(text.to_owned(), graph.clone())));
    Ok(graph)
}

fn remember(bytes: usize, add: impl FnOnce(&mut Cache)) {
    CACHE.with_borrow_mut(|cache| {
        if cache.instances.len() >= CACHE_ENTRIES {
            cache.instances.clear();
        }
        if bytes > 0 && (cache.bytes + bytes > CACHE_BYTES || cache.graphs.len() >= CACHE_ENTRIES) {
            *cache = Cache::default();
        }
        cache.bytes += bytes;
        add(cache);
    });
}

fn owner(row: &Row) -> Owner {
    Owner { oid: row.get("owner"), name: row.get("owner_name") }
}

/// The instance's number, if it exists and the current role may see it.
pub fn visible(store: &Store, id: &str) -> Option<i64> {
    let read = |row: &Row| (row.get::<i64>("number"), row.get::<i64>("stamp"), owner(row));
    let (number, stamp, owner) = table(store).first(Scan::on(c"instance_pkey", &[&id]), read)?;
    let me = catalog::current_role().ok()?;
    // The OID in a row from another installation means nothing here.
    (me.is_superuser || if stamp == store.stamp() { owner.oid == me.oid } else { owner.name == me.name })
        .then_some(number)
}

pub fn require_visible(store: &Store, id: &str) -> Result<i64, Failure> {
    visible(store, id)
        .ok_or_else(|| Failure::new("42704", format!("Instance not found or access denied: {id}")))
}

/// Whether the instance came from another installation and awaits adoption.
pub fn is_held(store: &Store, number: i64) -> bool {
    let stamp = table(store).first(Scan::on(c"instance_pkey", &[&id(number)]), |row| row.get::<i64>("stamp"));
    stamp.is_some_and(|stamp| stamp != store.stamp())
}

/// For workers, which have just seen the instance's cursor.
pub fn load_cached(store: &Store, number: i64) -> Result<Rc<Instance>, Failure> {
    let key = (store.epoch().0, number);
    let cached = CACHE.with_borrow(|cache| cache.instances.get(&key).cloned());
    if let Some(instance) =
        cached.filter(|instance| instance.context.max_result_bytes == settings::max_result_bytes())
    {
        return Ok(instance);
    }
    let (instance, bytes) = read(store, number)?;
    let instance = Rc::new(instance);
    if instance.stamp == store.stamp() {
        remember(bytes, |cache| drop(cache.instances.insert(key, instance.clone())));
    }
    Ok(instance)
}

pub fn load(store: &Store, number: i64) -> Result<Instance, Failure> {
    read(store, number).map(|(instance, _)| instance)
}

/// Also gives the size of its input and variables, where that is worth counting.
fn read(store: &Store, number: i64) -> Result<(Instance, usize), Failure> {
    let instance_id = id(number);
    let read = |row: &Row| {
        let graph = match row.get::<Option<i64>>("definition") {
            Some(definition) => definitions::graph(store, definition)?,
            None => parse_graph(&row.get::<String>("graph"))?,
        };
        let [input, variables] = ["input", "variables"].map(|column| row.get::<Option<Vec<u8>>>(column));
        let bytes = [&input, &variables]
            .into_iter()
            .flatten()
            .map(Vec::len)
            .filter(|bytes| *bytes > 1024)
            .sum::<usize>();
        let context = Context {
            instance_id: instance_id.clone(),
            label: row.get("label"),
            variables: variables.as_deref().map(super::decode).transpose()?.unwrap_or_default(),
            input: input.as_deref().map(super::decode).transpose()?,
            seed: row
                .get::<Vec<u8>>("seed")
                .try_into()
                .map_err(|_| Failure::new("XX001", "an instance's seed is damaged"))?,
            max_result_bytes: settings::max_result_bytes(),
        };
        let parent = row.get::<Option<i64>>("parent").map(|instance| Parent {
            instance,
            task: TaskId(row.get::<i64>("parent_task") as u64),
            depth: row.get("depth"),
        });
        let instance = Instance {
            number,
            stamp: row.get("stamp"),
            owner: owner(row),
            graph,
            context,
            parent,
            queue: row.get("queue"),
            pinned: row.get("pinned"),
            database: row.get("database"),
            created_at: row.get::<Timestamp>("created_at").0,
        };
        // Parsed JSON is several times the size of its text.
        Ok((instance, bytes * 4))
    };
    let missing = || Err(Failure::new("42704", format!("Instance not found: {instance_id}")));
    table(store).first(Scan::on(c"instance_pkey", &[&instance_id]).live(true), read).unwrap_or_else(missing)
}
