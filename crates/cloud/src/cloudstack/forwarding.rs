//! Ports of the cluster's public address that lead to one machine.

use capstan_api::infrastructure::CloudStackPortForward;

use super::CloudStack;
use super::call::Call;
use super::model::{Address, PortRule, Vm, Zone};
use crate::{ErrorKind, Result};

impl CloudStack {
    pub(super) async fn forwards_on(&self, address: &Address) -> Result<Vec<PortRule>> {
        self.client.list(Call::in_project("listPortForwardingRules").with("ipaddressid", &address.id)).await
    }

    pub(super) async fn check_forwarding(&self, zone: &Zone) -> Result<()> {
        let refuse = |problem: &str| Err(ErrorKind::InvalidSpec.with(format!("portForwarding {problem}")));
        let home = self.home_zone().await?;
        if !self.settings.is_balanced() {
            return refuse("needs the cluster's public address, and it has none");
        }
        if zone.id != home.id {
            return refuse(&format!("works only in the zone {}", home.name));
        }
        if !self.shares_addresses_in(zone).await? {
            return refuse("shares the endpoint's address, so it needs a network offering with conserve mode");
        }
        Ok(())
    }

    pub(super) async fn ensure_forwards(&self, vm: &Vm, wanted: &[CloudStackPortForward]) -> Result<()> {
        if wanted.is_empty() {
            return Ok(());
        }
        let _alone = self.forwarding_turn.lock().await;
        let address = self.endpoint_address().await?;
        let address = address.ok_or_else(|| ErrorKind::Gone.with("the cluster's public address is gone"))?;
        let (mut rules, listeners) = (self.forwards_on(&address).await?, self.listeners_on(&address).await?);
        for forward in wanted {
            let (protocol, ports) = (forward.protocol.unwrap_or_default().name(), forward.public_ports());
            let is_it = |rule: &PortRule| {
                (&rule.virtualmachineid, rule.protocol.as_str(), rule.privateport)
                    == (&vm.id, protocol, Some(forward.port))
                    && rule.publicport.is_some_and(|port| ports.contains(&port))
            };
            if rules.iter().any(is_it) {
                continue;
            }
            let rivals = || listeners.iter().chain(rules.iter().filter(|rule| rule.protocol == protocol));
            let public = ports.clone().find(|port| !rivals().any(|rule| rule.holds(*port))).ok_or_else(|| {
                let (first, last) = (ports.start(), ports.end());
                ErrorKind::NoFreeAddress.with(format!("no port from {first} to {last} is free on {}", address.text()))
            })?;
            let call =
                Call::new("createPortForwardingRule").with("ipaddressid", &address.id).with("virtualmachineid", &vm.id);
            let call = call.with("protocol", protocol).with("publicport", public).with("privateport", forward.port);
            let call = call.with("openfirewall", false).maybe("networkid", vm.default_nic().map(|nic| &nic.networkid));
            rules.push(self.client.make(call).await?);
        }
        Ok(())
    }

    /// They would otherwise hold their ports until the VM is expunged.
    pub(super) async fn delete_forwards(&self, vm: &Vm) -> Result<()> {
        let Some(address) = self.endpoint_address().await? else { return Ok(()) };
        for rule in self.forwards_on(&address).await?.iter().filter(|rule| rule.virtualmachineid == vm.id) {
            self.client.run(Call::new("deletePortForwardingRule").with("id", &rule.id)).await?;
        }
        Ok(())
    }
}
