//! The manual is true: its examples run, its links lead somewhere, and its reference matches the catalogs.

mod examples;
mod reference;

use std::path::PathBuf;

/// The README and each page under `docs/`, with its text.
fn pages() -> Vec<(PathBuf, String)> {
    let root = outlast_testkit::checkout_root().unwrap();
    let docs = std::fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths =
        docs.filter(|path| path.extension().is_some_and(|end| end == "md")).chain([root.join("README.md")]);
    paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

#[test]
fn every_link_leads_to_a_file_and_the_readme_lists_every_page() {
    let pages = pages();
    let (_, readme) = pages.last().unwrap();
    let mut faults = Vec::new();
    for (path, text) in &pages {
        let name = path.file_name().unwrap().to_str().unwrap();
        let targets = text.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        for target in targets.filter(|target| !target.is_empty() && !target.contains("://")) {
            if !path.with_file_name(target).exists() {
                faults.push(format!("{name} links to {target}"));
            }
        }
        if name != "README.md" && !readme.contains(&format!("(docs/{name})")) {
            faults.push(format!("the README omits {name}"));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
