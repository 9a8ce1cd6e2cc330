//! One function for each command.

mod dev;
mod doctor;
mod list;
mod show;
mod watch;

use std::io::{self, Read, Write};

use clap::CommandFactory;
use serde_json::json;

use crate::args::{Args, Command, Submit};
use crate::connect::Connector;
use crate::database::Database;
use crate::error::{Error, Exit, Result};
use crate::terminal::{clean, print, print_json};
use crate::text;
use crate::ui::Dashboard;

pub fn run(Args { command, json, connection, .. }: Args) -> Result<Exit> {
    let connect = || Connector::new(&connection)?.log_in();
    let done = |id: &str, action: &str| {
        let said = if json {
            print_json(&json!({ "id": id, "action": action }))
        } else {
            print(format!("{} {action}", clean(id)))
        };
        said.map(|()| Exit::Success)
    };
    match command {
        Command::List(options) => list::run(&mut connect()?, &options, json),
        Command::Show { id } => show::run(&mut connect()?, &id, json),
        Command::Watch { id, timeout } => watch::run(&mut connect()?, &id, timeout, json),
        Command::Submit(options) => submit(&mut connect()?, &options, json),
        Command::Signal { id, name, data } => {
            connect()?.signal(&id, &name, &json_argument(&data)?)?;
            done(&id, "signalled")
        }
        Command::Cancel { id, reason } => {
            connect()?.cancel(&id, reason.as_deref())?;
            done(&id, "cancelled")
        }
        Command::Retry { id } => {
            connect()?.retry(&id)?;
            done(&id, "retried")
        }
        Command::Doctor => doctor::run(&mut connect()?, json),
        Command::Ui(options) => {
            let dashboard = Dashboard::open(Connector::new(&connection)?, &options)?;
            if json {
                print_json(&json!({ "dashboard": dashboard.url(), "token": dashboard.token() }))?;
            } else {
                print(format!("Dashboard: {}\nPress Ctrl-C to stop.", dashboard.url()))?;
            }
            dashboard.serve()
        }
        Command::Dev(options) => dev::run(&options, json),
        Command::Completions { shell } => {
            // The generator panics if it can't write.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "outlast", &mut script);
            io::stdout().write_all(&script)?;
            Ok(Exit::Success)
        }
    }
}

/// The argument itself, or standard input for `-`. The server parses it, so that numbers stay exact.
fn json_argument(argument: &str) -> Result<String> {
    if argument != "-" {
        return Ok(argument.into());
    }
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    match text::decode(&bytes) {
        (json, false) if json.trim().is_empty() => {
            Err(Error::Usage("standard input is empty: expected JSON".into()))
        }
        (json, false) if !json.contains('\0') => Ok(json.into_owned()),
        _ => Err(Error::Usage("standard input is not UTF-8, nor UTF-16 with a byte-order mark".into())),
    }
}

fn submit(database: &mut Database, options: &Submit, json: bool) -> Result<Exit> {
    let id = database.submit(options, &json_argument(&options.input)?)?;
    if options.watch {
        return watch::run(database, &id, None, json);
    }
    if json {
        print_json(&json!({ "id": id }))?;
    } else {
        print(clean(&id))?;
    }
    Ok(Exit::Success)
}
