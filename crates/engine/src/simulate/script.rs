//! The `mocks` and `signals` arguments of `df.test`.

use serde_json::{Map, Value as Json};

use crate::{Failure, HttpCall, Micros, Report, Value, http_value, sqlstate};

const REPLY_KEYS: [&str; 6] = ["status", "body", "headers", "delay", "error", "sent"];

pub struct Mocks(Vec<Mock>);

struct Mock {
    method: Option<String>,
    /// `*` stands for any text.
    url: String,
    replies: Vec<MockReply>,
    used: usize,
}

struct MockReply {
    status: u16,
    headers: Vec<(String, String)>,
    body: String,
    delay: Micros,
    error: Option<String>,
    sent: bool,
}

/// How a request ends, and how long after it is sent.
pub struct Answer {
    pub after: Micros,
    pub outcome: Result<Value, Failure>,
    pub report: Report,
}

pub struct ScriptedSignal {
    pub name: String,
    pub data: Json,
    /// Since the start.
    pub after: Micros,
}

impl Mocks {
    pub fn parse(json: &Json) -> Result<Self, Failure> {
        let mocks = match json {
            Json::Null => Ok(Vec::new()),
            Json::Array(mocks) => mocks.iter().map(listed_mock).collect(),
            Json::Object(mocks) => keyed_mocks(mocks),
            _ => Err("They must be a JSON array or object.".to_owned()),
        };
        let example = r#"[{"method": "POST", "url": "https://example.com/*", "status": 200, "body": {}}]"#;
        mocks.map(Self).map_err(|why| invalid("mocks", why, example))
    }

    pub fn answer(&mut self, call: &HttpCall) -> Result<Answer, Failure> {
        let fits = |mock: &&mut Mock| {
            mock.method.as_ref().is_none_or(|method| method.eq_ignore_ascii_case(&call.method))
                && matches_pattern(&mock.url, &call.url)
        };
        let Some(mock) = self.0.iter_mut().find(fits) else {
            return Err(Failure::new(
                sqlstate::INVALID_PARAMETER_VALUE,
                format!("no mock matches {} {}", call.method, call.url),
            )
            .with_hint("df.test sends no requests. Add this one to its mocks."));
        };
        let reply = &mock.replies[mock.used.min(mock.replies.len() - 1)];
        mock.used += 1;
        let limit = i64::from(call.timeout_seconds) * 1_000_000;
        let outcome = match &reply.error {
            _ if reply.delay > limit => Err(Failure::new(
                sqlstate::QUERY_CANCELED,
                format!("HTTP timeout after {}s", call.timeout_seconds),
            )),
            Some(error) => {
                Err(Failure::new(sqlstate::CONNECTION_FAILURE, format!("HTTP connection failed: {error}")))
            }
            None => {
                let millis = reply.delay.unsigned_abs() / 1000;
                Ok(http_value(reply.status, &reply.headers, reply.body.as_bytes(), millis))
            }
        };
        let statement = Some(format!("{} {}", call.method, call.url));
        let report = Report { statement, not_sent: !reply.sent, ..Report::default() };
        Ok(Answer { after: reply.delay.min(limit), outcome, report })
    }
}

fn listed_mock(json: &Json) -> Result<Mock, String> {
    let mut fields = json.as_object().ok_or("Each mock must be an object.")?.clone();
    let method = text(&fields, "method")?.map(str::to_owned);
    let url = text(&fields, "url")?.unwrap_or("*").to_owned();
    fields.retain(|key, _| key != "method" && key != "url");
    match fields.remove("replies") {
        Some(_) if !fields.is_empty() => {
            Err("A mock has either \"replies\" or the fields of one reply.".into())
        }
        replies => mock(method, url, &replies.unwrap_or(Json::Object(fields))),
    }
}

fn keyed_mocks(mocks: &Map<String, Json>) -> Result<Vec<Mock>, String> {
    let keyed = |(key, replies): (&String, &Json)| match key.split_once(' ') {
        Some((method, url)) => mock(Some(method.to_owned()), url.trim().to_owned(), replies),
        None => mock(None, key.clone(), replies),
    };
    let mut mocks = mocks.iter().map(keyed).collect::<Result<Vec<_>, _>>()?;
    // jsonb doesn't keep the order of keys, so the most exact pattern goes first.
    mocks.sort_by_key(|mock| std::cmp::Reverse((mock.url.replace('*', "").len(), mock.method.is_some())));
    Ok(mocks)
}

fn mock(method: Option<String>, url: String, replies: &Json) -> Result<Mock, String> {
    let replies = replies.as_array().map_or(std::slice::from_ref(replies), Vec::as_slice);
    if replies.is_empty() {
        return Err("A mock needs at least one reply.".to_owned());
    }
    Ok(Mock { method, url, replies: replies.iter().map(reply).collect::<Result<_, _>>()?, used: 0 })
}

