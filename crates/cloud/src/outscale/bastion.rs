//! The bastion. It holds nothing, so it is replaced when its settings change or it has gone.

use capstan_api::infrastructure::{CloudResource, OutscaleBastion, OutscaleSubnetRole};
use serde_json::json;

use super::Outscale;
use super::firewall::{BASTION, Groups};
use super::model::{Subnet, Vm};
use super::tags::{AUTO_ATTACH, SETTINGS};
use super::vms::encode_user_data;
use crate::names::digest;
use crate::{ErrorKind, Result, resource};

impl Outscale {
    pub(super) async fn check_bastion(&self, bastion: &OutscaleBastion) -> Result<String> {
        self.size_of(bastion.vm_type()).await?;
        for name in &bastion.ssh_keys {
            self.require_keypair(name).await?;
        }
        Ok(self.image(&bastion.image, None).await?.id)
    }

    pub(super) async fn ensure_bastion(
        &self,
        subnets: &[Subnet],
        groups: &Groups,
        record: &mut Vec<CloudResource>,
    ) -> Result<()> {
        // The group comes first and goes last, so without it there is nothing to look for.
        let Some(group) = groups.get(BASTION) else { return Ok(()) };
        let vms = self.serving::<Vm>(BASTION).await?;
        let Some(bastion) = &self.settings.bastion else {
            self.terminate(&vms).await?;
            self.release_ip(BASTION).await?;
            return self.client.delete(group).await;
        };
        let image = &bastion.image;
        let owner = if image.is_open_source() { Some("open source") } else { image.owner.as_deref() };
        let settings =
            digest(&json!([bastion.type_, image.id, image.name, owner, bastion.ssh_keys.first()]).to_string());
        let ip = self.search_ip(BASTION).await?.or_create().await?;
        let tags = self.tags_for(BASTION).with_role(BASTION).with(SETTINGS, &settings).with(AUTO_ATTACH, &ip.public_ip);
        let vm = match vms.iter().find(|vm| vm.tags.mark(SETTINGS) == Some(&settings) && !vm.is_leaving()) {
            Some(vm) => self.tagged(vm.clone(), tags).await?,
            None => {
                let image = self.check_bastion(bastion).await?;
                let subnet = self.with_role(subnets, OutscaleSubnetRole::Public).into_iter().next();
                let subnet =
                    subnet.ok_or_else(|| ErrorKind::InvalidSpec.with("there is no public subnet for the bastion"))?;
                self.terminate(&vms).await?;
                let body = json!({
                    "ImageId": image, "VmType": bastion.vm_type(), "KeypairName": bastion.ssh_keys.first(),
                    "SubnetId": subnet.id,
                    "SecurityGroupIds": [group.id], "UserData": encode_user_data(&tags, b""),
                });
                self.launch(body, tags).await?
            }
        };
        record.extend([
            resource("bastion", &vm.id),
            resource("bastion-address", &ip.public_ip),
            resource("public-ip", &ip.id),
        ]);
        self.relink(&vm, &ip).await
    }
}
