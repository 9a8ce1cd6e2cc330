//! PostgreSQL's own programs, run against a cluster: dumps, standbys and upgrades.

use std::process::Command;

use outlast_cluster::process::output;
use outlast_cluster::{SUPERUSER, files};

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
            let mut upgrade = new.server_command("pg_upgrade");
            upgrade.env("PGPASSWORD", old.password()).args(["--no-sync", "--username", SUPERUSER]);
            upgrade.arg("--old-bindir").arg(&old.installation().bindir);
            upgrade.arg("--old-datadir").arg(old.data_dir()).arg("--new-datadir").arg(new.data_dir());
            or_fail(output(&mut upgrade));
        }
        upgraded.start_again();
        upgraded
    }
}
