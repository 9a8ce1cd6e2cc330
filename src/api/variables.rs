//! Each role's variables, which a workflow captures when it starts.

use outlast_engine::Failure;

use super::builders;
use crate::export;
use crate::pg::{Call, Reply, catalog, spi};

export!(df_setvar, df_unsetvar, df_clearvars);

/// Runs `sql` with the caller's role and then the function's arguments.
fn change(call: &Call, function: &'static str, sql: &'static str) -> Result<Reply, Failure> {
    super::refuse_inside_workflow(&format!("df.{function}"))?;
    let (caller, name, value) =
        (catalog::current_user(), call.optional::<String>(0), call.optional::<String>(1));
    // As the caller, whose table this is too: its grants and its policy apply.
    spi::as_role(caller, || spi::run(sql, &[&caller, &name, &value], |_| ()));
    builders::acted(function, "OK");
    call.reply("OK")
}

fn df_setvar(call: &Call) -> Result<Reply, Failure> {
    const SQL: &str = "
        INSERT INTO df.vars (owner, name, value) VALUES ($1, $2, $3)
        ON CONFLICT (owner, name) DO UPDATE SET value = excluded.value";
    change(call, "setvar", SQL)
}

fn df_unsetvar(call: &Call) -> Result<Reply, Failure> {
    change(call, "unsetvar", "DELETE FROM df.vars WHERE owner = $1 AND name = $2")
}

fn df_clearvars(call: &Call) -> Result<Reply, Failure> {
    change(call, "clearvars", "DELETE FROM df.vars WHERE owner = $1")
}
