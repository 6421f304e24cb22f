//! The simulators enforce the shipped policies. These tests cover the calls that no other test makes.

use std::collections::BTreeSet;
use std::fs;

use anyhow::Result;
use capstan_lab::tools;
use capstan_simulators::permissions;

/// Every quoted word in a backend's source that is one of `verbs` and then a name in camel case.
fn named_calls(backend: &str, verbs: &str) -> Result<BTreeSet<String>> {
    let is_call = |word: &&str| {
        let mut names = verbs.split(' ').filter_map(|verb| word.strip_prefix(verb));
        word.chars().all(char::is_alphabetic) && names.any(|name| name.starts_with(char::is_uppercase))
    };
    let mut calls = BTreeSet::new();
    for file in fs::read_dir(tools::repository().join("crates/cloud/src").join(backend))? {
        let source = fs::read_to_string(file?.path())?;
        calls.extend(source.split('"').filter(is_call).map(str::to_owned));
    }
    Ok(calls)
}

#[test]
fn cloudstacks_role_has_exactly_the_commands_that_the_source_names() -> Result<()> {
    let verbs = "list query create update replace delete deploy start stop reboot destroy expunge \
                 associate disassociate assign remove attach detach enable disable";
    assert_eq!(permissions::cloudstack(), named_calls("cloudstack", verbs)?);
    Ok(())
}

#[test]
fn outscales_policy_has_exactly_the_actions_that_the_source_names_or_composes() -> Result<()> {
    let mut needed = named_calls("outscale", "Read Create Update Delete Link Unlink Set Modify Start Stop Reboot")?;
    // These are fields.
    needed.retain(|name| !["DeleteOnVmDeletion", "LinkRouteTableId"].contains(&name.as_str()));
    let model = fs::read_to_string(tools::repository().join("crates/cloud/src/outscale/model.rs"))?;
    for kind in model.lines().filter_map(|line| line.strip_prefix("resource!(")?.split(',').next()) {
        needed.insert(format!("Read{kind}s"));
        if !["Vm", "Image", "VmType", "Keypair", "Subregion"].contains(&kind) {
            needed.extend([format!("Create{kind}"), format!("Delete{kind}")]);
        }
    }
    let allowed = permissions::outscale();
    let allowed = allowed.iter().filter_map(|action| action.split_once(':')).map(|(_, name)| name.to_owned());
    assert_eq!(allowed.collect::<BTreeSet<_>>(), needed);
    Ok(())
}
