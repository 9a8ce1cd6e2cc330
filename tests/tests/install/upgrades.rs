//! Released scripts never change, and upgrading from any release gives the schema of a fresh install.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use outlast_testkit::{Cluster, Installation, Profile, checkout_root, files, process, staged};

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn script_name(version: &str) -> String {
    format!("pg_outlast--{version}.sql")
}

fn stage() -> Installation {
    staged(Installation::chosen().unwrap().major, Profile::Debug)
}

fn current_script() -> String {
    fs::read_to_string(stage().extension_dir().join(script_name(VERSION))).unwrap()
}

/// The `VERSION` or `OLD--NEW` of each script that `cargo xtask freeze` has recorded in the checkout at `root`.
fn released_scripts(root: &Path) -> Vec<String> {
    let names = fs::read_dir(root.join("sql/released")).unwrap().map(|entry| entry.unwrap().file_name());
    names
        .filter_map(|name| Some(name.to_str()?.strip_prefix("pg_outlast--")?.strip_suffix(".sql")?.into()))
        .collect()
}

fn is_earlier_install_script(versions: &str) -> bool {
    versions != VERSION && !versions.contains("--")
}

/// `built` is the directory of the scripts that the checkout's SQL makes now.
fn check_released_scripts(root: &Path, built: &Path) -> Result<(), String> {
    let mut check = Command::new("sha256sum");
    check.args(["--check", "--strict", "--quiet", "sql/released/SHA256SUMS"]).current_dir(root);
    process::output(&mut check).map_err(|error| error.to_string())?;
    for versions in released_scripts(root).iter().filter(|versions| !is_earlier_install_script(versions)) {
        let name = script_name(versions);
        if fs::read(built.join(&name)).ok() != fs::read(root.join("sql/released").join(&name)).ok() {
            return Err(format!("{name} is released: raise the version to change the SQL"));
        }
    }
    Ok(())
}

#[test]
fn released_scripts_are_unchanged() {
    assert_eq!(check_released_scripts(&checkout_root().unwrap(), &stage().extension_dir()), Ok(()));
}

#[test]
fn a_change_to_a_released_script_is_noticed() {
    for name in [VERSION, "0.0.1--0.0.2"].map(script_name) {
        let root = tempfile::tempdir().unwrap();
        let (root, frozen) = (root.path(), format!("sql/released/{name}"));
        fs::create_dir_all(root.join("sql/released")).unwrap();
        fs::write(root.join(&frozen), "SELECT 1;").unwrap();
        let sums = process::output(Command::new("sha256sum").arg(&frozen).current_dir(root)).unwrap();
        fs::write(root.join("sql/released/SHA256SUMS"), sums).unwrap();

        fs::write(root.join(&name), "SELECT 1;").unwrap();
        assert_eq!(check_released_scripts(root, root), Ok(()));
        fs::write(root.join(&name), "SELECT 2;").unwrap();
        assert!(check_released_scripts(root, root).unwrap_err().contains("raise the version"));
        fs::write(root.join(&frozen), "SELECT 2;").unwrap();
        assert!(check_released_scripts(root, root).unwrap_err().contains("FAILED"));
    }
}

/// What pg_dump leaves out: membership, which tables are dumped, and our objects in `pg_catalog`.
const CATALOG_FACTS: &str = "
    SELECT concat_ws(' ', pg_describe_object(classid, objid, 0), obj_description(objid, classid::regclass::name),
        (SELECT concat_ws(' ', oprcode::regprocedure, oprcom::regoperator, oprnegate::regoperator, oprrest, oprjoin)
         FROM pg_operator o WHERE (o.tableoid, o.oid) = (classid, objid)),
        (SELECT pg_get_functiondef(p.oid) || coalesce(proacl::text, '')
         FROM pg_proc p WHERE (p.tableoid, p.oid) = (classid, objid) AND pronamespace = 'pg_catalog'::regnamespace))
    FROM pg_depend JOIN pg_extension e ON e.oid = refobjid WHERE deptype = 'e' AND extname = 'pg_outlast'
    UNION ALL
    SELECT concat_ws(' ', 'dumped', relation::regclass, condition)
    FROM pg_extension, unnest(extconfig, extcondition) AS config (relation, condition) WHERE extname = 'pg_outlast'
    ORDER BY 1";

/// A cluster on its own copy of the stage, so that scripts can be added.
struct Workshop {
    cluster: Cluster,
    installation: Installation,
    fresh: Vec<String>,
    _dir: tempfile::TempDir,
}

impl Workshop {
    fn new() -> Self {
        // Not in TMPDIR, which the server's user may be unable to enter.
        let readable = fs::Permissions::from_mode(0o755);
        let dir =
            tempfile::Builder::new().permissions(readable).tempdir_in(files::cache_dir().unwrap()).unwrap();
        let installation = stage().copy_to(dir.path()).unwrap();
        let cluster = Cluster::builder().installation(installation.clone()).without_extension().start();
        let fresh = schema_after_installing(&cluster, VERSION);
        Self { cluster, installation, fresh, _dir: dir }
    }

    fn add_script(&self, version: &str, sql: &str) {
        let path = self.installation.extension_dir().join(script_name(version));
        files::replace(&path, sql.as_bytes(), 0o644).unwrap();
    }

