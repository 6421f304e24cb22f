//! Defragmentation and the NOSPACE alarm. Sizes are `used/file`; the quota is 2048.

use capstan_planner::space;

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
        ("want 1, defragment, window open; a leader mib=1200/1700", "a"),
    ] {
        assert_eq!(chore(scene, None), format!("defragmenting etcd member {member}"), "in: {scene}");
    }
}

#[test]
fn nothing_is_defragmented_for_little_or_at_a_bad_time() {
    for scene in [
        "want 1, defragment; a leader mib=10/90",
        "want 1, defragment; a leader mib=600/1000",
        "want 1, no defragment; a leader alarm mib=90/2048",
        "want 1, defragment, window closed; a leader mib=90/400",
        "want 1, defragment; a leader old mib=90/400",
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
fn by_default_neither_a_lone_member_nor_a_release_that_can_corrupt_is_defragmented() {
    let three = |version| format!("; a leader mib=90/90, b mib=90/400, c mib=90/90 etcd={version}");
    let unsafe_releases = ["3.4.37", "3.5.21", "3.5.22", "3.6.4", "unknown"].map(three);
    for machines in unsafe_releases.iter().map(String::as_str).chain(["; b leader mib=90/400"]) {
        let want = if machines.contains(',') { 3 } else { 1 };
        assert_eq!(chore(&format!("want {want}{machines}"), None), "", "in: {machines}");
        assert_eq!(chore(&format!("want {want}, defragment{machines}"), None), "defragmenting etcd member b");
    }
    for version in ["3.5.23", "3.6.5", "3.7.0"] {
        assert_eq!(chore(&format!("want 3{}", three(version)), None), "defragmenting etcd member b");
    }
    assert_eq!(chore("want 1; a leader alarm mib=90/2048 etcd=3.5.21", None), "defragmenting etcd member a");
}

#[test]
fn on_upstreams_kind_etcd_is_left_alone_unless_a_field_asks() {
    let members = "a leader mib=90/400, b mib=90/400, c mib=90/400";
    assert_eq!(chore(&format!("upstreams kind, want 3; {members}"), None), "");
    assert_eq!(chore(&format!("upstreams kind, want 3, defragment; {members}"), None), "defragmenting etcd member b");
}
