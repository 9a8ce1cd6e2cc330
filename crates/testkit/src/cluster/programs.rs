//! PostgreSQL's own programs, run against a cluster: dumps, standbys and upgrades.

use std::process::Command;

use outlast_cluster::process::output;
use outlast_cluster::{SUPERUSER, Server, files};

use super::Cluster;
use crate::session::literal;
use crate::wait::{or_fail, wait_until};

impl Cluster {
    /// A client program that connects to `postgres` as the superuser, unless its arguments say otherwise.
    pub fn command(&self, program: &str) -> Command {
        self.server().client_command(program)
    }

    /// Runs a client program, which must succeed, and returns its standard output.
    #[track_caller]
    pub fn run(&self, program: &str, args: &[&str]) -> String {
        or_fail(output(self.command(program).args(args)))
    }

    /// Runs psql quietly with unaligned output, stopping at the first error.
    #[track_caller]
    pub fn psql(&self, args: &[&str]) -> String {
        self.run("psql", &[&["-XAtq", "-v", "ON_ERROR_STOP=1"], args].concat())
    }

    /// Dumps `database` in a format of pg_dump (`plain`, `custom`, `directory`), and returns the dump's path.
    #[track_caller]
    pub fn pg_dump(&self, database: &str, format: &str) -> String {
        let path = self.path(&format!("{database}.{format}"));
        if path.is_dir() {
            or_fail(files::remove_tree(&path));
        }
        let path = path.display().to_string();
        self.run("pg_dump", &["--no-sync", "--format", format, "--file", &path, "--dbname", database]);
        path
    }

    /// Restores an archive into `database`, stopping at the first error.
    #[track_caller]
    pub fn pg_restore(&self, database: &str, archive: &str, options: &[&str]) {
        self.run("pg_restore", &[&["--exit-on-error", "--dbname", database], options, &[archive]].concat());
    }

    /// A physical copy that has not been started. `options` go to pg_basebackup.
    #[track_caller]
    pub fn pg_basebackup(&self, options: &[&str]) -> Cluster {
        let server = self.recipe.empty_server();
        let mut backup = server.server_command("pg_basebackup");
        backup.envs(self.server().client_env()).args(["--checkpoint=fast", "--no-sync", "--no-manifest"]);
        or_fail(output(backup.args(options).arg("--pgdata").arg(server.data_dir())));
        self.recipe.adopt(server)
    }

    /// A running hot standby that streams from this cluster.
    #[track_caller]
    pub fn standby(&self) -> Cluster {
        let standby = self.pg_basebackup(&["--write-recovery-conf"]);
        standby.start_again();
        self.wait_for_replay(&standby);
        standby
    }

    /// Waits until `standby` has replayed all that this cluster has committed so far.
    #[track_caller]
    pub fn wait_for_replay(&self, standby: &Cluster) {
        let primary = self.connect();
        // A synchronous commit of our own flushes the asynchronous ones before it.
        primary
            .execute("SET synchronous_commit = local; SELECT pg_logical_emit_message(true, 'testkit', '')");
        let flushed = literal(primary.value("SELECT pg_current_wal_flush_lsn()"));
        standby.connect().wait_until(format!("SELECT pg_last_wal_replay_lsn() >= {flushed}"));
    }

    /// Promotes a standby, and waits until it takes writes.
    #[track_caller]
    pub fn promote(&self) {
        let session = self.connect();
        session.execute("SELECT pg_promote(wait => false)");
        wait_until("the promotion", || session.value("SELECT pg_is_in_recovery()") == "f");
    }

    /// Stops this cluster and upgrades it into a new, running one with the same settings.
    #[track_caller]
    pub fn pg_upgrade(&self, major: u32) -> Cluster {
        self.stop();
        let upgraded = self.recipe.clone().major(major).create();
        {
            let (old, new) = (self.server(), upgraded.server());
            if knows_column_versions(&old) && !knows_column_versions(&new) {
                forget_column_versions(&old);
            }
            let mut upgrade = new.server_command("pg_upgrade");
            upgrade.env("PGPASSWORD", old.password()).args(["--no-sync", "--username", SUPERUSER]);
            upgrade.arg("--old-bindir").arg(&old.installation().bindir);
            upgrade.arg("--old-datadir").arg(old.data_dir()).arg("--new-datadir").arg(new.data_dir());
            or_fail(output(&mut upgrade).map_err(|error| with_named_logs(&error.to_string())));
        }
        upgraded.start_again();
        upgraded
    }
}

/// pg_upgrade only names the files that say why it failed, and they go with the cluster.
fn with_named_logs(report: &str) -> String {
    let paths = report.split(['"', ' ', '\n']).filter(|word| word.contains("/pg_upgrade_output.d/"));
    let logs = paths.filter_map(|path| std::fs::read_to_string(path).ok());
    logs.fold(report.to_owned(), |report, log| {
        let lines: Vec<_> = log.lines().collect();
        report + "\n" + &lines[lines.len().saturating_sub(30)..].join("\n")
    })
}

/// Recent minor releases (15.20, for one) give every column this option, and pg_upgrade into a release from before
/// it (18.6, for one) stops at it. Our two servers come from different distributors, so they can be such a pair.
const COLUMN_VERSION: &str = "pg_attver";

fn knows_column_versions(server: &Server) -> bool {
    let pg_dump = server.installation().bindir.join("pg_dump");
    String::from_utf8_lossy(&or_fail(std::fs::read(pg_dump))).contains(COLUMN_VERSION)
}

fn forget_column_versions(stopped: &Server) {
    let list = "COPY (SELECT datname FROM pg_database WHERE datallowconn) TO";
    let names = stopped.dir().join("databases");
    run_alone(stopped, "template1", &format!("{list} {}", literal(names.to_string_lossy())));
    for database in or_fail(std::fs::read_to_string(names)).lines() {
        let others =
            format!("ARRAY(SELECT o FROM unnest(attoptions) o WHERE o NOT LIKE '{COLUMN_VERSION}=%')");
        let update =
            format!("UPDATE pg_attribute SET attoptions = nullif({others}, '{{}}') WHERE attrelid >= 16384");
        run_alone(stopped, database, &update);
    }
}

/// Runs a statement in single-user mode, where no worker can act.
fn run_alone(stopped: &Server, database: &str, sql: &str) {
    let script = or_fail(stopped.write_file("alone.sql", sql.as_bytes()));
    let mut postgres = stopped.server_command("postgres");
    postgres.args(["--single", "-F", "-c", "exit_on_error=on", "-c", "shared_preload_libraries=", "-D"]);
    postgres.arg(stopped.data_dir()).arg(database).stdin(or_fail(std::fs::File::open(script)));
    let done = or_fail(postgres.output());
    assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
}