fn reply(json: &Json) -> Result<MockReply, String> {
    let fields = known_fields(json, "reply", &REPLY_KEYS)?;
    let status = fields.get("status").map_or(Some(200), Json::as_u64).filter(|s| (100..600).contains(s));
    let plain = |json: &Json| json.as_str().map_or_else(|| json.to_string(), str::to_owned);
    let mut headers = Vec::new();
    if json["body"].is_object() || json["body"].is_array() {
        headers.push(("content-type".to_owned(), "application/json".to_owned()));
    }
    if let Some(given) = fields.get("headers") {
        let given = given.as_object().ok_or("\"headers\" must be an object.")?;
        headers.extend(given.iter().map(|(name, value)| (name.clone(), plain(value))));
    }
    Ok(MockReply {
        status: status.ok_or("\"status\" must be a number from 100 to 599.")? as u16,
        headers,
        body: fields.get("body").map(plain).unwrap_or_default(),
        delay: duration(fields, "delay")?,
        error: text(fields, "error")?.map(str::to_owned),
        sent: fields
            .get("sent")
            .map_or(Some(true), Json::as_bool)
            .ok_or("\"sent\" must be true or false.")?,
    })
}

pub fn signals(json: &Json) -> Result<Vec<ScriptedSignal>, Failure> {
    let signals = match json {
        Json::Null => Ok(Vec::new()),
        Json::Array(signals) => signals.iter().map(signal).collect(),
        Json::Object(by_name) => {
            let at_once = |(name, data): (&String, &Json)| ScriptedSignal {
                name: name.clone(),
                data: data.clone(),
                after: 0,
            };
            Ok(by_name.iter().map(at_once).collect())
        }
        _ => Err("They must be a JSON array or object.".to_owned()),
    };
    signals.map_err(|why| invalid("signals", why, r#"[{"name": "approved", "data": {}, "at": "2 days"}]"#))
}

fn signal(json: &Json) -> Result<ScriptedSignal, String> {
    let fields = known_fields(json, "signal", &["name", "data", "at"])?;
    Ok(ScriptedSignal {
        name: text(fields, "name")?.ok_or("Each signal needs a \"name\".")?.to_owned(),
        data: fields.get("data").cloned().unwrap_or_else(|| Json::Object(Map::new())),
        after: duration(fields, "at")?,
    })
}

fn invalid(what: &str, why: String, example: &str) -> Failure {
    Failure::new(sqlstate::INVALID_PARAMETER_VALUE, format!("invalid {what} for df.test"))
        .with_detail(why)
        .with_hint(format!("For example: {example}"))
}

fn known_fields<'a>(json: &'a Json, what: &str, keys: &[&str]) -> Result<&'a Map<String, Json>, String> {
    let fields = json.as_object().ok_or_else(|| format!("Each {what} must be an object."))?;
    match fields.keys().find(|key| !keys.contains(&key.as_str())) {
        Some(key) => Err(format!("A {what} has no field \"{key}\"; its fields are {}.", keys.join(", "))),
        None => Ok(fields),
    }
}

fn text<'a>(fields: &'a Map<String, Json>, key: &str) -> Result<Option<&'a str>, String> {
    fields
        .get(key)
        .map(|json| json.as_str().ok_or_else(|| format!("\"{key}\" must be a string.")))
        .transpose()
}

/// A number of seconds, or text such as `1 day 12 hours`.
fn duration(fields: &Map<String, Json>, key: &str) -> Result<Micros, String> {
    let seconds = match fields.get(key) {
        None => Some(0.0),
        Some(Json::String(text)) => spelled_seconds(text),
        Some(other) => other.as_f64(),
    };
    let micros = seconds.filter(|seconds| *seconds >= 0.0).map(|seconds| (seconds * 1e6).round() as Micros);
    micros
        .ok_or_else(|| format!("\"{key}\" must be a number of seconds, or text such as \"2 days 3 hours\"."))
}

fn spelled_seconds(text: &str) -> Option<f64> {
    let mut rest = Some(text.trim()).filter(|text| !text.is_empty())?;
    let mut total = 0.0;
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(char::is_alphabetic).unwrap_or(rest.len()));
        let (unit, tail) = tail.split_at(tail.find(|c: char| !c.is_alphabetic()).unwrap_or(tail.len()));
        let unit = match unit.to_ascii_lowercase().as_str() {
            "ms" | "millisecond" | "milliseconds" => 0.001,
            "" | "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
            "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
            "h" | "hour" | "hours" => 3600.0,
            "d" | "day" | "days" => 86_400.0,
            "w" | "week" | "weeks" => 604_800.0,
            _ => return None,
        };
        total += number.trim().parse::<f64>().ok()? * unit;
        rest = tail;
    }
    Some(total)
}

fn matches_pattern(pattern: &str, text: &str) -> bool {
    let Some((prefix, pattern)) = pattern.split_once('*') else { return pattern == text };
    let (middle, suffix) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let between = text.strip_prefix(prefix).and_then(|text| text.strip_suffix(suffix));
    let skip_past = |text, piece| str::split_once(text, piece).map(|(_, rest)| rest);
    between.and_then(|text| middle.split('*').try_fold(text, skip_past)).is_some()
}
