//! `~/.pgpass`. It is read as bytes, since a password may be in any encoding.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::text;

/// The password on the first line that matches a host, port, database and user.
pub fn look_up(path: &Path, wanted: [&str; 4]) -> Option<Vec<u8>> {
    if fs::metadata(path).ok().filter(fs::Metadata::is_file)?.mode() & 0o077 != 0 {
        eprintln!("warning: ignoring {}, which others can read; its mode should be 0600", path.display());
        return None;
    }
    text::normalize(&fs::read(path).ok()?)
        .split(|byte| *byte == b'\n')
        .find_map(|line| password(line, wanted))
}

fn password(mut line: &[u8], wanted: [&str; 4]) -> Option<Vec<u8>> {
    for value in wanted {
        line = line.strip_prefix(b"*:").or_else(|| {
            let (found, rest) = field(line);
            rest.filter(|_| found == value.as_bytes())
        })?;
    }
    Some(field(line).0)
}

/// The first field without its escapes, and what follows its colon.
fn field(line: &[u8]) -> (Vec<u8>, Option<&[u8]>) {
    let (mut bytes, mut field) = (line.iter(), Vec::new());
    while let Some(&byte) = bytes.next() {
        match byte {
            b':' => return (field, Some(bytes.as_slice())),
            b'\\' => field.push(*bytes.next().unwrap_or(&b'\\')),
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
        assert_eq!(password(br"\:\:1:*:shop:*:a\:b\\c", wanted).unwrap(), br"a:b\c");
        assert_eq!(password(b"*:*:*:*:caf\xe9 ", wanted).unwrap(), b"caf\xe9 ");
        for line in [r"\*:*:*:*:x", "*:*:*:other:x", "*:*:*:app", "#*:*:*:*:x", ""] {
            assert_eq!(password(line.as_bytes(), wanted), None, "{line}");
        }
    }
}
