//! Headless Chromium, driven through WebDriver.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use outlast_testkit::{wait_for, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::program::{Running, json, request};

pub const ENTER: &str = "\u{e007}";
pub const TAB: &str = "\u{e004}";

pub struct Browser {
    session: String,
    _driver: Running,
    _profile: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let mut driver = Running::start(Command::new("chromedriver").arg("--port=0"));
        let started = driver.line_with("started successfully");
        let port = started.trim_end_matches('.').rsplit(' ').next().unwrap();
        let profile = tempfile::tempdir().unwrap();
        let flags = format!(
            "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
             --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server \
             --window-size=1360,950 --user-data-dir={}",
            profile.path().display()
        );
        // Chromium's sandbox refuses to run as root.
        let is_root = profile.path().metadata().unwrap().uid() == 0;
        let args: Vec<_> = flags.split(' ').chain(is_root.then_some("--no-sandbox")).collect();
        let wanted =
            json!({ "goog:chromeOptions": { "args": args }, "goog:loggingPrefs": { "browser": "ALL" } });
        let url = format!("http://127.0.0.1:{port}/session");
        let created = call("POST", &url, json!({ "capabilities": { "alwaysMatch": wanted } })).unwrap();
        let session = format!("{url}/{}", created["sessionId"].as_str().unwrap());
        Self { session, _driver: driver, _profile: profile }
    }

    fn post(&self, path: &str, body: Value) -> Result<Value, Value> {
        call("POST", &format!("{}/{path}", self.session), body)
    }

    pub fn open(&self, url: &str) {
        self.post("url", json!({ "url": url })).unwrap();
    }

    pub fn eval(&self, expression: &str) -> Value {
        self.post("execute/sync", json!({ "script": format!("return {expression}"), "args": [] })).unwrap()
    }

    /// Waits for an element that matches `selector` and holds `text`, and returns its id.
    #[track_caller]
    pub fn see(&self, selector: &str, text: &str) -> String {
        let (selector, text) = (json!(selector), json!(text));
        let find =
            format!("[...document.querySelectorAll({selector})].find(e => e.textContent.includes({text}))");
        wait_for(format!("{selector} with {text}"), || {
            Some(self.eval(&find).as_object()?.values().next()?.as_str()?.to_owned())
        })
    }

    /// Looks again if a refresh replaced the element first.
    #[track_caller]
    pub fn click(&self, selector: &str, text: &str) {
        wait_until(format!("a click on {text}"), || {
            self.post(&format!("element/{}/click", self.see(selector, text)), json!({})).is_ok()
        });
    }

    /// Types into whatever has the focus.
    pub fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })));
        let keyboard = json!({ "type": "key", "id": "keyboard", "actions": strokes.collect::<Vec<_>>() });
        self.post("actions", json!({ "actions": [keyboard] })).unwrap();
    }

    #[track_caller]
    pub fn tab_to(&self, text: &str) {
        wait_until(format!("the focus to reach {text}"), || {
            self.press(TAB);
            self.eval("document.activeElement.textContent") == text
        });
    }

    /// Exceptions, failed requests and violations of the Content-Security-Policy since the last call.
    pub fn console(&self) -> Value {
        self.post("se/log", json!({ "type": "browser" })).unwrap()
    }

    /// Saves a picture if `OUTLAST_SCREENSHOTS` names a directory.
    pub fn screenshot(&self, name: &str) {
        let Ok(dir) = std::env::var("OUTLAST_SCREENSHOTS") else { return };
        let encoded = call("GET", &format!("{}/screenshot", self.session), Value::Null).unwrap();
        let png = openssl::base64::decode_block(encoded.as_str().unwrap()).unwrap();
        std::fs::write(format!("{dir}/{name}.png"), png).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The page: {}\nThe console: {}", self.eval("document.body.innerText"), self.console());
        }
        let _ = call("DELETE", &self.session, Value::Null);
    }
}

fn call(method: &str, url: &str, body: Value) -> Result<Value, Value> {
    let reply = request(method, url, &["Content-Type: application/json", "Expect:"], &body.to_string());
    let value = json(&reply.body)["value"].take();
    if reply.status == 200 { Ok(value) } else { Err(value) }
}
