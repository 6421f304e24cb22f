//! Making, repairing and deleting a machine's server.

use std::slice;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capstan_api::infrastructure::{CapstanMachineSpec, HetznerMachine};
use serde_json::{Value, json};

use super::client::unless;
use super::labels;
use super::network::Attach;
use super::server::{ADDRESS, Server, VOLUME, VOLUMES};
use super::{Hetzner, Id};
use crate::names::{host_name, label};
use crate::user_data::{self, Form};
use crate::{Error, ErrorKind, Instance, InstanceRequest, Result, wait};

const USER_DATA_LIMIT: usize = 32 * 1024;

/// What a request comes to, once all that it names has been found.
pub struct Design {
    image: Id,
    user_data: String,
    attach: Attach,
}

pub fn settings(spec: &CapstanMachineSpec) -> Result<&HetznerMachine> {
    spec.hetzner.as_ref().ok_or_else(|| ErrorKind::InvalidSpec.with("the cluster needs spec.hetzner on its machines"))
}

/// The API carries only text. cloud-init's Hetzner data source decodes base64, and then unpacks gzip.
fn encode(form: Form<'_>) -> Option<String> {
    match form {
        Form::Plain(data) => str::from_utf8(data).ok().map(str::to_owned),
        Form::Gzip(data) => Some(BASE64_STANDARD.encode(data)),
    }
}

fn as_sold_out(error: Error) -> Error {
    if error.has_code("resource_unavailable") { Error { kind: ErrorKind::TypeUnavailable, ..error } } else { error }
}

impl Hetzner {
    pub(super) async fn server(&self, machine: &str) -> Result<Option<Server>> {
        Ok(self.client.labelled(&self.owner.machine_selector(machine)).await?.pop())
    }

    pub(super) async fn describe(&self, server: &Server) -> Result<Instance> {
        Ok(server.as_instance(&self.owner, self.network_for_addresses(slice::from_ref(server)).await?))
    }

    pub(super) async fn design(&self, request: &InstanceRequest<'_>) -> Result<Design> {
        let (settings, location) = (settings(request.spec)?, request.failure_domain.unwrap_or(self.location()));
        let user_data = user_data::fit(request, USER_DATA_LIMIT, encode)?;
        let (zone, server_type) = (self.zone_of(location).await?, self.server_type(settings.server_type()).await?);
        server_type.require_in(location)?;
        if let Err(sold_out) = server_type.require_in_stock(location)
            && self.server(request.machine).await?.is_none()
        {
            return Err(sold_out);
        }
        let image = self.image(settings.image.as_ref(), request.kubernetes_version.as_ref(), &server_type).await?;
        self.require_ssh_keys(settings).await?;
        let (subnet, address) = (self.settings.subnet(), settings.private_ip.as_ref().and_then(|ip| ip.parse().ok()));
        let mut network = self.network().await?;
        if network.require_room(&zone, subnet, address).is_err() {
            network = self.require_network(self.read_network().await?)?;
            network.require_room(&zone, subnet, address)?;
        }
        Ok(Design { image, user_data, attach: network.attach(subnet, address) })
    }

    /// Takes the server through whichever steps it has not had.
    pub(super) async fn launch(&self, request: &InstanceRequest<'_>) -> Result<Server> {
        let Design { image, user_data, attach } = self.design(request).await?;
        let mut server = match self.server(request.machine).await? {
            Some(server) => server,
            None => self.create_server(request, image, user_data, attach).await?,
        };
        let (id, name) = (server.id, server.name.clone());
        let pending = || ErrorKind::Pending.with(format!("Waiting for Hetzner to set up the server {name}"));
        if server.address(Some(attach.network)).is_none() {
            if server.locked || server.status == "initializing" {
                return Err(pending());
            }
            self.attach_server(id, attach).await?;
            server = self.client.reread(id).await?;
        }
        let address = server.address(Some(attach.network)).ok_or_else(pending)?;
        if server.labels.insert(ADDRESS.to_owned(), address.to_string()).is_none() {
            self.client.relabel::<Server>(id, &server.labels).await?;
        }
        if server.status == "running" {
            return Ok(server);
        }
        wait::until(&format!("the server {name} to start"), || self.once_running(id)).await
    }

