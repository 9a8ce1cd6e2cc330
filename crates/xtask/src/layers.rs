//! Keeping the extension's imports going down its layers, and the command's out of circles.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// Stands for `lib.rs` or `main.rs`.
const ROOT: &str = "crate";

/// The modules of `src`, from the top. Each may import only from the layers below its own.
const LAYERS: &[&[&str]] = &[
    &[ROOT],
    &["api", "worker", "hooks"],
    &["runtime"],
    &["delivery"],
    &["store"],
    &["wakeups", "crash_counts"],
    &["settings", "fault", "fences"],
    &["pg"],
];

/// From a top-level module to another, with the first file that names it.
type Imports = BTreeMap<(String, String), PathBuf>;

pub fn check() -> Result<()> {
    let mut faults = misplaced(Path::new("src"))?;
    faults.extend(circles(Path::new("crates/cli/src"))?);
    ensure!(faults.is_empty(), "see \"Code\" in docs/architecture.md:\n{}", faults.join("\n"));
    Ok(())
}

fn misplaced(src: &Path) -> Result<Vec<String>> {
    let (modules, imports) = read_crate(src)?;
    let layer = |module: &str| LAYERS.iter().position(|layer| layer.contains(&module));
    let unknown = modules.iter().filter(|module| layer(module).is_none());
    let mut faults: Vec<_> = unknown.map(|module| format!("{module} has no layer in {}", file!())).collect();
    for ((from, to), file) in imports {
        if layer(&from).zip(layer(&to)).is_some_and(|(from, to)| from >= to) {
            faults.push(format!("{} imports {to}, which is not below {from}", file.display()));
        }
    }
    Ok(faults)
}

/// Every import that is part of a circle.
fn circles(src: &Path) -> Result<Vec<String>> {
    let (_, imports) = read_crate(src)?;
    let leads_to = |start: &String, goal: &String| {
        let (mut open, mut seen) = (vec![start], BTreeSet::new());
        while let Some(module) = open.pop() {
            let next = imports.keys().filter(|(from, _)| from == module).map(|(_, to)| to);
            open.extend(next.filter(|to| seen.insert(*to)));
        }
        seen.contains(goal)
    };
    let circular = imports.iter().filter(|((from, to), _)| leads_to(to, from));
    Ok(circular
        .map(|((from, to), file)| format!("{} imports {to}, which leads back to {from}", file.display()))
        .collect())
}

/// The top-level modules, and the imports between them.
fn read_crate(src: &Path) -> Result<(BTreeSet<String>, Imports)> {
    let mut files = Vec::new();
    for path in rust_files(src)? {
        let inner = path.strip_prefix(src)?.with_extension("");
        let mut parts: Vec<_> = inner.iter().map(|part| part.to_string_lossy().into_owned()).collect();
        if matches!(inner.to_str(), Some("lib" | "main")) || inner.ends_with("mod") {
            parts.pop();
        }
        let tokens = fs::read_to_string(&path)?.parse().map_err(|error| anyhow!("{path:?}: {error}"))?;
        let mut names = Names::default();
        names.collect(tokens, parts.len());
        files.push((parts.into_iter().next().unwrap_or(ROOT.to_owned()), path, names));
    }

    let modules: BTreeSet<_> = files.iter().map(|(module, ..)| module.clone()).collect();
    // An exported macro is named from the root, wherever it is defined.
    let owner = |name: &String| {
        let definer = files.iter().find(|(.., names)| names.macros.contains(name)).map(|(module, ..)| module);
        modules.get(name).or(definer).map_or(ROOT, String::as_str)
    };
    let mut imports = Imports::new();
    for (module, path, names) in &files {
        for to in names.from_root.iter().map(owner).filter(|to| to != module) {
            imports.entry((module.clone(), to.to_owned())).or_insert_with(|| path.clone());
        }
    }
    Ok((modules, imports))
}

fn rust_files(dir: &Path) -> Result<BTreeSet<PathBuf>> {
    let mut files = BTreeSet::new();
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(rust_files(&path)?);
        } else if path.extension().is_some_and(|end| end == "rs") {
            files.insert(path);
        }
    }
    Ok(files)
}

#[derive(Default)]
struct Names {
    /// What follows the crate's root in a path, whether that is spelled `crate` or `super`.
    from_root: Vec<String>,
    macros: Vec<String>,
}

