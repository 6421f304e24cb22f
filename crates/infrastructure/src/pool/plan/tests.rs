use std::sync::Arc;

use capstan_api::capi::Machine;
use capstan_api::conditions::Condition;
use capstan_api::contract::annotation;
use capstan_api::infrastructure::CapstanMachine;
use capstan_api::lineage::HAS_EARLIER_KEYS;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use super::*;
use crate::pool::status::ready;

fn target(replicas: usize) -> Target {
    let pace = Pace { surge: 1, unavailable: 0 };
    Target { replicas, pace, failure_domains: Vec::new(), launch: Some(Launch::default()) }
}

fn zoned(replicas: usize) -> Target {
    Target { failure_domains: vec!["east".into(), "west".into()], ..target(replicas) }
}

/// A name, and then what sets it apart from a member that is available and up to date.
fn member(description: &str) -> Member {
    let mut words = description.split_whitespace();
    let name = words.next().unwrap().to_owned();
    let (mut object, mut machine, mut launch) = (CapstanMachine::default(), Machine::default(), Launch::default());
    object.spec.provider_id = Some(name.clone());
    let mut conditions = vec![Condition::new("Available", true, "", "")];
    for word in words {
        match word {
            "old" => launch.version = Some("v1.0.0".into()),
            "reconfigured" => launch.bootstrap_revision = "earlier".into(),
            "resized" => launch.template.podman = Some(Default::default()),
            "east" | "west" | "north" => launch.failure_domain = Some(word.into()),
            "down" => conditions.clear(),
            "unstarted" => (conditions, object.spec.provider_id) = (Vec::new(), None),
            "sick" => conditions
                .extend(["HealthCheckSucceeded", "OwnerRemediated"].map(|it| Condition::new(it, false, "", ""))),
            "marked" => drop(machine.annotations_mut().insert(annotation::DELETE_MACHINE.into(), String::new())),
            "earlier-keys" => drop(machine.annotations_mut().insert(HAS_EARLIER_KEYS.into(), String::new())),
            "leaving" => machine.metadata.deletion_timestamp = Some(Time(jiff::Timestamp::UNIX_EPOCH)),
            "orphan" => object.metadata.deletion_timestamp = Some(Time(jiff::Timestamp::UNIX_EPOCH)),
            _ => panic!("unknown fact {word}"),
        }
    }
    machine.status.get_or_insert_default().conditions = conditions;
    Member { name, object: Some(Arc::new(object)), machine: Some(Arc::new(machine)), launch: Some(launch) }
}

fn members(descriptions: &str) -> Vec<Member> {
    descriptions.split_terminator(',').map(member).collect()
}

fn describe(goal: &Goal, descriptions: &str) -> String {
    match plan(goal, &members(descriptions)) {
        PoolStep::Add(launches) => {
            let domains: Vec<_> = launches.iter().map(|it| it.failure_domain.as_deref().unwrap_or("one")).collect();
            format!("add {}", domains.join(" "))
        }
        PoolStep::Remove(names, cause) => format!("remove {} {cause:?}", names.join(" ")),
        PoolStep::Wait(Wait::Available(name, _)) => format!("await {name}"),
        PoolStep::Wait(Wait::Gone(name)) => format!("see off {name}"),
        step => format!("{step:?}"),
    }
}

#[track_caller]
fn check(target: Target, members: &str, expected: &str) {
    assert_eq!(describe(&Goal::Keep(Box::new(target)), members), expected);
}

#[test]
fn a_pool_grows_to_its_replicas_and_no_further() {
    check(target(2), "", "add one one");
    check(target(2), "a unstarted, b", "await a");
    check(target(2), "a, b", "Settled");
    check(target(0), "", "Settled");
    check(target(500), "", &format!("add{}", " one".repeat(BATCH)));
}

#[test]
fn without_bootstrap_data_a_pool_only_shrinks() {
    let lacking = |replicas| Target { launch: None, ..target(replicas) };
    check(lacking(2), "a", "Wait(BootstrapData)");
    check(lacking(1), "a old", "Settled");
    check(lacking(1), "a, b", "remove a Surplus");
}

#[test]
fn a_new_member_is_available_before_an_old_one_goes() {
    for change in ["old", "reconfigured", "resized"] {
        check(target(1), &format!("a {change}"), "add one");
    }
    check(target(2), "a old, b old, c down", "await c");
    check(target(2), "a old, b old, c", "remove a Outdated");
    check(target(2), "a old leaving, b old, c", "see off a");
    check(target(2), "b old, c", "add one");
}

#[test]
fn a_rollout_keeps_to_its_pace() {
    let paced = |surge, unavailable| Target { pace: Pace { surge, unavailable }, ..target(3) };
    check(paced(2, 0), "a old, b old, c old", "add one one");
    check(paced(0, 1), "a old, b old, c old", "remove a Outdated");
    check(paced(0, 1), "a old leaving, b old, c old", "see off a");
    check(paced(0, 1), "b old, c old, d down", "await d");
}

