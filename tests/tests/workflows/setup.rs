use outlast_testkit::Cluster;

#[test]
fn without_the_preload_create_extension_says_what_to_add() {
    let cluster = Cluster::builder().without_preload().start();
    let error = cluster.connect().error("CREATE EXTENSION pg_outlast");
    assert!(error.message.contains("must be loaded via shared_preload_libraries"), "{error:?}");
    assert!(format!("{:?}", error.hint).contains("Add pg_outlast to shared_preload_libraries"));
}

#[test]
fn several_databases_are_served_at_once() {
    let cluster = Cluster::start();
    let databases = ["one", "two", "three"].map(|name| (name, cluster.create_database(name)));
    let ids = databases
        .each_ref()
        .map(|(_, db)| db.start("df.wait_for_signal('go') ~> 'SELECT current_database() AS db'"));
    for ((name, db), id) in databases.iter().zip(&ids) {
        db.execute(format!("SELECT df.signal('{id}', 'go')"));
        assert_eq!(db.finish(id), "completed");
        assert_eq!(db.result(id)["rows"][0]["db"], *name);
    }
    cluster.assert_clean_log();
}

#[test]
fn a_role_needs_the_grant() {
    let cluster = Cluster::start();
    let admin = cluster.connect();
    cluster.create_role("stranger");
    let stranger = cluster.connect_as("stranger", "postgres");
    assert!(
        stranger.error("SELECT df.start('SELECT 1')").message.contains("permission denied for schema df")
    );
    admin.execute("SELECT df.grant_usage('stranger')");
    assert_eq!(stranger.run("'SELECT 1'")["row_count"], 1);
    admin.execute("SELECT df.revoke_usage('stranger')");
    assert!(stranger.error("SELECT df.start('SELECT 1')").message.contains("permission denied"));
}
