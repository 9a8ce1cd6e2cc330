//! Sets of HTTP statuses, as `df.expect` and `df.retry` take them.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::GraphError;

/// A comma-separated list of statuses (`404`), classes (`2xx`) and ranges (`200-299`).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StatusSet(Vec<RangeInclusive<u16>>);

impl StatusSet {
    pub fn contains(&self, status: u16) -> bool {
        self.0.iter().any(|range| range.contains(&status))
    }
}

impl FromStr for StatusSet {
    type Err = GraphError;

    fn from_str(text: &str) -> Result<Self, GraphError> {
        let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
        ranges.map(Self).ok_or_else(|| {
            GraphError::Argument(format!(
                "Invalid HTTP statuses '{text}': expected a list such as '2xx,404,500-503'"
            ))
        })
    }
}

fn range(item: &str) -> Option<RangeInclusive<u16>> {
    let item = item.trim().to_ascii_lowercase();
    let (low, high) = match (item.strip_suffix("xx"), item.split_once('-')) {
        (Some(class), _) => (status(&format!("{class}00"))?, status(&format!("{class}99"))?),
        (None, Some((low, high))) => (status(low)?, status(high)?),
        (None, None) => (status(&item)?, status(&item)?),
    };
    (low <= high).then_some(low..=high)
}

fn status(text: &str) -> Option<u16> {
    text.trim().parse().ok().filter(|status| (100..600).contains(status))
}

impl fmt::Display for StatusSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, range) in self.0.iter().enumerate() {
            let separator = if index == 0 { "" } else { "," };
            match (*range.start(), *range.end()) {
                (low, high) if low == high => write!(f, "{separator}{low}"),
                (low, high) if low % 100 == 0 && high == low + 99 => {
                    write!(f, "{separator}{}xx", low / 100)
                }
                (low, high) => write!(f, "{separator}{low}-{high}"),
            }?;
        }
        Ok(())
    }
}
