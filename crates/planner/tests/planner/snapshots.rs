//! When a snapshot is taken, and from where.

use capstan_api::control_plane::Snapshots;
use capstan_planner::UpgradeSnapshot;
use capstan_planner::snapshots::{self, Awaited, Obstacle, Occasion, Situation, SnapshotStep};
use serde_json::json;

use crate::scene::{Scene, minutes, now};

const WELL: &str = "want 3; a leader, b, c";

/// At ten past each hour. The newest snapshot is this many minutes old.
fn hourly(age: i64) -> Situation<'static> {
    Situation { is_listed: true, newest: Some(minutes(-age)), ..Situation::default() }
}

fn planned(scene: &str, situation: Situation) -> SnapshotStep {
    let spec = json!({"store": {"bucket": "b", "secretName": "s"}, "schedule": "10 * * * *"});
    let spec: Snapshots = serde_json::from_value(spec).unwrap();
    let scene = Scene::parse(scene);
    snapshots::plan(&spec, &scene.desired, &scene.seen, situation, now()).unwrap()
}

fn take(member: &str, version: &str, prune: bool) -> SnapshotStep {
    SnapshotStep::Take { member: member.into(), version: version.parse().unwrap(), prune }
}

#[test]
fn the_store_is_listed_first_and_then_the_schedule_counts_from_its_newest() {
    assert_eq!(planned(WELL, Situation { is_listed: false, ..hourly(99) }), SnapshotStep::List { prune: false });
    assert_eq!(planned(WELL, hourly(5)), SnapshotStep::Rest { until: Some(minutes(10)) });
    assert_eq!(planned(WELL, hourly(99)), take("b", "v1.34.3", true));
    assert!(matches!(planned("new, want 1; a", hourly(99)), SnapshotStep::Rest { .. }));
}

#[test]
fn it_comes_from_a_follower_that_answers_and_bears_the_newest_version_that_has_joined() {
    assert_eq!(planned("want 3; a old leader, b old silent, c old, d booting", hourly(99)), take("c", "v1.33.4", true));
    assert_eq!(planned("want 1; a leader, b learner", hourly(99)), take("a", "v1.34.3", true));
}

#[test]
fn one_that_is_due_says_what_stands_in_its_way() {
    assert_eq!(planned("want 1, no etcd; a", hourly(99)), SnapshotStep::Blocked(Obstacle::EtcdUnreachable));
    assert_eq!(planned("want 1; a alarm", hourly(99)), SnapshotStep::Blocked(Obstacle::Alarm));
    assert_eq!(planned(WELL, Situation { is_restoring: true, ..hourly(99) }), SnapshotStep::Blocked(Obstacle::Restore));
    assert!(matches!(planned(WELL, Situation { has_chore: true, ..hourly(99) }), SnapshotStep::Rest { .. }));
}

#[test]
fn the_last_before_a_restore_is_taken_despite_an_alarm_and_prunes_nothing() {
    let occasion = Occasion::Restore("request".into());
    let situation = Situation { occasion: Some(&occasion), is_restoring: true, ..hourly(5) };
    assert_eq!(planned("want 1; a alarm", situation), take("a", "v1.34.3", false));
}

#[test]
fn after_a_failure_it_rests_and_then_tries_the_store_again() {
    let failed = |retry_in| Situation { retry_at: Some(minutes(retry_in)), ..hourly(5) };
    assert_eq!(planned(WELL, failed(1)), SnapshotStep::Rest { until: Some(minutes(1)) });
    assert_eq!(planned(WELL, failed(0)), SnapshotStep::List { prune: true });
    assert_eq!(planned(WELL, Situation { is_restoring: true, ..failed(0) }), SnapshotStep::List { prune: false });
}

#[test]
fn an_upgrades_snapshot_counts_for_that_version_and_for_an_hour() {
    let occasion = Occasion::Upgrade("v2".into());
    let mut awaited = Awaited::default();
    assert!(awaited.begin(&occasion));
    awaited.note_failure(&occasion);
    assert_eq!(awaited.before_upgrade("v2", now()), UpgradeSnapshot::Failed);
    awaited.note_taken(&occasion, now());
    assert_eq!(awaited.before_upgrade("v2", minutes(59)), UpgradeSnapshot::NotNeeded);
    assert_eq!(awaited.before_upgrade("v2", minutes(60)), UpgradeSnapshot::Untried);
    assert_eq!(awaited.before_upgrade("v3", now()), UpgradeSnapshot::Untried);
}

#[test]
fn a_restore_gives_its_last_snapshot_up_after_three_tries() {
    let occasion = Occasion::Restore("request".into());
    let mut awaited = Awaited::default();
    awaited.begin(&occasion);
    for _ in 0..3 {
        assert!(awaited.holds_restore("request", now()));
        awaited.note_failure(&occasion);
    }
    assert!(!awaited.holds_restore("request", now()));
}
