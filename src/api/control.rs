//! Starting an instance, and telling it things.

use outlast_engine::{Event, Failure};

use super::{builders, invalid};
use crate::errand::{self, Errand};
use crate::pg::{Call, Reply, catalog, xact};
use crate::store::launch::{self, Launch, Source};
use crate::store::{Owner, Store, blobs, cursor, ending, inbox, instance, snapshot};
use crate::{export, settings};

export!(df_start, df_status, df_result, df_signal, df_cancel);

fn df_start(call: &Call) -> Result<Reply, Failure> {
    let graph = builders::step(call, 0, "fut");
    let (label, database): (Option<String>, Option<String>) = (call.optional(1), call.optional(2));
    let mode: String = call.required(3, "transaction_mode");
    let is_independent = mode.eq_ignore_ascii_case("new");
    if is_independent {
        super::refuse_inside_workflow("df.start with transaction_mode 'new'")?;
    } else if !mode.eq_ignore_ascii_case("caller") {
        return Err(
            invalid(format!("invalid transaction_mode \"{mode}\"")).with_hint("Use 'caller' or 'new'.")
        );
    }
    xact::require_writable(c"df.start()");
    let store = Store::open()?;
    let owner = submitter(database.as_deref())?;
    let launch = Launch { label, database, ..Launch::new(&store, owner, Source::Text(graph)) };
    let id = launch.id();
    match is_independent {
        true => errand::ask(catalog::current_database(), &Errand::Start { epoch: store.epoch().0, launch })?,
        false => launch.write(&store)?,
    }
    call.reply(id)
}

/// The current role, if it could run steps in `database`.
pub fn submitter(database: Option<&str>) -> Result<Owner, Failure> {
    let owner = Owner::current()?;
    let target = Some(launch::target(database)?).filter(|oid| *oid != 0);
    launch::admit(owner.oid, target.unwrap_or_else(catalog::current_database))?;
    Ok(owner)
}

fn df_status(call: &Call) -> Result<Reply, Failure> {
    let (store, id) = (Store::open()?, call.required::<String>(0, "instance_id"));
    call.reply(instance::visible(&store, &id).and_then(|number| snapshot::status(&store, number)))
}

fn df_result(call: &Call) -> Result<Reply, Failure> {
    let (store, id) = (Store::open()?, call.required::<String>(0, "instance_id"));
    let completed = |number: &i64| ending::column(&store, *number, "status").as_deref() == Some("completed");
    let output = instance::visible(&store, &id)
        .filter(completed)
        .and_then(|number| ending::column(&store, number, "output"));
    // Callers compare it with the text of a jsonb value, which has its own spacing and order.
    call.reply(output.map(|json| crate::pg::datum::as_jsonb_text(&json)))
}

fn df_signal(call: &Call) -> Result<Reply, Failure> {
    let (id, name): (String, String) = (call.required(0, "instance_id"), call.required(1, "signal_name"));
    if id.is_empty() {
        return Err(invalid("Instance id cannot be empty"));
    }
    let text: String = call.required(2, "signal_data");
    let data = match serde_json::from_str(&text) {
        Ok(json) => json,
        Err(_) => serde_json::Value::String(text),
    };
    let store = Store::open()?;
    send_signal(&store, instance::require_visible(&store, &id)?, name, data)?;
    call.reply("OK")
}

/// Returns false if the instance has ended.
pub fn send_signal(
    store: &Store,
    instance: i64,
    name: String,
    data: serde_json::Value,
) -> Result<bool, Failure> {
    if name.is_empty() {
        return Err(invalid("Signal name cannot be empty"));
    }
    xact::require_writable(c"df.signal()");
    let Some(found) = cursor::find(store, instance, false) else { return Ok(false) };
    // An instance that only this transaction can see can't get its signal any earlier than the commit.
    if settings::signals_are_immediate() && !found.is_own {
        launch::payload("signal data", &data)?;
        errand::ask::<()>(
            catalog::current_database(),
            &Errand::Signal { epoch: store.epoch().0, instance, name, data },
        )?;
    } else {
        blobs::add_signal(store, instance, &name, &data)?;
    }
    Ok(true)
}

fn df_cancel(call: &Call) -> Result<Reply, Failure> {
    const MAX_REASON_BYTES: usize = 10_000;
    let (id, reason): (String, String) = (call.required(0, "instance_id"), call.required(1, "reason"));
    if reason.len() > MAX_REASON_BYTES {
        return Err(Failure::new("54000", format!("reason is longer than {MAX_REASON_BYTES} bytes")));
    }
    tell(&id, &Event::Cancel { reason: reason.clone() })?;
    call.reply(format!("Instance {id} cancelled: {reason}"))
}

/// Posts `event` to an instance of the caller's. Returns false if the instance has ended.
pub fn tell(id: &str, event: &Event) -> Result<bool, Failure> {
    let store = Store::open()?;
    let number = instance::require_visible(&store, id)?;
    xact::require_writable(c"a change to an instance");
    let is_running = cursor::find(&store, number, false).is_some();
    if is_running {
        inbox::post(&store, number, event);
    }
    Ok(is_running)
}
