//! Images, VM types and keypairs: what a spec names and the account must already have.

use capstan_api::infrastructure::OutscaleImage;
use capstan_api::version::Version;
use serde_json::json;

use super::Outscale;
use super::client::field;
use super::model::{Image, Keypair, VmType};
use crate::{ErrorKind, Result};

pub const GIB: u64 = 1 << 30;
/// By region, the account in which OUTSCALE publishes its Kubernetes images.
const OPEN_SOURCE: [(&str, &str); 3] =
    [("eu-west-2", "671899555720"), ("us-east-2", "852047997530"), ("cloudgouv-eu-west-1", "545146734248")];

impl Outscale {
    pub(super) async fn image(&self, wanted: &OutscaleImage, version: Option<&Version>) -> Result<Image> {
        if wanted.is_open_source() && wanted.name.is_none() {
            let problem = "there is no version to choose the image by, so it needs a name";
            return self.newest_open_source_image(version.ok_or_else(|| ErrorKind::InvalidSpec.with(problem))?).await;
        }
        let (filters, what) = match (&wanted.id, &wanted.name) {
            (Some(id), _) => (json!({"ImageIds": [id]}), id.clone()),
            (None, name) => {
                let owner = match &wanted.owner {
                    Some(owner) => owner,
                    None if wanted.is_open_source() => self.open_source_account()?,
                    None => self.account_id().await?,
                };
                let key = if owner.bytes().all(|byte| byte.is_ascii_digit()) { "AccountIds" } else { "AccountAliases" };
                let name = name.as_deref().unwrap_or_default();
                (json!({"ImageNames": [name], key: [owner]}), format!("{name:?} of the account {owner}"))
            }
        };
        let mut images = self.client.list::<Image>(filters).await?;
        images.retain(|image| wanted.id.as_ref() == Some(&image.id) || wanted.name.as_ref() == Some(&image.image_name));
        let problem = match &images[..] {
            [image] if image.state == "available" => return Ok(image.clone()),
            [image] => format!("the image {what} is {}", image.state),
            [] => format!("there is no image {what}"),
            several => format!("{} images match {what}; give an ID", several.len()),
        };
        Err(ErrorKind::ImageUnavailable.with(problem))
    }

    fn open_source_account(&self) -> Result<&'static str> {
        let region = self.client.region();
        let account = OPEN_SOURCE.into_iter().find(|(known, _)| *known == region).map(|(_, account)| account);
        account.ok_or_else(|| ErrorKind::ImageUnavailable.with(format!("OUTSCALE publishes no images in {region}")))
    }

    /// Their names are like `ubuntu-2204-kubernetes-v1.33.6-2025-11-17`.
    async fn newest_open_source_image(&self, version: &Version) -> Result<Image> {
        let images = self.client.list::<Image>(json!({"AccountIds": [self.open_source_account()?]})).await?;
        let middle = format!("-kubernetes-{version}-");
        let dated = images.iter().filter(|image| image.state == "available").filter_map(|image| {
            let (system, date) = image.image_name.split_once(&middle)?;
            system.starts_with("ubuntu").then_some(((date, system), image))
        });
        let missing = || ErrorKind::ImageUnavailable.with(format!("OUTSCALE has published no image for {version}"));
        dated.max_by_key(|(age, _)| *age).map(|(_, image)| image.clone()).ok_or_else(missing)
    }

    async fn account_id(&self) -> Result<&String> {
        let read = || async { field(&self.client.call("ReadAccounts", json!({})).await?["Accounts"][0], "AccountId") };
        self.account_id.get_or_try_init(read).await
    }

    /// Cores, and bytes of memory.
    pub(super) async fn size_of(&self, vm_type: &str) -> Result<(u64, u64)> {
        if let Some(size) = spelt_size(vm_type) {
            return Ok(size);
        }
        let listed = self.client.list::<VmType>(json!({"VmTypeNames": [vm_type]})).await?;
        let size =
            listed.iter().find(|it| it.id == vm_type).map(|it| (it.vcore_count, (it.memory_size * GIB as f64) as u64));
        size.ok_or_else(|| ErrorKind::TypeUnavailable.with(format!("there is no VM type {vm_type}")))
    }

    pub(super) async fn require_keypair(&self, name: &str) -> Result<()> {
        match self.client.list::<Keypair>(json!({"KeypairNames": [name]})).await?.iter().any(|it| it.id == name) {
            true => Ok(()),
            false => Err(ErrorKind::InvalidSpec.with(format!("there is no keypair {name:?}"))),
        }
    }
}

/// The size that a name such as `tinav6.c4r8p2` spells out.
fn spelt_size(vm_type: &str) -> Option<(u64, u64)> {
    let (generation, size) = vm_type.strip_prefix("tinav")?.split_once(".c")?;
    let (cores, rest) = size.split_once('r')?;
    let (memory, performance) = rest.split_once('p').unwrap_or((rest, "2"));
    let number = |text: &str| text.parse::<u16>().ok().filter(|number| *number > 0).map(u64::from);
    number(generation).and(number(performance)).and(Some((number(cores)?, number(memory)? * GIB)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tina_type_spells_out_its_size() {
        assert_eq!(spelt_size("tinav7.c4r8p1"), Some((4, 8 * GIB)));
        assert_eq!(spelt_size("tinav5.c16r64"), Some((16, 64 * GIB)));
        for name in ["t2.small", "tinav6.c0r8p1", "tinav6.c4r8px", "tinav.c4r8", "tinav6.c4r99999999999999999999"] {
            assert_eq!(spelt_size(name), None, "{name}");
        }
    }
}
