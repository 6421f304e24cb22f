//! What machines and the bastion have in common: making, finding and ending a VM, and its public IP.

use base64::prelude::*;
use serde_json::{Value, json};

use super::Outscale;
use super::client::field;
use super::egress::MOST_TOKENS;
use super::model::{PublicIp, Resource, Tags, Vm};
use super::tags::{self, AUTO_ATTACH, PURPOSE};
use crate::names::digest;
use crate::{ErrorKind, Result, wait};

/// User data as the API takes it. The cloud turns the section in front into tags, and hides it from the guest.
pub fn encode_user_data(tags: &Tags, for_guest: &[u8]) -> String {
    let lines: String = tags.at_launch().map(|(key, value)| format!("tags.{key}={value}\n")).collect();
    let section = format!(
        "-----BEGIN OUTSCALE SECTION-----\nfilter_private_section=true\n{lines}-----END OUTSCALE SECTION-----\n"
    );
    BASE64_STANDARD.encode([section.as_bytes(), for_guest].concat())
}

impl Outscale {
    /// The cluster's resources of a kind that have this purpose.
    pub(super) async fn serving<T: Resource>(&self, purpose: &str) -> Result<Vec<T>> {
        let mut found = self.client.list::<T>(tags::filter(PURPOSE, purpose)).await?;
        found.retain(|resource| self.serves(resource, purpose));
        Ok(found)
    }

    /// The token covers a request that is sent twice. A later one may differ, and by then the tags find the VM.
    pub(super) async fn launch(&self, mut body: Value, tags: Tags) -> Result<Vm> {
        let fingerprint = digest(&body.to_string());
        for attempt in 0..MOST_TOKENS {
            body["ClientToken"] = format!("{fingerprint:.48}-{attempt}").into();
            let vms = field::<Vec<Vm>>(&self.client.traced("CreateVms", &body, None).await?, "Vms")?;
            if let Some(vm) = vms.into_iter().find(|vm| !vm.is_leaving()) {
                return self.tagged(vm, tags).await;
            }
        }
        Err(ErrorKind::Refused.with(format!("the VM has been terminated {MOST_TOKENS} times")))
    }

    pub(super) async fn tagged(&self, mut vm: Vm, tags: Tags) -> Result<Vm> {
        self.ensure_tags(&vm, tags.clone()).await?;
        vm.tags.0.extend(tags.0);
        Ok(vm)
    }

    /// Returns once they are gone.
    pub(super) async fn terminate(&self, vms: &[Vm]) -> Result<()> {
        let live: Vec<_> = vms.iter().filter(|vm| !vm.is_leaving()).map(Vm::id).collect();
        if !live.is_empty() {
            self.client.remove("DeleteVms", json!({"VmIds": live})).await?;
        }
        let ids: Vec<_> = vms.iter().map(Vm::id).collect();
        if ids.is_empty() {
            return Ok(());
        }
        let look = || async { Ok(self.client.list::<Vm>(json!({"VmIds": ids})).await?.is_empty().then_some(())) };
        wait::until(&format!("{:.200} to terminate", ids.join(", ")), look).await
    }

    /// Links `ip` to a running VM that has no public IP.
    pub(super) async fn relink(&self, vm: &Vm, ip: &PublicIp) -> Result<()> {
        self.ensure_tags(vm, Tags::default().with(AUTO_ATTACH, &ip.public_ip)).await?;
        if vm.state == "running" && vm.public_ip.is_empty() && ip.link_public_ip_id.is_empty() {
            self.client.call("LinkPublicIp", json!({"PublicIpId": ip.id, "VmId": vm.id})).await?;
        }
        Ok(())
    }

    /// Releases the public IP that has this purpose, even one that an interrupted attempt left untagged.
    pub(super) async fn release_ip(&self, purpose: &str) -> Result<()> {
        let found = self.search_ip(purpose).await?.found;
        if let Some(ip) = found {
            self.bar_from_api(&ip).await?;
            self.client.delete(&ip).await?;
        }
        Ok(())
    }
}
