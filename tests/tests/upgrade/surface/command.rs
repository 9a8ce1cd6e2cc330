//! The command line, as `--help` tells it.

use std::path::Path;
use std::process::Command;

use outlast_testkit::process;

use super::Facts;

pub fn facts(program: &Path) -> Facts {
    let mut facts = Facts::new();
    add_command(program, &[], &mut facts);
    facts
}

fn add_command(program: &Path, words: &[&str], facts: &mut Facts) {
    let help =
        process::output(Command::new(program).args(words).arg("--help").env_remove("PG_CONFIG")).unwrap();
    let command = [&["outlast"], words].concat().join(" ");
    let (mut section, mut subject, mut arguments) = ("", String::new(), Vec::new());
    for line in help.lines().filter(|line| !line.trim().is_empty()) {
        let entry = line.trim_start();
        let head = entry.split("  ").next().unwrap_or_default();
        // Anything deeper goes on with the description above it.
        let is_new_entry = line.len() - entry.len() <= 6;
        match section {
            _ if entry == line => section = line,
            "Commands:" if head != "help" && is_new_entry => {
                add_command(program, &[words, &[head]].concat(), facts)
            }
            "Exit codes:" => {
                facts.extend(
                    entry
                        .split(' ')
                        .filter_map(|word| Some(format!("exit code {}", word.parse::<u8>().ok()?))),
                );
            }
            "Arguments:" if is_new_entry => {
                arguments.push(head);
                subject = format!("{command} argument {}", arguments.len());
            }
            _ if is_new_entry && head.starts_with('-') => {
                let (names, value) = head.split_once(" <").map_or((head, ""), |(names, _)| (names, " VALUE"));
                let long = names.rsplit(", ").next().unwrap_or_default();
                facts.extend(names.split(", ").map(|name| format!("{command} {name}{value} is {long}")));
                subject = format!("{command} {long}");
            }
            _ => {}
        }
        // Such as `[default: 20]`, `[env: PG_CONFIG=]` and `[possible values: bash, zsh]`.
        for (kind, values) in entry.split('[').filter_map(|note| note.split_once(']')?.0.split_once(": ")) {
            facts.extend(values.split(", ").map(|value| format!("{subject} has {kind} {value}")));
        }
    }
    let required = arguments.iter().filter(|argument| argument.starts_with('<')).count();
    facts.extend((required..=arguments.len()).map(|count| format!("{command} takes {count} arguments")));
    // A flag that must be given is in the usage line.
    let usage = help.lines().find(|line| line.starts_with("Usage:")).unwrap();
    facts.insert(format!("{command} needs {} flags", usage.matches(" --").count()));
}
