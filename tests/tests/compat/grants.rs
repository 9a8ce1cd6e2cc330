//! Who may use `df`, and pg_durable's settings.

use outlast_testkit::Cluster;

use crate::{assert_raises, role_in, v, wait_for_wait};

#[test]
fn an_admin_grants_onward_and_revoking_cascades() {
    let cluster = Cluster::start();
    let db = cluster.connect();
    let [app, guest] = ["app", "a guest"].map(|name| {
        cluster.create_role(name);
        cluster.connect_as(name, "postgres")
    });
    db.execute("SELECT df.grant_usage('app', with_grant => true)");
    assert_eq!(db.take_notices(), [r#"NOTICE: granted df usage privileges to "app""#]);
    app.execute("SELECT df.grant_usage('a guest'), df.metrics()");
    assert_eq!(v(&guest, "'SELECT current_user AS v'"), "a guest");
    assert_raises(&app, "SELECT df.grant_usage('a guest', include_http => true)", "permission denied");
    assert_raises(&guest, "SELECT df.revoke_usage('app')", "permission denied");

    db.execute("SELECT df.revoke_usage('app')");
    assert_raises(&guest, "SELECT df.start('SELECT 1')", "permission denied for schema df");
    // No grant is left to hold the role back.
    db.execute("DROP ROLE app");

    db.execute("SELECT df.grant_usage('public')");
    assert_eq!(v(&guest, "'SELECT 1 AS v'"), 1);
    db.execute("SELECT df.revoke_usage('public')");
    assert_raises(&guest, "TABLE df.instances", "permission denied");
}

#[test]
fn pg_durables_settings_are_honoured_or_harmless() {
    let cluster = Cluster::builder()
        .set("pg_durable.database", "elsewhere")
        .set("pg_durable.max_user_connections", 1)
        .set("pg_durable.list_instances_max_limit", 5)
        .set("TimeZone", "Europe/Paris")
        .start();
    let (db, app) = (cluster.connect(), role_in(&cluster, "app"));
    assert_raises(
        &app,
        "SELECT df.list_instances(NULL, 6)",
        "exceeds pg_durable.list_instances_max_limit (5)",
    );
    assert_eq!(v(&app, "$$SELECT current_setting('TimeZone') AS v$$"), "UTC");

    let id = db.start("'SELECT 1' ~> df.wait_for_signal('go') ~> 'SELECT 2'");
    wait_for_wait(&db, &id, "signal");
    cluster.reload_with("pg_durable.enable_superuser_instances", "off");
    db.wait_for("SHOW pg_durable.enable_superuser_instances", "off");
    let error = db.error("SELECT df.start('SELECT 1')");
    assert!(
        error.message == "superuser instances are disabled"
            && error.hint.contains("enable_superuser_instances")
    );
    db.execute(format!("SELECT df.signal('{id}', 'go')"));
    db.wait_for(format!("SELECT output FROM df.runs WHERE id = '{id}'"), "superuser instances are disabled");
    assert_eq!(v(&app, "'SELECT 1 AS v'"), 1);
}
