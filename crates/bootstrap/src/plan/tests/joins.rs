use capstan_api::joins::Turn;
use jiff::Timestamp;

use super::world::World;
use crate::plan::OwnerKind::ControlPlaneMachine;

const ADMITTED: Turn = Turn::Admitted(Timestamp::UNIX_EPOCH);

fn keyless(mut world: World, turn: Turn) -> World {
    world.owner.turn = turn;
    world.owner.is_keyless = true;
    world
}

#[test]
fn a_staged_machine_gets_neither_token_nor_keys_until_it_is_admitted_and_loses_both_once_it_has_joined() {
    let mut world = keyless(World::joining(ControlPlaneMachine), Turn::Waiting);
    assert_eq!(world.pass(), "read Certificates, write ControlPlane, ready");
    assert!(world.tokens.is_empty() && !world.content.contains("PRIVATE KEY"));

    world.owner.turn = ADMITTED;
    assert_eq!(world.pass(), "read Token, read Certificates, hand over keys, ready for 300 s");
    assert_eq!(world.keys_are_for, Some(world.token()));
    assert_eq!(world.after_minutes(5).pass(), "read Token, renew token, ready for 300 s");
    world.tokens.clear();
    assert_eq!(world.pass(), "read Token, read Certificates, hand over keys, ready for 300 s");

    world.owner.has_joined = true;
    assert_eq!(world.pass(), "revoke keys, ready");
    assert!(world.tokens.is_empty() && world.keys_are_for.is_none());
}

#[test]
fn a_staged_machine_never_founds_the_cluster_nor_keeps_another_from_it() {
    let mut world = keyless(World::founding(ControlPlaneMachine), Turn::Waiting);
    assert_eq!(world.pass(), "read Certificates, write ControlPlane, ready");
    assert!(!world.owner.shows_cluster_started(true));
}

#[test]
fn an_earlier_machine_does_not_take_the_keys_back_from_a_later_one() {
    let mut world = keyless(World::joining(ControlPlaneMachine), ADMITTED);
    world.pass();
    world.tokens.clear();
    world.is_overtaken = true;
    assert_eq!(world.pass(), "read Token, ready");
}

#[test]
fn a_machine_that_needs_its_keys_still_waits_for_its_turn() {
    let world = World::joining(ControlPlaneMachine).with_spec("preKubeadmCommands: [cat /etc/kubernetes/pki/ca.key]");
    let mut world = keyless(world, Turn::Waiting);
    assert_eq!(world.pass(), "read Certificates, write ControlPlane, ready");
    assert!(world.content.contains("PRIVATE KEY"));
    world.owner.turn = ADMITTED;
    assert_eq!(world.pass(), "read Token, renew token, ready for 300 s");
}
