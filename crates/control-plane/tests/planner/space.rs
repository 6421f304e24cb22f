//! Defragmentation, the NOSPACE alarm, and the snapshot before an upgrade. Sizes are `used/file`; the quota is 2048.

use capstan_control_plane::plan::space;

use crate::scene::{Scene, check, now};

fn chore(scene: &str, compacted: Option<i64>) -> String {
    let parsed = Scene::parse(scene);
    let chore = space::plan(&parsed.desired, &parsed.seen, &parsed.plan(), compacted, now());
    chore.map(|chore| chore.to_string()).unwrap_or_default()
}

#[test]
fn members_are_defragmented_in_turn_with_the_leader_last() {
    for (scene, member) in [
        ("want 3; a leader mib=90/400, b mib=90/400, c mib=90/400", "b"),
        ("want 3; a leader mib=90/400, b mib=90/90, c mib=90/400", "c"),
        ("want 3; a leader mib=90/400, b mib=90/90, c mib=90/90", "a"),
        ("want 1, window open; a leader mib=1200/1700", "a"),
    ] {
        assert_eq!(chore(scene, None), format!("defragmenting etcd member {member}"), "in: {scene}");
    }
}

#[test]
fn nothing_is_defragmented_for_little_or_at_a_bad_time() {
    for scene in [
        "want 1; a leader mib=10/90",
        "want 1; a leader mib=600/1000",
        "want 1, no defragment; a leader alarm mib=90/2048",
        "want 1, window closed; a leader mib=90/400",
        "want 1; a leader old mib=90/400",
        "want 3; a leader mib=90/400, b mib=90/400, c silent",
        "want 3; a leader alarm mib=90/2048, b mib=90/2048, c draining mib=90/2048",
        "want 3; a leader alarm mib=90/2048, b mib=90/2048, c booting",
        "want 1; a leader alarm corrupt mib=90/2048",
    ] {
        assert_eq!(chore(scene, None), "", "in: {scene}");
    }
}

#[test]
fn a_full_quota_is_compacted_once_and_the_alarm_cleared_when_there_is_room() {
    let full = "want 1, window closed; a leader alarm mib=2000/2048";
    assert_eq!(chore(full, None), "compacting etcd");
    assert!(chore(full, Some(0)).starts_with("live data fills etcd's quota of 2048 MiB"));
    assert_eq!(chore("want 1, window closed; a leader alarm mib=90/2048", Some(0)), "defragmenting etcd member a");
    // The alarm holds the rollout back, so the rollout must not hold the cure back.
    assert_eq!(chore("want 1; a leader old alarm mib=90/2048", None), "defragmenting etcd member a");
    assert_eq!(chore("want 1; a leader alarm mib=90/90", None), "clearing etcd's NOSPACE alarm");
}

#[test]
fn the_fullest_member_says_how_soon_to_look_again() {
    let seconds = |scene| {
        let parsed = Scene::parse(scene);
        space::time_to_fill(&parsed.desired, &parsed.seen).map(|time| time.as_secs())
    };
    assert_eq!(seconds("want 3; a leader mib=90/90, b mib=90/2000, c mib=90/90"), Some(48));
    assert_eq!(seconds("want 1; a leader mib=90/2100"), Some(15));
}

#[test]
fn a_rollout_waits_for_a_defragmentation_but_repair_does_not() {
    check("want 3, defragmenting b; a leader old, b old, c old", "wait: etcd member b is being defragmented");
    check("want 3, defragmenting b; a leader, b, c down marked", "record the remediation of c");
}

#[test]
fn only_the_start_of_an_upgrade_waits_for_a_snapshot() {
    let waits = "wait: a snapshot of etcd is taken before the upgrade";
    check("want 3, no snapshot; a leader old, b old, c old", waits);
    check("want 3, surge 0, no snapshot; a old, b old, c leader old", waits);
    check("want 3, no snapshot; a leader old, b old, c", "create a machine to join");
    check("want 3, no snapshot; a leader old, b old", "create a machine to join");
    check("want 3, no snapshot; a leader old, b old, c old down", "delete c as outdated");
    check("want 3, no snapshot; a leader old, b old, c old down marked", "record the remediation of c");
    check("want 3, no snapshot, rollout after -1; a leader, b, c", "create a machine to join");
}
