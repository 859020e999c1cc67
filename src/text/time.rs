//! Timestamps.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// From the first of March in the year 0.
const DAYS_BEFORE_EPOCH: u64 = 719_468;

/// UTC with milliseconds, as in `2026-01-31T09:05:00.250Z`. A time before 1970 reads as 1970.
pub fn rfc3339(time: SystemTime) -> String {
    let since_epoch = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    let seconds = since_epoch.as_secs();
    let (year, month, day) = date(seconds / 86_400);
    let (hour, minute, second) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
    let millis = since_epoch.subsec_millis();
    format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{millis:03}Z")
}

/// A time as HTTP writes it: `Sun, 06 Nov 1994 08:49:37 GMT`.
pub fn read_http_date(text: &str) -> Option<SystemTime> {
    const MONTHS: [&str; 12] =
        ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
    let [_, day, month, year, hour, minute, second, "GMT"] = text.split([' ', ':']).collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let number = |digits: &str| digits.parse::<u16>().ok().map(u64::from);
    let month = MONTHS.iter().position(|name| *name == month)? as u64 + 1;
    let days = days_since_epoch(number(year)?, month, number(day)?)?;
    let seconds = days * 86_400 + number(hour)? * 3600 + number(minute)? * 60 + number(second)?;
    UNIX_EPOCH.checked_add(Duration::from_secs(seconds))
}

/// The reverse of [`date`]. `None` before 1970.
fn days_since_epoch(year: u64, month: u64, day: u64) -> Option<u64> {
    let (year, months_since_march) = (year.checked_sub(u64::from(month <= 2))?, (month + 9) % 12);
    let days = year * 365 + year / 4 - year / 100 + year / 400 + (153 * months_since_march + 2) / 5 + day;
    days.checked_sub(DAYS_BEFORE_EPOCH + 1)
}

/// The Gregorian date. Years are counted from March, which puts the leap day last.
fn date(days_since_epoch: u64) -> (u64, u64, u64) {
    const DAYS_IN_400_YEARS: u64 = 146_097;
    let days = days_since_epoch + DAYS_BEFORE_EPOCH;
    let (era, day_of_era) = (days / DAYS_IN_400_YEARS, days % DAYS_IN_400_YEARS);
    let year_of_era = (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
    let day_of_year = day_of_era - (365 * year_of_era + year_of_era / 4 - year_of_era / 100);
    let months_since_march = (5 * day_of_year + 2) / 153;
    let day = day_of_year - (153 * months_since_march + 2) / 5 + 1;
    let month = (months_since_march + 2) % 12 + 1;
    (era * 400 + year_of_era + u64::from(month <= 2), month, day)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_gives_its_day_back() {
        for days in 0..150_000 {
            let (year, month, day) = date(days);
            assert_eq!(days_since_epoch(year, month, day), Some(days));
        }
    }

    #[test]
    fn formats_leap_days_and_year_ends() {
        for (millis, expected) in [
            (0, "1970-01-01T00:00:00.000Z"),
            (951_782_400_250, "2000-02-29T00:00:00.250Z"),
            (1_798_761_599_999, "2026-12-31T23:59:59.999Z"),
            (4_107_542_400_000, "2100-03-01T00:00:00.000Z"),
        ] {
            assert_eq!(rfc3339(UNIX_EPOCH + Duration::from_millis(millis)), expected);
        }
    }
}
