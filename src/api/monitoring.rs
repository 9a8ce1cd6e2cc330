//! pg_durable's monitoring functions, in its vocabulary.

use outlast_engine::view::{self, Execution};
use outlast_engine::{Failure, State};

use super::invalid;
use crate::pg::{Call, Reply, Timestamp, ToDatum, catalog};
use crate::store::snapshot::{self, Snapshot};
use crate::store::{Store, ending};
use crate::{export, settings};

export!(df_list_instances, df_instance_info, df_instance_executions, df_version, outlast_passes);

/// Constants that pg_durable's callers may filter by.
const FUNCTION_NAME: &str = "pg_durable::orchestration::execute-function-graph";
const FUNCTION_VERSION: &str = "1.0.0";
const MAX_EXECUTIONS: usize = 10_000;

struct Listed {
    id: String,
    label: Option<String>,
    status: String,
    passes: i64,
    /// The outputs of a whole page may not fit in memory, so each is read as its row is added.
    output_of: Option<i64>,
    created_at: Timestamp,
    completed_at: Option<Timestamp>,
}

fn limit_count(call: &Call) -> Result<usize, Failure> {
    let limit = usize::try_from(call.required::<i32>(1, "limit_count")).ok().filter(|limit| *limit > 0);
    limit.ok_or_else(|| invalid("limit_count must be at least 1"))
}

fn df_list_instances(call: &Call) -> Result<Reply, Failure> {
    const SQL: &str = "
        SELECT id, label, status, created_at, CASE WHEN output IS NOT NULL THEN number END AS output_of,
               CASE WHEN status = 'completed' THEN ended_at END AS completed_at,
               greatest(1, coalesce(passes, outlast._passes(
                   (SELECT state FROM outlast.cursor WHERE instance = p.number ORDER BY era DESC LIMIT 1)))) AS passes
        FROM outlast._page($1, $2, $3, $4, $5, $6) AS p";
    let (limit, most) = (limit_count(call)?, settings::list_limit());
    if limit > most as usize {
        let message = format!("limit_count {limit} exceeds pg_durable.list_instances_max_limit ({most})");
        return Err(
            invalid(message).with_hint("Read it in pages, or raise outlast.list_instances_max_limit.")
        );
    }
    let (status, label) = (call.optional::<String>(0), call.optional::<String>(2));
    let (before, after_id) = call.optional::<String>(3).as_deref().map(parse_cursor).transpose()?.unzip();
    // One row more tells whether there is another page.
    let arguments: [&dyn ToDatum; 6] =
        [&catalog::current_user(), &status, &(limit as i32 + 1), &label, &before, &after_id];
    let store = Store::open()?;
    let mut page = store.query(SQL, &arguments, |row| Listed {
        id: row.get("id"),
        label: row.get("label"),
        status: row.get("status"),
        passes: row.get("passes"),
        output_of: row.get("output_of"),
        created_at: row.get("created_at"),
        completed_at: row.get("completed_at"),
    });
    let has_more = page.len() > limit;
    page.truncate(limit);
    let next = page.last().filter(|_| has_more).map(|last| format!("{:x}-{}", last.created_at.0, last.id));
    let width = if call.argument_count() == 2 { 6 } else { 9 };
    call.rows(|rows| {
        for Listed { id, label, status, passes, output_of, created_at, completed_at } in &page {
            let output = &output_of.and_then(|number| ending::column(&store, number, "output"));
            let columns: [&dyn ToDatum; 9] =
                [id, label, &FUNCTION_NAME, status, passes, output, created_at, completed_at, &next];
            rows.add(&columns[..width]);
        }
        Ok(())
    })
}

fn parse_cursor(cursor: &str) -> Result<(Timestamp, String), Failure> {
    let parts = cursor.split_once('-').filter(|(_, id)| u64::from_str_radix(id, 16).is_ok());
    parts
        .and_then(|(time, id)| Some((Timestamp(i64::from_str_radix(time, 16).ok()?), id.to_owned())))
        .ok_or_else(|| {
            invalid("invalid after_cursor").with_hint("Pass the next_cursor of the previous page.")
        })
}

fn passes(state: &State) -> i64 {
    state.passes().max(1) as i64
}

fn outlast_passes(call: &Call) -> Result<Reply, Failure> {
    let state = call.optional::<Vec<u8>>(0).as_deref().map(State::decode).transpose()?;
    call.reply(passes(&state.unwrap_or_default()))
}

fn df_instance_info(call: &Call) -> Result<Reply, Failure> {
    super::inspect::each_row(call, |store, Snapshot { instance, state, .. }, rows| {
        // The output is read first, so that it never comes with an unfinished status.
        let output = ending::column(store, instance.number, "output");
        let status = snapshot::status(store, instance.number);
        rows.add(&[
            &instance.context.instance_id,
            &instance.context.label,
            &FUNCTION_NAME,
            &FUNCTION_VERSION,
            &passes(&state),
            &status,
            &output,
        ]);
        Ok(())
    })
}

/// Newest first. A cancel shows at once, before a worker has read it.
pub fn executions(store: &Store, snapshot: &Snapshot) -> Result<Vec<Execution>, Failure> {
    let history = snapshot.history(store)?;
    let mut executions =
        view::executions(&snapshot.instance.graph, &snapshot.state, &history.records, |index| {
            history.result(index)
        });
    if let Some(newest) = executions.first_mut().filter(|newest| newest.status == "Running")
        && snapshot::status(store, snapshot.instance.number).as_deref() == Some("cancelled")
    {
        newest.status = "Cancelled";
    }
    Ok(executions)
}

fn df_instance_executions(call: &Call) -> Result<Reply, Failure> {
    let limit = limit_count(call)?.min(MAX_EXECUTIONS);
    super::inspect::each_row(call, |store, snapshot, rows| {
        for execution in executions(store, &snapshot)?.into_iter().take(limit) {
            let [id, events, duration] =
                [execution.id, execution.event_count, execution.duration_ms].map(|number| number as i64);
            rows.add(&[&id, &execution.status, &events, &duration, &execution.output]);
        }
        Ok(())
    })
}

fn df_version(call: &Call) -> Result<Reply, Failure> {
    const SQL: &str = r#"
        SELECT $1 || to_char(to_timestamp($2::float8) AT TIME ZONE 'UTC', '" (built "YYYY-MM-DD"T"HH24:MI:SS"Z)"')"#;
    call.reply(Store::open()?.value::<String>(SQL, &[&env!("CARGO_PKG_VERSION"), &env!("OUTLAST_BUILT_AT")]))
}