    /// How the schema upgraded from `version` differs from a fresh one; empty if it does not.
    fn drift_from(&self, version: &str) -> String {
        let upgraded = schema_after_installing(&self.cluster, version);
        let only_in = |these: &[String], those: &[String], side: &str| -> String {
            these
                .iter()
                .filter(|item| !those.contains(item))
                .map(|item| format!("only {side}:\n{item}\n"))
                .collect()
        };
        only_in(&upgraded, &self.fresh, "upgraded") + &only_in(&self.fresh, &upgraded, "fresh")
    }
}

/// One entry for each definition, grant and comment, after installing `version` and updating it.
fn schema_after_installing(cluster: &Cluster, version: &str) -> Vec<String> {
    let db = cluster.create_database(version);
    db.execute(format!("CREATE EXTENSION pg_outlast VERSION '{version}'"));
    db.execute("ALTER EXTENSION pg_outlast UPDATE");
    let mut schema = db.lines(CATALOG_FACTS);
    // pg_dump skips an extension's members, so disown them.
    db.execute(
        "DELETE FROM pg_init_privs WHERE privtype = 'e';
         DELETE FROM pg_depend
         WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_outlast')",
    );
    let dump = cluster.run("pg_dump", &["--schema-only", "--dbname", version]);
    // `\restrict` lines carry a random key.
    let dump: Vec<_> = dump.lines().filter(|line| !line.starts_with('\\')).collect();
    schema.extend(dump.join("\n").split("--\n-- Name: ").map(str::to_owned));
    schema
}

#[test]
fn an_upgraded_schema_equals_a_fresh_one() {
    let workshop = Workshop::new();
    let root = checkout_root().unwrap();
    let mut releases = released_scripts(&root);
    releases.retain(|versions| is_earlier_install_script(versions));
    assert!(!releases.is_empty());
    for version in &releases {
        let script = fs::read_to_string(root.join("sql/released").join(script_name(version))).unwrap();
        workshop.add_script(version, &script);
        let drift = workshop.drift_from(version);
        assert!(drift.is_empty(), "upgrading from {version} differs from a fresh install:\n{drift}");
    }

    // Made-up releases show that the comparison passes a complete upgrade and fails an incomplete one.
    let older = current_script()
        + "ALTER FUNCTION df.seq(text, text) COST 12345;
           ALTER FUNCTION df.race(text, text) RENAME TO old_race;
           CREATE ROLE stray; GRANT CREATE ON SCHEMA net TO stray;
           ALTER TABLE outlast.cursor REPLICA IDENTITY NOTHING;
           SELECT pg_extension_config_dump('outlast.journal', 'WHERE false');
           COMMENT ON OPERATOR pg_catalog.~> (text, text) IS 'outdated';";
    workshop.add_script("0.0.1", &older);
    workshop.add_script(&format!("0.0.1--{VERSION}"), "");
    let drift = workshop.drift_from("0.0.1");
    for leftover in ["COST 12345", "old_race", "TO stray", "IDENTITY NOTHING", "WHERE false", "outdated"] {
        assert!(drift.contains(leftover), "{leftover} went unnoticed in:\n{drift}");
    }

    workshop
        .add_script("0.0.2", &(current_script() + "ALTER FUNCTION df.race(text, text) RENAME TO old_race;"));
    workshop
        .add_script(&format!("0.0.2--{VERSION}"), "ALTER FUNCTION df.old_race(text, text) RENAME TO race;");
    assert_eq!(workshop.drift_from("0.0.2"), "");
}

#[test]
fn an_update_from_the_first_release_keeps_owners_and_gives_published_rows_an_identity() {
    let workshop = Workshop::new();
    let script = checkout_root().unwrap().join("sql/released").join(script_name("0.1.0"));
    workshop.add_script("0.1.0", &fs::read_to_string(script).unwrap());
    let db = workshop.cluster.create_database("used");
    db.execute("CREATE EXTENSION pg_outlast VERSION '0.1.0'");
    let installation = db.value("SELECT id FROM outlast.installation");
    db.execute(
        "CREATE PUBLICATION everything FOR ALL TABLES;
         CREATE ROLE owner; SELECT df.grant_usage('public'); SET ROLE owner; SELECT df.create_queue('q'); RESET ROLE;
         -- As an application's tests, and a subscription, may have left them.
         INSERT INTO net._http_response (id) VALUES (1), (1), (NULL);
         INSERT INTO outlast.installation VALUES (0, gen_random_uuid(), now())",
    );
    db.execute("ALTER EXTENSION pg_outlast UPDATE");
    assert_eq!(db.value("SELECT id FROM outlast.installation"), installation);
    assert_eq!(db.lines("DELETE FROM net._http_response RETURNING id").len(), 3);
    assert_eq!(db.error("DROP ROLE owner").code, "2BP01");
    // A dump would go on naming a role that is among the extension's initial privileges.
    let initial =
        "SELECT count(*) FROM pg_init_privs, aclexplode(initprivs) WHERE grantee = 'owner'::regrole";
    assert_eq!(db.int(initial), 0);
    db.execute("DROP OWNED BY owner; DROP ROLE owner");
}
