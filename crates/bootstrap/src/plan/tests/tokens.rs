use capstan_pki::BootstrapToken;

use super::world::World;
use crate::plan::OwnerKind::{Pool, WorkerMachine};

fn settled_pool(spec: &str) -> World {
    let mut world = World::joining(Pool).with_spec(spec);
    world.secrets.insert("s".into(), [("k".into(), b"v".into())].into());
    world.owner.has_joined = true;
    world.pass();
    world
}

#[test]
fn a_machines_token_is_stored_first_and_kept_alive_until_it_joins() {
    let mut world = World::joining(WorkerMachine);
    assert_eq!(world.pass(), "read ClusterCa, write Worker, read Token, renew token, ready for 300 s");
    let token = world.token();
    assert_eq!(world.after_minutes(4).pass(), "read Token, ready for 60 s");
    assert_eq!(world.after_minutes(1).pass(), "read Token, renew token, ready for 300 s");
    assert_eq!(world.after_minutes(600).pass(), "read Token, renew token, ready for 300 s");
    world.tokens.clear();
    assert_eq!(world.pass(), "read Token, renew token, ready for 300 s");
    assert_eq!(world.tokens.keys().collect::<Vec<_>>(), [token.id()]);

    world.owner.has_joined = true;
    assert_eq!(world.pass(), "forget token, ready");
    // As after a move.
    (world.owner.has_joined, world.owner.data_secret, world.config.status) = (false, Some("a".into()), None);
    assert_eq!(world.after_minutes(600).pass(), "ready");
}

#[test]
fn no_token_is_made_for_file_discovery_or_in_place_of_the_users() {
    for discovery in ["file: {kubeConfigPath: /k}", "bootstrapToken: {token: abcdef.0123456789abcdef}"] {
        for kind in [WorkerMachine, Pool] {
            let mut world =
                World::joining(kind).with_spec(&format!("joinConfiguration: {{discovery: {{{discovery}}}}}"));
            assert_eq!(world.pass(), "read ClusterCa, write Worker, ready");
        }
    }
}

#[test]
fn a_token_lapses_once_its_owner_has_no_use_for_it() {
    let mut world = settled_pool("{}");
    world.after_minutes(14);
    let mut leaving = world.clone();
    leaving.owner.is_deleting = true;
    assert_eq!(leaving.pass(), "ready");
    world.owner.config = Some("newer".into());
    assert_eq!(world.pass(), "ready");
}

#[test]
fn a_pool_with_a_new_config_gets_new_data() {
    let mut world = World::joining(Pool);
    world.owner.data_secret = Some("older".into());
    assert!(world.pass().contains("write Worker"));
    assert_eq!(world.config.status.unwrap().data_secret_name.unwrap(), "a");
}

#[test]
fn a_pools_token_is_replaced_at_half_its_life_unless_machines_are_joining() {
    let mut world = settled_pool("{}");
    let first = world.token();
    assert_eq!(world.after_minutes(7).pass(), "read Token, ready for 30 s");
    assert_eq!(
        world.after_minutes(1).pass(),
        "read Token, read ClusterCa, stage token, read Token, renew token, write Worker, ready for 450 s"
    );
    let second = world.token();
    assert!(second != first && world.content.contains(&second.expose()));

    world.owner.has_joined = false;
    assert_eq!(world.after_minutes(60).pass(), "read Token, renew token, ready for 300 s");
    assert_eq!(world.token(), second);
}

#[test]
fn an_edit_reaches_a_pools_data_at_once_even_while_machines_are_joining() {
    let mut world = settled_pool("{}").with_spec("preKubeadmCommands: [mended]");
    (world.config.metadata.generation, world.owner.has_joined) = (Some(2), false);
    assert!(world.pass().contains("write Worker") && world.content.contains("mended"));
    assert_eq!(world.pass(), "read Token, ready for 300 s");

    let mut world = world.with_spec("files: [{path: /a, contentFrom: {secret: {name: missing, key: k}}}]");
    world.config.metadata.generation = Some(3);
    assert_eq!(world.pass(), "read Secret missing, read Token, ready for 300 s");
}

#[test]
fn a_pools_data_follows_each_change_of_the_clusters_cas_and_no_upgrade() {
    let mut world = settled_pool("{}");
    for (hashes, is_written) in [("old", false), ("old new", true), ("old new", false), ("new", true)] {
        world.ca_hashes = Some(hashes.split(' ').map(String::from).collect());
        assert_eq!(world.pass().contains("write Worker"), is_written, "for {hashes}");
    }
}

#[test]
fn a_pool_that_cannot_be_rendered_again_keeps_its_token_alive() {
    let mut world = settled_pool("files: [{path: /a, contentFrom: {secret: {name: s, key: k}}}]");
    world.secrets.clear();
    assert_eq!(
        world.after_minutes(8).pass(),
        "read Token, read Secret s, renew token for SecretNotFound, ready for 450 s"
    );
}

#[test]
fn a_pool_follows_a_change_of_discovery() {
    let mut world = settled_pool("{}").with_spec("joinConfiguration: {discovery: {file: {kubeConfigPath: /k}}}");
    assert_eq!(world.after_minutes(8).pass(), "read Token, read ClusterCa, write Worker, ready");
    assert!(world.with_spec("{}").pass().ends_with("renew token, write Worker, ready for 450 s"));
}

#[test]
fn a_crash_after_any_step_leaks_no_token_and_hands_out_no_invalid_one() {
    let mut due = settled_pool("{}");
    due.after_minutes(8);
    for start in [World::joining(WorkerMachine), World::joining(Pool), due] {
        for steps in 1..20 {
            let mut world = start.clone();
            world.pass_until_crash(steps);
            if world.config.status.is_some() {
                assert!(world.tokens[world.token().id()] > world.now, "after {steps} steps");
            }
            assert!(world.pass().contains("ready for"));
            assert_eq!(world.tokens.len(), start.tokens.len() + 1, "after {steps} steps");
            assert!(world.content.contains(&world.token().expose()) && world.tokens.contains_key(world.token().id()));
        }
    }
}

#[test]
fn on_upstreams_kind_the_spec_has_the_token_before_the_data_is_handed_out() {
    let mut world = World::joining(WorkerMachine).of_upstreams_kind();
    assert_eq!(world.pass(), "read ClusterCa, write Worker, record token, read Token, renew token, ready for 300 s");
    assert_eq!(world.token_in_spec(), Some(world.token()));
    world.owner.has_joined = true;
    assert_eq!(world.pass(), "forget token, ready");
}

#[test]
fn a_token_that_upstream_made_for_a_machine_is_extended_and_never_revived() {
    let mut world = World::joining(WorkerMachine).left_by_upstream(&BootstrapToken::generate());
    assert_eq!(world.pass(), "read Token, renew token, ready for 300 s");
    world.tokens.clear();
    assert_eq!(world.pass(), "read Token, ready");
}

#[test]
fn a_token_that_upstream_made_for_a_pool_is_replaced_in_the_data_and_the_spec() {
    let old = BootstrapToken::generate();
    let mut world = World::joining(Pool).left_by_upstream(&old);
    world.owner.has_joined = true;
    assert!(world.pass().ends_with("renew token, write Worker, record token, ready for 450 s"));
    assert_eq!(world.token_in_spec(), Some(world.token()));
    assert!(world.content.contains(&world.token().expose()) && !world.content.contains(&old.expose()));
    assert_eq!(world.pass(), "read Token, ready for 450 s");
}
