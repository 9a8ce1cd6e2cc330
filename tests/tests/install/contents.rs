//! What the extension is made of.

use outlast_testkit::{Cluster, Session, checkout_root};

/// The extension's members, and the triggers, policies and stand-alone indexes on its tables, that lack a comment.
/// Array types and row types are by-products, like the indexes behind constraints.
fn uncommented(db: &Session) -> Vec<String> {
    db.lines(
        "WITH member AS (
             SELECT classid, objid FROM pg_depend
             WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_outlast')
         ), part AS (
             SELECT d.classid, d.objid FROM pg_depend d
             JOIN member m ON (m.classid, m.objid) = (d.refclassid, d.refobjid)
             WHERE d.deptype = 'a' AND d.classid = ANY ('{pg_trigger, pg_policy}'::regclass[])
                OR d.deptype = 'a' AND d.classid = 'pg_class'::regclass AND d.objid IN (SELECT indexrelid FROM pg_index)
         )
         SELECT pg_describe_object(classid, objid, 0) FROM (TABLE member UNION TABLE part) o
         WHERE NOT EXISTS (SELECT FROM pg_description c WHERE (c.classoid, c.objoid, c.objsubid) = (o.classid, o.objid, 0))
           AND NOT EXISTS (SELECT FROM pg_depend i WHERE (i.classid, i.objid, i.objsubid, i.deptype) = (o.classid, o.objid, 0, 'i'))
         ORDER BY 1",
    )
}

#[test]
fn every_sql_object_has_a_comment() {
    let cluster = Cluster::start();
    let db = cluster.connect();
    let bare = uncommented(&db);
    assert!(bare.is_empty(), "these need a COMMENT: {bare:#?}");

    db.execute(
        "CREATE TABLE bare (n int PRIMARY KEY, m int); CREATE INDEX by_m ON bare (m);
         CREATE POLICY none ON bare; ALTER EXTENSION pg_outlast ADD TABLE bare",
    );
    assert_eq!(uncommented(&db), ["index by_m", "policy none on table bare", "table bare"]);
}

#[test]
fn the_version_is_the_same_everywhere() {
    let read = |name| std::fs::read_to_string(checkout_root().unwrap().join(name)).unwrap();
    let version = env!("CARGO_PKG_VERSION");
    let meta: serde_json::Value = serde_json::from_str(&read("META.json")).unwrap();
    assert_eq!(meta["version"], version);
    assert_eq!(meta["provides"]["pg_outlast"]["version"], version);
    assert!(read("pg_outlast.control").contains(&format!("default_version = '{version}'")));
}
