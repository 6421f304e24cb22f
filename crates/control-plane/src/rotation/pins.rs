//! Finds what machines will be made from that knows only one of a rotation's two cluster CAs.

use std::collections::BTreeSet;

use anyhow::Result;
use capstan_api::bootstrap::Discovery;
use capstan_api::capi::MachineSpec;
use capstan_api::contract::BOOTSTRAP_GROUP;
use capstan_api::family::Family;
use capstan_api::meta::Meta;
use capstan_pki::{KeySet, Purpose, ca_pins, kubeconfig};
use capstan_planner::rotation::Pin;
use capstan_runtime::certificates::entry;
use serde::Deserialize;

use super::workers::Groups;
use crate::subject::Subject;
use crate::trust::vault::Vault;

/// Where a config, and a template of one, have it.
const DISCOVERY: [&str; 2] = ["/spec/joinConfiguration/discovery", "/spec/template/spec/joinConfiguration/discovery"];

/// The hashes of each side's cluster CAs.
struct Sides {
    old: Vec<String>,
    new: Vec<String>,
}

pub async fn find(subject: &Subject<'_>, vault: &Vault) -> Result<Vec<Pin>> {
    let hashes = |keys: &KeySet| ca_pins(keys.bundle(Purpose::ClusterCa));
    let sides = Sides { old: hashes(&vault.old)?, new: hashes(&vault.new)? };
    let control_plane = &subject.control_plane;
    let title = format!("{} {}", control_plane.kind_name(), control_plane.name());
    let mut pins = sides.in_discovery(&title, &control_plane.spec.kubeadm_config_spec.join_configuration.discovery);

    let Groups { deployments, pools } = Groups::read(subject).await?;
    let of_deployments = deployments.iter().map(|deployment| &deployment.spec.template.spec);
    for machine in of_deployments.chain(pools.iter().map(|pool| &pool.spec.template.spec)) {
        pins.extend(in_config(subject, &sides, machine).await?);
        pins.extend(in_data(subject, &sides, machine).await?);
    }
    let mut named = BTreeSet::new();
    pins.retain(|pin| named.insert((pin.object.clone(), pin.is_hash)));
    Ok(pins)
}

async fn in_config(subject: &Subject<'_>, sides: &Sides, machine: &MachineSpec) -> Result<Vec<Pin>> {
    let reference = machine.bootstrap.config_ref.as_ref();
    let reference = reference.filter(|it| it.api_group == BOOTSTRAP_GROUP && Family::of_kind(&it.kind).is_some());
    let Some(reference) = reference else { return Ok(Vec::new()) };
    let config = subject.stores.operator.references.get(subject.cluster.ns(), reference).await?;
    let found = config.as_ref().and_then(|config| DISCOVERY.iter().find_map(|path| config.data.pointer(path)));
    let discovery = found.map(Discovery::deserialize).transpose()?.unwrap_or_default();
    Ok(sides.in_discovery(&format!("{} {}", reference.kind, reference.name), &discovery))
}

/// A pool's data, or data that the user supplies, serves every machine that is still to come.
async fn in_data(subject: &Subject<'_>, sides: &Sides, machine: &MachineSpec) -> Result<Option<Pin>> {
    let Some(name) = machine.bootstrap.data_secret_name.as_ref().filter(|name| !name.is_empty()) else {
        return Ok(None);
    };
    let secret = subject.stores.secrets.get_live(subject.cluster.ns(), name).await?.unwrap_or_default();
    let text = String::from_utf8_lossy(entry(&secret, "value").unwrap_or_default());
    // Ignition escapes the colon.
    Ok(sides.pin(&format!("Secret {name}"), true, |hash| text.contains(hash.trim_start_matches("sha256:"))))
}

impl Sides {
    fn in_discovery(&self, object: &str, discovery: &Discovery) -> Vec<Pin> {
        let hashes = &discovery.bootstrap_token.ca_cert_hashes;
        let by_hash = self.pin(object, true, |hash| hashes.iter().any(|own| own.eq_ignore_ascii_case(hash)));
        let generated = discovery.file.as_ref().and_then(|file| file.kube_config.as_ref());
        let data = generated.and_then(|generated| generated.cluster.certificate_authority_data.as_deref());
        let embedded = data.and_then(|data| ca_pins(&kubeconfig::decode(data).ok()?).ok()).unwrap_or_default();
        let by_certificate = self.pin(object, false, |hash| embedded.iter().any(|own| own == hash));
        by_hash.into_iter().chain(by_certificate).collect()
    }

    fn pin(&self, object: &str, is_hash: bool, has: impl Fn(&str) -> bool) -> Option<Pin> {
        let knows_old = self.old.iter().any(|hash| has(hash));
        let knows_new = self.new.iter().any(|hash| has(hash));
        (knows_old != knows_new).then(|| Pin { object: object.to_owned(), knows_new, is_hash })
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::*;
    use capstan_pki::{KeyAlgorithm, generate_ca};
    use jiff::Timestamp;
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_hash_or_a_certificate_of_one_side_alone_is_a_pin() {
        let [old, new] = [(); 2].map(|()| generate_ca("a", KeyAlgorithm::EcdsaP256, 1, Timestamp::now()).unwrap().cert);
        let sides = Sides { old: ca_pins(&old).unwrap(), new: ca_pins(&new).unwrap() };
        let pins = |discovery: Value| {
            let found = sides.in_discovery("it", &serde_json::from_value(discovery).unwrap());
            Vec::from_iter(found.into_iter().map(|pin| (pin.knows_new, pin.is_hash)))
        };
        let hashes = |hashes: Vec<String>| json!({"bootstrapToken": {"caCertHashes": hashes}});
        let file = |pem: &str| {
            let cluster = json!({"certificateAuthorityData": BASE64_STANDARD.encode(pem)});
            json!({"file": {"kubeConfigPath": "/a", "kubeConfig": {"cluster": cluster, "user": {}}}})
        };
        assert_eq!(pins(hashes(vec![sides.old[0].to_uppercase()])), [(false, true)]);
        assert_eq!(pins(file(&new)), [(true, false)]);
        for free in [json!({}), hashes([sides.old.clone(), sides.new.clone()].concat()), file(&(old + &new))] {
            assert_eq!(pins(free), []);
        }
    }
}
