//! Cron schedules.

use croner::parser::{CronParser, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::{TimeZone, TimeZoneDatabase};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScheduleError {
    #[error("{0:?} is not a cron schedule of five fields: {1}")]
    Schedule(String, String),
    #[error("the schedule {0:?} matches no date")]
    Never(String),
    #[error("{0:?} is not a time zone such as Europe/Paris")]
    TimeZone(String),
}

impl ScheduleError {
    pub(super) fn field(&self) -> &'static str {
        if matches!(self, Self::TimeZone(_)) { "timeZone" } else { "schedule" }
    }
}

/// The first time that `schedule` names after the second `since`.
pub(super) fn next(schedule: &str, zone: Option<&str>, since: i64) -> Result<Timestamp, ScheduleError> {
    let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).build();
    let cron = parser.parse(schedule).map_err(|error| ScheduleError::Schedule(schedule.into(), error.to_string()))?;
    // The bundled zones give the same answer in the webhook, the operator and the command-line tool.
    let zone = match zone {
        Some(name) => TimeZoneDatabase::bundled().get(name).map_err(|_| ScheduleError::TimeZone(name.into()))?,
        None => TimeZone::UTC,
    };
    let never = || ScheduleError::Never(schedule.into());
    let since = Timestamp::from_second(since).map_err(|_| never())?;
    Ok(cron.find_next_occurrence(&since.to_zoned(zone), false).map_err(|_| never())?.timestamp())
}
