//! The server's own time zone data, which its packages keep up to date.

use outlast_engine::{Failure, Zone, sqlstate};
use pgrx::pg_sys;

use super::text;

pub fn unknown(name: &str) -> Failure {
    Failure::new(sqlstate::INVALID_PARAMETER_VALUE, format!("time zone \"{name}\" not recognized"))
        .with_hint("Give a name from pg_timezone_names, such as 'Europe/Paris'.")
}

/// The zone that `SET TimeZone` would choose for the name, in any case of its letters.
pub fn named(name: &str) -> Result<Zone, Failure> {
    let c_name = text::encode(name)?;
    // SAFETY: the name is a C string. The result is NULL or a zone that lasts as long as the process.
    let zone = unsafe { pg_sys::pg_tzset(c_name.as_ptr()) };
    // SAFETY: the zone isn't NULL. One that counts leap seconds is not acceptable.
    if zone.is_null() || !unsafe { pg_sys::pg_tz_acceptable(zone) } {
        return Err(unknown(name));
    }
    Ok(Zone::new(move |seconds| {
        // SAFETY: the result is NULL if the year overflows, and else a static that is read before the next call.
        unsafe { pg_sys::pg_localtime(&seconds, zone).as_ref() }.map_or(0, |time| time.tm_gmtoff)
    }))
}
