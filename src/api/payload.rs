//! Inputs and signals' data, as callers give them. What is too large is refused before it is parsed.

use outlast_engine::{Failure, Json, sqlstate};

use crate::pg::Call;
use crate::pg::datum::TextSize;
use crate::settings;
use crate::store::launch;

/// A `jsonb` argument.
pub fn optional(call: &Call, index: usize, what: &str) -> Result<Option<Json>, Failure> {
    let cell = call.cell(index);
    if cell.is_null() {
        return Ok(None);
    }
    let json =
        cell.json_within(settings::max_result_bytes()).ok_or_else(|| launch::payload_too_large(what))?;
    launch::check_payload(what, &json).map(|()| Some(json))
}

pub fn input(call: &Call, index: usize) -> Result<Json, Failure> {
    optional(call, index, "input")?
        .ok_or_else(|| Failure::new(sqlstate::NULL_VALUE_NOT_ALLOWED, "input cannot be NULL"))
}

/// A `text` argument: the JSON that it holds, or else a string. Its spaces may take as much again as the limit.
pub fn signal_text(call: &Call, index: usize) -> Result<Json, Failure> {
    if call.cell(index).get::<TextSize>().0 > 2 * settings::max_result_bytes() {
        return Err(launch::payload_too_large("signal data"));
    }
    let text: String = call.required(index, "signal_data");
    Ok(Json::parse(&text).unwrap_or_else(|_| Json::of(&text)))
}
