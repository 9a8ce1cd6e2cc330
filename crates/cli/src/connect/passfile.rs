//! `~/.pgpass`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::text;

/// The password on the first line that matches a host, port, database and user.
pub fn look_up(path: &Path, wanted: [&str; 4]) -> Option<String> {
    if fs::metadata(path).ok().filter(fs::Metadata::is_file)?.mode() & 0o077 != 0 {
        eprintln!("warning: ignoring {}, which others can read; its mode should be 0600", path.display());
        return None;
    }
    let lines = text::lines(&fs::read(path).ok()?);
    let (line, password) = lines.iter().find_map(|line| Some((line, password(&line.text, wanted)?)))?;
    if line.is_malformed {
        eprintln!(
            "warning: ignoring line {} of {}, which is not UTF-8; give such a password in PGPASSWORD",
            line.number,
            path.display()
        );
        return None;
    }
    Some(password)
}

fn password(mut line: &str, wanted: [&str; 4]) -> Option<String> {
    for value in wanted {
        line = line.strip_prefix("*:").or_else(|| {
            let (found, rest) = field(line);
            rest.filter(|_| found == value)
        })?;
    }
    Some(field(line).0)
}

/// The first field without its escapes, and what follows its colon.
fn field(line: &str) -> (String, Option<&str>) {
    let (mut characters, mut field) = (line.chars(), String::new());
    while let Some(character) = characters.next() {
        match character {
            ':' => return (field, Some(characters.as_str())),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            other => field.push(other),
        }
    }
    (field, None)
}

#[cfg(test)]
mod tests {
    use super::password;

    #[test]
    fn a_line_matches_by_wildcards_and_escapes() {
        let wanted = ["::1", "5432", "shop", "app"];
        assert_eq!(password(r"\:\:1:*:shop:*:a\:b\\c", wanted).unwrap(), r"a:b\c");
        assert_eq!(password("*:*:*:*:café ", wanted).unwrap(), "café ");
        for line in [r"\*:*:*:*:x", "*:*:*:other:x", "*:*:*:app", "#*:*:*:*:x", ""] {
            assert_eq!(password(line, wanted), None, "{line}");
        }
    }
}
