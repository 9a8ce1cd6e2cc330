//! The service files.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use super::settings::Pairs;
use crate::error::{Error, Result};
use crate::text;

/// The `shared` file serves for a name that the user's `own` lacks.
pub fn look_up(own: &Path, shared: Option<&Path>, name: &str) -> Result<Pairs> {
    let mut missing = String::new();
    for path in [own].into_iter().chain(shared) {
        let explain = |why| format!("could not read service \"{name}\" from {}: {why}", path.display());
        match fs::read(path).map(|bytes| section(&bytes, name)) {
            Ok(Ok(Some(pairs))) => return Ok(pairs),
            Ok(Ok(None)) => missing = explain(format!("there is no line [{name}]")),
            Err(cause) if cause.kind() == ErrorKind::NotFound => missing = explain(cause.to_string()),
            Err(cause) => return Err(Error::Usage(explain(cause.to_string()))),
            Ok(Err(why)) => return Err(Error::Usage(explain(why))),
        }
    }
    Err(Error::Usage(missing))
}

/// Skipping a line that makes no sense could lead to another server. It may hold a password, so only its number is told.
fn section(bytes: &[u8], name: &str) -> Result<Option<Pairs>, String> {
    let (lines, heading) = (text::lines(bytes), format!("[{name}]"));
    let lines = lines.iter().map(|line| (line.text.trim_ascii(), line));
    let mut lines = lines.filter(|(text, _)| !text.is_empty() && !text.starts_with(['#', ';']));
    if !lines.any(|(text, _)| text.starts_with(&heading)) {
        return Ok(None);
    }
    let pair = |(text, line): (&str, &text::Line)| match text.split_once('=') {
        _ if line.is_malformed => Err(format!("line {} is not UTF-8", line.number)),
        Some((key, _)) if key.trim() == "service" => {
            Err(format!("line {} names another service", line.number))
        }
        Some((key, value)) => Ok((key.trim().to_owned(), value.trim().to_owned())),
        None => Err(format!("line {} is not key=value", line.number)),
    };
    lines.take_while(|(text, _)| !text.starts_with('[')).map(pair).collect::<Result<_, _>>().map(Some)
}

#[cfg(test)]
mod tests {
    use super::section;

    #[test]
    fn a_section_is_read_whole_or_refused_with_the_line() {
        let file = b"[other]\nnonsense\n[shop] # live\r\n# caf\xe9\r\n; port=1\r\n\r\n host = a=b \r\n[last]\nport=2";
        assert_eq!(section(file, "shop").unwrap().unwrap(), [("host".into(), "a=b".into())]);
        assert_eq!(section(file, "other").unwrap_err(), "line 2 is not key=value");
        assert_eq!(section(file, "sho"), Ok(None));
        assert_eq!(section(b"[a]\nuser=\xe9", "a").unwrap_err(), "line 2 is not UTF-8");
    }
}
