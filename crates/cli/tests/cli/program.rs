//! Running the binary.

use std::io::{BufReader, Bytes, Read};
use std::process::{Child, ChildStdout, Command, Stdio};

use outlast_testkit::Cluster;
use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_outlast");

/// With none of the developer's own connection settings or files.
pub fn isolated(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).env("HOME", "/nonexistent");
    command.stdin(Stdio::null());
    command
}

/// As the superuser.
pub fn outlast(cluster: &Cluster, args: &[&str]) -> Command {
    let mut command = isolated(BINARY);
    command.envs(cluster.server().client_env()).args(args);
    command
}

/// Standard output and then standard error, of a command that must exit with `code`.
#[track_caller]
pub fn exits(code: i32, command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(code), "{:?}: {text}", command.get_args());
    text
}

#[track_caller]
pub fn has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

pub fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// A command that is still running. It is killed on drop.
pub struct Running {
    pub child: Child,
    output: Bytes<BufReader<ChildStdout>>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()).bytes(), child }
    }

    /// The next line that holds `part`. A redraw on a terminal ends its line with a carriage return alone.
    #[track_caller]
    pub fn line_with(&mut self, part: &str) -> String {
        let mut line = Vec::new();
        for byte in self.output.by_ref().map(Result::unwrap) {
            if !b"\r\n".contains(&byte) {
                line.push(byte);
            } else if let Ok(text) = String::from_utf8(std::mem::take(&mut line))
                && text.contains(part)
            {
                return text;
            }
        }
        panic!("the output ended before {part:?}")
    }

    pub fn exit_code(mut self) -> Option<i32> {
        self.output.by_ref().for_each(drop);
        self.child.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// `outlast ui` or `outlast dev`, and what it printed.
pub struct Serving {
    pub running: Running,
    pub printed: Value,
}

impl Serving {
    pub fn start(command: &mut Command) -> Self {
        let mut running = Running::start(command.args(["--listen", "0", "--json"]));
        Self { printed: json(&running.line_with("dashboard")), running }
    }

    pub fn get(&self, name: &str) -> &str {
        self.printed[name].as_str().unwrap()
    }

    pub fn origin(&self) -> &str {
        self.get("dashboard").split_once("/#").unwrap().0
    }
}

pub struct Reply {
    pub status: u32,
    pub head: String,
    pub body: String,
}

pub fn request(method: &str, url: &str, headers: &[&str], body: &str) -> Reply {
    let (mut easy, mut list) = (curl::easy::Easy::new(), curl::easy::List::new());
    headers.iter().for_each(|header| list.append(header).unwrap());
    easy.url(url).and(easy.noproxy("*")).and(easy.http_headers(list)).and(easy.show_header(true)).unwrap();
    easy.custom_request(method).and(easy.timeout(outlast_testkit::DEADLINE)).unwrap();
    if method == "POST" {
        easy.post_fields_copy(body.as_bytes()).unwrap();
    }
    let mut received = Vec::new();
    let mut transfer = easy.transfer();
    let collect = |bytes: &[u8]| {
        received.extend_from_slice(bytes);
        Ok(bytes.len())
    };
    transfer.write_function(collect).and_then(|()| transfer.perform()).unwrap();
    drop(transfer);
    let text = String::from_utf8(received).unwrap();
    let (head, body) = text.split_once("\r\n\r\n").unwrap();
    Reply { status: easy.response_code().unwrap(), head: head.into(), body: body.into() }
}
