//! The ways in which directories say that an account is shut, or when it will be.

use jiff::Timestamp;
use jiff::fmt::strtime;

use super::schema::Status;
use crate::import::read::draft::Draft;
use crate::import::read::unix::{Ageing, days, start_of_day};

const WINDOWS_DISABLED: i64 = 0x2;
const WINDOWS_LOCKED_OUT: i64 = 0x10;
/// From 1601, where Windows counts from, to 1970.
const WINDOWS_EPOCH_SECONDS: i64 = 11_644_473_600;

pub(super) fn apply(
    status: Status,
    value: &str,
    draft: &mut Draft,
    ageing: &mut Ageing,
) -> Result<(), String> {
    let number = || value.parse::<i64>().map_err(|_| "expected a number");
    match status {
        Status::EndTime => draft.expire_by(generalized_time(value)?),
        Status::StartTime => {
            draft.disabled |= generalized_time(value)?.is_none_or(|start| start > Timestamp::now())
        }
        Status::ShadowExpire => draft.expire_by(days(value)?.and_then(start_of_day)),
        Status::ShadowLastChange => ageing.changed = days(value)?,
        Status::ShadowMax => ageing.valid_for = days(value)?,
        Status::ShadowInactive => ageing.grace = days(value)?,
        Status::SambaFlags => draft.disabled |= value.contains(['D', 'L']),
        Status::WindowsFlags => {
            draft.disabled |= number()? & (WINDOWS_DISABLED | WINDOWS_LOCKED_OUT) != 0
        }
        Status::SambaKickoff | Status::WindowsExpiry if number()? == 0 => {}
        Status::SambaKickoff => draft.expire_by(Timestamp::from_second(number()?).ok()),
        Status::WindowsExpiry => {
            draft.expire_by(
                Timestamp::from_second(number()? / 10_000_000 - WINDOWS_EPOCH_SECONDS).ok(),
            );
        }
    }
    Ok(())
}

/// RFC 4517's `20300325170000Z`. `None` for the end of 9999, which stands for never.
pub(super) fn generalized_time(value: &str) -> Result<Option<Timestamp>, String> {
    let text = value.replace('Z', "+0000").replace(',', ".");
    let formats = ["%Y%m%d%H%M%S%.f%z", "%Y%m%d%H%M%z", "%Y%m%d%H%z"];
    let parsed = formats.iter().find_map(|format| strtime::parse(format, &text).ok());
    let parsed = parsed
        .filter(|time| time.to_datetime().is_ok())
        .ok_or("expected a time such as 20300325170000Z")?;
    // OpenLDAP's "locked for good" is the year 0.
    Ok(parsed.to_timestamp().ok().map(|time| time.max(Timestamp::UNIX_EPOCH)))
}
