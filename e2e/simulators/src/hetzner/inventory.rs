//! Everything that a project holds, each with the way to remove it behind the API.

use super::project::Project;
use super::table::Id;
use super::wire::Refusal;
use crate::Item;
use crate::Loss::{Impossible, Repaired, Reported};

type Removal = Box<dyn FnOnce(&mut Project) -> Result<(), Refusal>>;

#[derive(Default)]
pub struct Inventory(pub Vec<(Item, Removal)>);

impl Inventory {
    fn add<T>(&mut self, item: Item, remove: impl FnOnce(&mut Project) -> Result<T, Refusal> + 'static) {
        self.0.push((item, Box::new(|project| remove(project).map(drop))));
    }

    /// A rule or link has no ID, so it goes by its owner's name and its own description.
    fn add_part<T>(
        &mut self,
        kind: &'static str,
        name: String,
        remove: impl FnOnce(&mut Project) -> Result<T, Refusal> + 'static,
    ) {
        self.add(Item::new(kind, &name, &name, Repaired), remove);
    }
}

pub fn provider_id(server: Id) -> String {
    format!("hcloud://{server}")
}

impl Project {
    pub fn inventory(&self) -> Inventory {
        let mut all = Inventory::default();
        self.list_servers(&mut all);
        self.list_networks(&mut all);
        self.list_firewalls(&mut all);
        self.list_balancers(&mut all);
        all
    }

    fn list_servers(&self, all: &mut Inventory) {
        for server in self.servers.iter() {
            let (id, name) = (server.id, &server.name);
            all.add(Item::new(Item::INSTANCE, provider_id(id), name, Reported), move |it| Ok(it.remove_server(id)));
            if let Some(attachment) = server.attachment {
                all.add_part("server-network", format!("{name} {}", attachment.ip), move |it| it.detach_server(id));
            }
        }
        for volume in self.volumes.iter() {
            let (id, name) = (volume.id, &volume.name);
            all.add(Item::new("volume", id, name, Impossible), move |it| Ok(it.volumes.remove(id)));
            if volume.server.is_some() {
                all.add_part("volume-attachment", name.clone(), move |it| Ok(it.volumes.get_mut(id)?.server.take()));
            }
        }
        for (id, name) in self.placement_groups.iter().map(|group| (group.id, &group.name)) {
            all.add(Item::new("placement-group", id, name, Impossible), move |it| Ok(it.placement_groups.remove(id)));
        }
        for (id, name) in self.ssh_keys.iter().map(|key| (key.id, &key.name)) {
            all.add(Item::new("ssh-key", id, name, Impossible), move |it| Ok(it.ssh_keys.remove(id)));
        }
    }

    fn list_networks(&self, all: &mut Inventory) {
        for network in self.networks.iter() {
            let (id, name) = (network.id, &network.name);
            all.add(Item::new("network", id, name, Reported), move |it| Ok(it.remove_network(id)));
            for range in network.subnets.iter().map(|subnet| subnet.ip_range) {
                all.add(
                    Item::new("subnet", format!("{id} {range}"), format!("{name} {range}"), Impossible),
                    move |it| {
                        it.networks.get_mut(id).map(|network| network.subnets.retain(|subnet| subnet.ip_range != range))
                    },
                );
            }
            for route in network.routes.iter().copied() {
                all.add_part("route", format!("{name} {} via {}", route.destination, route.gateway), move |it| {
                    it.networks.get_mut(id).map(|network| network.routes.retain(|other| *other != route))
                });
            }
        }
    }

    fn list_firewalls(&self, all: &mut Inventory) {
        for firewall in self.firewalls.iter() {
            let (id, name) = (firewall.id, &firewall.name);
            all.add(Item::new("firewall", id, name, Repaired), move |it| Ok(it.firewalls.remove(id)));
            for (index, rule) in firewall.rules.iter().enumerate() {
                let port = rule.port.as_deref().unwrap_or_default();
                let name = format!("{name} {} {} {port} {:?}", rule.direction, rule.protocol, rule.source_ips);
                all.add_part("firewall-rule", name, move |it| Ok(it.firewalls.get_mut(id)?.rules.remove(index)));
            }
            for (index, servers) in firewall.applied_to.iter().enumerate() {
                all.add_part("firewall-application", format!("{name} {servers}"), move |it| {
                    Ok(it.firewalls.get_mut(id)?.applied_to.remove(index))
                });
            }
        }
    }

    fn list_balancers(&self, all: &mut Inventory) {
        for (id, name) in self.certificates.iter().map(|certificate| (certificate.id, &certificate.name)) {
            all.add(Item::new("certificate", id, name, Impossible), move |it| Ok(it.certificates.remove(id)));
        }
        for balancer in self.balancers.iter() {
            let (id, name) = (balancer.id, &balancer.name);
            all.add(Item::new("load-balancer", id, name, Reported), move |it| Ok(it.balancers.remove(id)));
            if balancer.attachment.is_some() {
                all.add_part("load-balancer-network", name.clone(), move |it| {
                    let balancer = it.balancers.get_mut(id)?;
                    (balancer.attachment, balancer.reserved) = (None, None);
                    balancer.targets.retain(|target| !target.use_private_ip);
                    Ok(())
                });
            }
            for (index, service) in balancer.services.iter().enumerate() {
                all.add_part("listener", format!("{name} {}", service.listen_port), move |it| {
                    Ok(it.balancers.get_mut(id)?.services.remove(index))
                });
            }
            for (index, target) in balancer.targets.iter().enumerate() {
                all.add_part("target", format!("{name} {}", target.servers), move |it| {
                    Ok(it.balancers.get_mut(id)?.targets.remove(index))
                });
            }
        }
    }
}