impl Names {
    /// `depth` counts the modules between `tokens` and the root.
    fn collect(&mut self, tokens: TokenStream, depth: usize) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        let words: Vec<_> = tokens.iter().map(word).collect();
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        for (index, token) in tokens.iter().enumerate() {
            let before = &words[..index];
            let is_after_root = before.ends_with(&["crate", ":", ":"])
                || depth > 0 && before.ends_with(&["super", ":", ":"].repeat(depth));
            match token {
                TokenTree::Group(list) if is_after_root && list.delimiter() == Delimiter::Brace => {
                    let list: Vec<_> = list.stream().into_iter().map(|token| word(&token)).collect();
                    self.from_root.extend(list.split(|word| word == ",").flat_map(<[_]>::first).cloned());
                }
                TokenTree::Group(group) => {
                    self.collect(group.stream(), depth + usize::from(matches!(before, [.., "mod", _])));
                }
                _ if is_after_root => self.from_root.push(word(token)),
                _ if before.ends_with(&["macro_rules", "!"]) => self.macros.push(word(token)),
                _ => {}
            }
        }
    }
}

fn word(token: &TokenTree) -> String {
    if matches!(token, TokenTree::Group(_)) { String::new() } else { token.to_string() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn faults(check: fn(&Path) -> Result<Vec<String>>, files: &[(&str, &str)]) -> Vec<String> {
        let src = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = src.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let prefix = format!("{}/", src.path().display());
        check(src.path()).unwrap().iter().map(|fault| fault.replace(&prefix, "")).collect()
    }

    const LAYERED: [(&str, &str); 5] = [
        ("lib.rs", "use crate::api; fn init() {}"),
        ("api/mod.rs", "use crate::{export, pg::{self, worker}, store}; macro_rules! shout { () => {} }"),
        ("worker.rs", "use super::store::Row; mod tests { use super::api; }"),
        ("store/mod.rs", "/// See crate::api.\npub(crate) const NAME: &str = \"crate::worker\";"),
        ("pg/mod.rs", "macro_rules! export { () => { $crate::pg::enter() } }"),
    ];

    #[test]
    fn an_import_that_does_not_go_down_is_refused_however_it_is_spelled() {
        assert_eq!(faults(misplaced, &LAYERED), [""; 0]);
        for (file, text, to) in [
            ("store/row.rs", "use crate::worker::Duty;", "worker"),
            ("store/row.rs", "use crate::{pg::{A, B}, worker as w};", "worker"),
            ("store/row.rs", "fn f() { assert!(crate::worker::is_up()); }", "worker"),
            ("store/row.rs", "use super::super::worker;", "worker"),
            ("store/row/mod.rs", "mod inner { use super::super::super::worker; }", "worker"),
            ("store/row.rs", "fn f() { crate::shout!(); }", "api"),
            ("store/row.rs", "fn f() { crate::init(); }", "crate"),
            ("store/row.rs", "use crate::*;", "crate"),
            ("api/call.rs", "use crate::worker;", "worker"),
            ("pg/table.rs", "use crate::store;", "store"),
        ] {
            let from = file.split('/').next().unwrap();
            assert_eq!(
                faults(misplaced, &[&LAYERED[..], &[(file, text)]].concat()),
                [format!("{file} imports {to}, which is not below {from}")],
                "{text}"
            );
        }
    }

    #[test]
    fn this_checkout_keeps_its_layers() {
        std::env::set_current_dir(outlast_cluster::checkout_root().unwrap()).unwrap();
        check().unwrap();
    }

    #[test]
    fn a_new_module_must_be_given_a_layer() {
        assert!(faults(misplaced, &[("extras.rs", "")])[0].starts_with("extras has no layer"));
    }

    #[test]
    fn a_circle_is_refused_with_each_of_its_imports() {
        let mut files = vec![
            ("main.rs", "use crate::a;"),
            ("a.rs", "use crate::{b, c};"),
            ("b/mod.rs", "use crate::{c, d};"),
            ("c.rs", "use crate::d;"),
            ("d.rs", ""),
        ];
        assert_eq!(faults(circles, &files), [""; 0]);
        files.push(("c/back.rs", "use crate::b;"));
        assert_eq!(
            faults(circles, &files),
            ["b/mod.rs imports c, which leads back to b", "c/back.rs imports b, which leads back to c"]
        );
    }
}
