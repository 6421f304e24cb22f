//! The networks that a VM is in.

use std::net::Ipv4Addr;

use capstan_api::infrastructure::CloudStackMachine;

use super::CloudStack;
use super::call::Call;
use super::model::{Network, Zone};
use crate::{ErrorKind, Result};

pub struct Interface {
    network: String,
    address: Option<Ipv4Addr>,
}

impl Interface {
    pub fn new(network: &Network, address: Option<&str>) -> Result<Self> {
        let address = address.and_then(|text| text.parse::<Ipv4Addr>().ok());
        if let Some((ip, range)) = address.zip(network.cidr).filter(|(ip, range)| !range.contains(ip)) {
            return Err(ErrorKind::InvalidSpec.with(format!("privateIP {ip} is outside the network's range {range}")));
        }
        Ok(Self { network: network.id().to_owned(), address })
    }
}

/// The first interface becomes the default one, which has the Node's address and its way out.
pub fn attach(mut call: Call, interfaces: &[Interface]) -> Result<Call> {
    let networks: Vec<_> = interfaces.iter().map(|interface| &interface.network).collect();
    if let Some(repeated) = networks.iter().find(|id| networks.iter().filter(|other| other == id).count() > 1) {
        return Err(ErrorKind::InvalidSpec.with(format!("the machine would be in the network {repeated} twice")));
    }
    if interfaces.iter().all(|interface| interface.address.is_none()) {
        return Ok(call.with_list("networkids", networks));
    }
    for (index, interface) in interfaces.iter().enumerate() {
        call = call.with(format!("iptonetworklist[{index}].networkid"), &interface.network);
        call = call.maybe(&format!("iptonetworklist[{index}].ip"), interface.address);
    }
    Ok(call)
}

impl CloudStack {
    pub(super) async fn additional_interfaces(
        &self,
        settings: &CloudStackMachine,
        zone: &Zone,
    ) -> Result<Vec<Interface>> {
        let mut interfaces = Vec::new();
        for wanted in settings.additional_networks.iter().flatten() {
            let network = self.brought("listNetworks", "network", &wanted.reference(), Some(zone)).await?;
            interfaces.push(Interface::new(&network, wanted.private_ip.as_deref())?);
        }
        Ok(interfaces)
    }
}