#[test]
fn members_whose_status_was_lost_are_not_taken_for_dead() {
    check(target(2), "a old down, b old down, c down", "await c");
    check(target(2), "a down, b down", "await a");
}

#[test]
fn mending_a_bad_change_removes_its_casualty_first() {
    check(target(2), "a old, b old, c old down", "remove c Outdated");
    check(target(2), "a, b, c old down", "remove c Outdated");
    check(target(2), "a old unstarted, b old unstarted", "remove a b Outdated");
}

#[test]
fn scaling_down_takes_the_marked_and_then_the_least_useful() {
    check(target(2), "a down, b marked, c", "remove b Surplus");
    check(target(1), "a, b down, c unstarted", "remove c b Surplus");
    check(target(2), "a, b marked", "Settled");
    check(target(1), "a, b old, c marked", "remove c Surplus");
    check(target(0), "a old", "remove a Outdated");
    check(target(1), "a leaving, b", "see off a");
}

#[test]
fn members_are_spread_over_failure_domains() {
    check(zoned(4), "a east", "add west west east");
    check(zoned(2), "a east, b west, c west, d west", "remove b c Surplus");
    check(zoned(2), "a east, b north", "add west");
    check(zoned(2), "a east, b north, c west", "remove b Outdated");
    check(zoned(2), "a east old, b west old, c west", "remove b Outdated");
    check(target(1), "a north", "Settled");
}

#[test]
fn a_broken_member_is_replaced_while_it_drains() {
    check(target(2), "a, b sick", "remove b Unhealthy");
    check(target(2), "a, b orphan", "remove b Orphaned");
    check(target(2), "a, b sick leaving", "add one");
}

#[test]
fn a_pool_outlives_its_members() {
    assert_eq!(describe(&Goal::Delete, "a, b leaving, c unstarted"), "remove a c Deletion");
    assert_eq!(describe(&Goal::Delete, "b leaving"), "see off b");
    assert_eq!(describe(&Goal::Delete, ""), "Finish");
}

#[test]
fn the_condition_says_what_changed_and_what_is_awaited() {
    let (goal, members) = (Goal::Keep(Box::new(target(1))), members("a old, b down"));
    let Condition { reason, message, .. } = ready(&members, &plan(&goal, &members), Some(&goal));
    assert_eq!(
        format!("{reason}: {message}"),
        "RollingOut: Replacing machines, because the version changed. \
         Waiting for b to become available: its Machine is not Available"
    );
}

#[test]
fn every_rollout_ends_and_never_breaks_its_limits() {
    let paces = [(1, 0), (0, 1), (2, 1), (9, 0), (0, 9)];
    for (replicas, (surge, unavailable)) in (1..7).flat_map(|replicas| paces.map(|pace| (replicas, pace))) {
        let goal = Goal::Keep(Box::new(Target { pace: Pace { surge, unavailable }, ..zoned(replicas) }));
        let mut pool: Vec<_> = (0..replicas).map(|number| format!("a{number} old east")).collect();
        for turn in 0.. {
            assert!(turn < 100, "{pool:?}");
            let seen = members(&pool.join(","));
            let available = seen.iter().filter(|member| member.is_available() && !member.is_leaving()).count();
            assert!(available + unavailable >= replicas && seen.len() <= replicas + surge, "{pool:?}");
            let is_named = |member: &str, name: &str| member.split(' ').next() == Some(name);
            match plan(&goal, &seen) {
                PoolStep::Add(launches) => {
                    let domains = launches.into_iter().map(|launch| launch.failure_domain.unwrap());
                    pool.extend(domains.enumerate().map(|(number, domain)| format!("b{turn}-{number} {domain} down")));
                }
                PoolStep::Remove(names, _) => {
                    let doomed = pool.iter_mut().filter(|member| names.iter().any(|name| is_named(member, name)));
                    doomed.for_each(|member| *member += " leaving");
                }
                PoolStep::Wait(Wait::Available(name, _)) => {
                    let awaited = pool.iter_mut().find(|member| is_named(member, &name)).unwrap();
                    *awaited = awaited.replace(" down", "");
                }
                PoolStep::Wait(Wait::Gone(name)) => pool.retain(|member| !is_named(member, &name)),
                _ => break,
            }
        }
        let count = |word| pool.iter().filter(|member| member.contains(word)).count();
        assert!(pool.len() == replicas && count("old") == 0 && count("east").abs_diff(count("west")) <= 1, "{pool:?}");
    }
}

#[test]
fn a_machine_that_a_rotation_has_marked_goes_once_its_successor_is_available() {
    check(target(1), "a earlier-keys", "add one");
    check(target(1), "a earlier-keys, b down", "await b");
    check(target(1), "a earlier-keys, b", "remove a Outdated");
}
