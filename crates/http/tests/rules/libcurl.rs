use std::process::Command;

#[test]
fn the_build_refuses_a_libcurl_before_7_80_and_says_why() {
    let build_with = |version| {
        let dir = tempfile::tempdir().unwrap();
        let description = format!("Name: libcurl\nDescription: curl\nVersion: {version}\n");
        std::fs::write(dir.path().join("libcurl.pc"), description).unwrap();
        Command::new(env!("BUILD_SCRIPT")).env("PKG_CONFIG_PATH", dir.path()).output().unwrap()
    };
    let old = build_with("7.79.1");
    assert!(!old.status.success() && old.stderr.starts_with(b"pg_outlast needs libcurl 7.80.0 or later"));
    assert!(build_with("7.80.0").status.success());
}
