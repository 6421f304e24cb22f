use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{ScheduleError, schedule};

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MaintenanceWindow {
    /// When the window opens, in cron's five fields. "0 2 * * SAT" is every Saturday at 02:00.
    #[schemars(length(min = 1, max = 256))]
    pub schedule: String,
    /// How long it stays open.
    #[schemars(range(min = 60))]
    pub duration_seconds: i32,
    /// The schedule's time zone, by its IANA name, such as Europe/Paris. The default is UTC.
    #[schemars(length(min = 1, max = 256))]
    pub time_zone: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowState {
    Open { until: Timestamp },
    Closed { opens: Timestamp },
}

impl MaintenanceWindow {
    pub fn state(&self, now: Timestamp) -> Result<WindowState, ScheduleError> {
        let never = || ScheduleError::Never(self.schedule.clone());
        let duration = SignedDuration::from_secs(self.duration_seconds.into());
        let opens = schedule::next(&self.schedule, self.time_zone.as_deref(), now.as_second() - duration.as_secs())?;
        if opens > now {
            return Ok(WindowState::Closed { opens });
        }
        Ok(WindowState::Open { until: opens.checked_add(duration).map_err(|_| never())? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(schedule: &str, zone: &str, now: &str) -> String {
        let window =
            MaintenanceWindow { schedule: schedule.into(), duration_seconds: 7200, time_zone: Some(zone.into()) };
        match window.state(now.parse().unwrap()) {
            Ok(WindowState::Open { until }) => format!("open until {until}"),
            Ok(WindowState::Closed { opens }) => format!("opens {opens}"),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn it_is_open_from_the_scheduled_minute_for_its_duration() {
        let at = |now| state("0 23 * * SAT", "UTC", now);
        assert_eq!(at("2027-01-02T22:59:59.5Z"), "opens 2027-01-02T23:00:00Z");
        assert_eq!(at("2027-01-02T23:00:00Z"), "open until 2027-01-03T01:00:00Z");
        assert_eq!(at("2027-01-03T00:59:59.5Z"), "open until 2027-01-03T01:00:00Z");
        assert_eq!(at("2027-01-03T01:00:00Z"), "opens 2027-01-09T23:00:00Z");
    }

    #[test]
    fn it_follows_the_zones_clock_changes() {
        let at = |now| state("30 2 * * *", "Europe/Paris", now);
        assert_eq!(at("2027-01-10T12:00:00Z"), "opens 2027-01-11T01:30:00Z");
        assert_eq!(at("2027-07-10T12:00:00Z"), "opens 2027-07-11T00:30:00Z");
        // 02:30 does not exist on this night.
        assert_eq!(at("2027-03-27T12:00:00Z"), "opens 2027-03-28T01:00:00Z");
    }

    #[test]
    fn mistakes_are_named() {
        let error = |schedule, zone| state(schedule, zone, "2027-01-01T00:00:00Z");
        assert!(error("0 0 2 * * *", "UTC").contains("not a cron schedule"));
        assert!(error("0 25 * * *", "UTC").contains("not a cron schedule"));
        assert!(error("0 0 30 2 *", "UTC").contains("matches no date"));
        assert!(error("0 0 * * *", "Mars/Olympus").contains("not a time zone"));
    }
}
