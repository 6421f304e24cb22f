//! Looking ahead without doing anything.

use capstan_planner::{Blocker, Change, Observed, Preview, Workload, preview, recall_health, status};

use crate::scene::{Scene, minutes, now};

fn look_ahead(scene: &str) -> (String, Preview) {
    let scene = Scene::parse(scene);
    let preview = preview(&scene.desired, &scene.seen, now());
    let show = |change: &Change| match change {
        Change::Create { failure_domain, .. } => format!("+{}", failure_domain.as_deref().unwrap_or_default()),
        Change::Delete { machine, .. } => format!("-{machine}"),
    };
    (preview.changes.iter().map(show).collect::<Vec<_>>().join(" "), preview)
}

#[test]
fn it_gives_the_whole_order() {
    let order = |scene| {
        let (order, preview) = look_ahead(scene);
        assert_eq!(preview.blocked, None, "in: {scene}");
        order
    };
    assert_eq!(order("want 3; a, b, c"), "");
    assert_eq!(order("new, unreachable, want 3, domains x y z;"), "+x +y +z");
    assert_eq!(order("want 3, domains x y z; a old in=y leader, b old in=z, c old in=x"), "+x -c +y -a +z -b");
    assert_eq!(order("want 3, surge 0; a old, b old please-delete, c"), "-b + -a +");
    assert_eq!(order("want 3; a old draining, b old, c, d"), "+ -b");
    assert_eq!(order("want 3; a old, b old, c old, d booting"), "-a + -b + -c");
    assert_eq!(order("want 3; a old, b old, c old, d no-node learner nameless"), "-a + -b + -c");
    assert_eq!(order("want 3, surge 3; a old, b old, c old"), "+ + + -a -b -c");
    assert_eq!(order("want 3, surge 2; a old, b old, c old"), "+ + -a + -b -c");
    assert_eq!(order("want 3, surge 3; a old, b old, c old, d arriving, e staged"), "+ -a -b -c");
    assert_eq!(order("want 2, external etcd; a old, b"), "+ -a");
}

#[test]
fn it_looks_past_a_closed_window_and_a_scheduled_rollout() {
    let (order, preview) = look_ahead("want 1, window closed, rollout after 60; a");
    assert_eq!(order, "+ -a");
    assert_eq!(preview.scheduled, Some(minutes(60)));
    assert_eq!(preview.held_back, Some(Blocker::MaintenanceWindow { opens: Some(minutes(38 * 60)) }));
}

#[test]
fn it_stops_where_the_planner_would() {
    let (order, preview) = look_ahead("want 3; a old, b old, c down");
    assert_eq!((&*order, preview.left.len()), ("", 2));
    assert_eq!(preview.blocked.unwrap().to_string(), "Machine c is not healthy: its etcd member does not answer");
}

#[test]
fn the_conditions_that_were_written_give_the_same_preview_as_the_workload_cluster() {
    for text in [
        "want 3; a old, b old crashing, c old",
        "want 3; a old, b old, c crashing",
        "want 3; a old, b old, c old down",
        "want 3; a old, b old, c silent",
        "want 3; a old drained, b old, c old, d",
        "want 3; a old, b old, c old, d learner",
        "want 3, unreachable; a old, b down, c down",
        "want 3, no etcd; a old, b old, c old",
        "want 3, no secrets; a old, b old, c old",
        "want 2, external etcd; a old, b old",
    ] {
        let scene = Scene::parse(text);
        let written = status(&scene.desired, &scene.seen, &scene.plan(), now());
        let mut seen = Observed { workload: Workload::default(), certificates_problem: None, ..scene.seen.clone() };
        let machines = written.machine_conditions.iter().map(|(name, conditions)| (&name[..], &conditions[..]));
        recall_health(&scene.desired, &mut seen, &written.conditions, machines);
        let (recalled, direct) = (preview(&scene.desired, &seen, now()), look_ahead(text).1);
        assert_eq!(
            (recalled.changes, recalled.blocked.is_some()),
            (direct.changes, direct.blocked.is_some()),
            "in: {text}"
        );
    }
}