    /// Hetzner sometimes makes a server and fails to start it.
    async fn once_running(&self, id: Id) -> Result<Option<Server>> {
        let server = self.client.reread::<Server>(id).await?;
        if server.status == "off" && !server.locked {
            self.client.begin_action::<Server>(id, "poweron", None).await?;
        }
        Ok(Some(server).filter(|server| server.status == "running"))
    }

    async fn create_server(
        &self,
        request: &InstanceRequest<'_>,
        image: Id,
        user_data: String,
        attach: Attach,
    ) -> Result<Server> {
        let (settings, location) = (settings(request.spec)?, request.failure_domain.unwrap_or(self.location()));
        let volumes = self.ensure_volumes(request.machine, settings, location).await?;
        let mut labels = self.owner.machine_labels(request.machine);
        labels.extend(request.control_plane.then(|| (label::CONTROL_PLANE.to_owned(), "true".to_owned())));
        labels::write_ids(&mut labels, VOLUMES, volumes.iter().copied());
        let mut body = json!({
            "name": host_name(&self.owner.cluster_id, request.machine),
            "server_type": settings.server_type(),
            "image": image.to_string(),
            "location": location,
            "labels": labels,
            "user_data": user_data,
            "ssh_keys": settings.ssh_keys.as_deref().unwrap_or_default(),
            "volumes": volumes,
            "public_net": {
                "enable_ipv4": settings.public_ipv4.unwrap_or(true),
                "enable_ipv6": settings.public_ipv6.unwrap_or(true),
            },
            "networks": attach.at_creation().as_slice(),
            // It must not boot before it has its private address.
            "start_after_create": attach.at_creation().is_some(),
        });
        let mut turn = None;
        if let Some(group) = &settings.placement_group {
            turn = Some(self.placement_turn.lock().await);
            body["placement_group"] = Value::from(self.placement_group(group).await?);
        }
        let (server, mut actions) = self.client.begin::<Server>(&body).await.map_err(as_sold_out)?;
        drop(turn);
        actions.retain(|action| action.command != "start_server");
        self.client.finish(actions).await.map_err(as_sold_out)?;
        self.client.reread(server.id).await
    }

    async fn attach_server(&self, id: Id, attach: Attach) -> Result<()> {
        unless("server_already_attached", self.client.act::<Server>(id, "attach_to_network", &json!(attach)).await)
    }

    pub(super) async fn repair_server(&self, request: &InstanceRequest<'_>, instance: &Instance) -> Result<()> {
        let wanted = settings(request.spec)?.volumes.as_ref().map_or(0, Vec::len);
        let lacks_volume = instance.resources.iter().filter(|resource| resource.kind == VOLUME).count() < wanted;
        if instance.internal_ip.is_some() && !lacks_volume {
            return Ok(());
        }
        let Some(server) = self.server(request.machine).await? else { return Ok(()) };
        let network = self.require_network(self.read_network().await?)?;
        if server.address(Some(network.id)).is_none() {
            let address = server.labels.get(ADDRESS).and_then(|address| address.parse().ok());
            self.attach_server(server.id, network.attach(self.settings.subnet(), address)).await?;
        }
        self.attach_volumes(&server).await
    }

    /// Deletes the servers and volumes that `selector` finds, and the placement groups that are then empty.
    pub(super) async fn delete_machines(&self, selector: &str) -> Result<()> {
        for server in self.client.labelled::<Server>(selector).await? {
            self.client.delete::<Server>(server.id).await?;
        }
        self.delete_volumes(selector).await?;
        self.delete_empty_groups().await
    }
}
