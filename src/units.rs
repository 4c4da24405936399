//! Durations and sizes as operators write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use jiff::{SignedDuration, Span, SpanRelativeTo};

const PERIOD_MAX: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// A duration above zero, such as `500ms`, `15m`, `1h 30m` or `7d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period(pub Duration);

impl FromStr for Period {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || -> Result<Duration, jiff::Error> {
            text.parse::<Span>()?.to_duration(SpanRelativeTo::days_are_24_hours())?.try_into()
        };
        let duration = parse().ok().filter(|d| !d.is_zero() && *d <= PERIOD_MAX);
        duration.map(Self).ok_or("expected a duration above zero, such as 30s, 15m, 12h or 7d")
    }
}

impl fmt::Display for Period {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:#}", SignedDuration::try_from(self.0).unwrap_or(SignedDuration::MAX))
    }
}

pub fn parse_bytes(text: &str) -> Result<u64, &'static str> {
    let size = text.parse::<ByteSize>().map_err(|_| "expected a size such as 256MiB or 2GiB")?;
    Ok(size.as_u64())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_need_a_unit_and_a_length() {
        let seconds = |text: &str| text.parse().map(|Period(period)| period.as_secs_f64()).ok();
        assert_eq!(seconds("500ms"), Some(0.5));
        assert_eq!(seconds("1h 30m"), Some(5400.0));
        assert_eq!(seconds("7d"), Some(604_800.0));
        for text in ["", "15", "0s", "-1s", "1 month", "999999d"] {
            assert_eq!(seconds(text), None, "{text}");
        }
    }
}
