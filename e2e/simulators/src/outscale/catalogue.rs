//! What every account starts with: subregions, VM types, images and a keypair.

use serde_json::json;

use super::state::{ACCOUNT, IMAGE, KEYPAIR, REGION, SUBREGION, State, VM_TYPE};

/// The account has an image of this name, and so have two other accounts.
pub const IMAGE_NAME: &str = "node";
pub const OWN_IMAGE: &str = "ami-0000000a";
/// Published by the account with the alias `Outscale`.
pub const VENDOR_IMAGE: &str = "ami-0000000b";
const STRANGERS_IMAGE: &str = "ami-0000000c";
const STRANGER: &str = "999999999999";
/// The account that publishes OUTSCALE's Kubernetes images in this region.
const OPEN_SOURCE: &str = "671899555720";
pub const KEYPAIR_NAME: &str = "operations";
pub const IMAGE_GIB: u16 = 10;

impl State {
    pub(super) fn stock_catalogue(&mut self) {
        for letter in ['a', 'b', 'c'] {
            let name = format!("{REGION}{letter}");
            self.add(SUBREGION, json!({"SubregionName": name, "RegionName": REGION, "State": "available"}));
        }
        for (name, cores, memory, gpus) in
            [("t2.small", 1, 2.0, 0), ("m4.large", 2, 8.0, 0), ("p3.2xlarge", 8, 61.0, 1)]
        {
            self.add(VM_TYPE, json!({"VmTypeName": name, "VcoreCount": cores, "MemorySize": memory, "Gpu": gpus}));
        }
        for (id, name, account, alias) in [
            (STRANGERS_IMAGE, IMAGE_NAME, STRANGER, ""),
            (VENDOR_IMAGE, IMAGE_NAME, "000000000001", "Outscale"),
            (OWN_IMAGE, IMAGE_NAME, ACCOUNT, ""),
            ("ami-00000010", "ubuntu-2204-kubernetes-v1.34.3-2025-12-15", OPEN_SOURCE, ""),
            ("ami-00000011", "ubuntu-2204-kubernetes-v1.34.3-2026-01-12", OPEN_SOURCE, ""),
            ("ami-00000012", "ubuntu-2204-kubernetes-v1.34.30-2026-09-14", OPEN_SOURCE, ""),
            ("ami-00000013", "ubuntu-2204-kubernetes-v1.34.3-2026-02-09", STRANGER, ""),
        ] {
            let root = json!({"DeviceName": "/dev/sda1", "Bsu": {"VolumeSize": IMAGE_GIB, "VolumeType": "standard"}});
            let image = json!({
                "ImageId": id, "ImageName": name, "AccountId": account, "AccountAlias": alias,
                "State": "available",
                "Architecture": "x86_64", "RootDeviceName": "/dev/sda1", "BlockDeviceMappings": [root],
            });
            self.add(IMAGE, image);
        }
        self.add(KEYPAIR, json!({"KeypairName": KEYPAIR_NAME, "KeypairType": "ssh-ed25519"}));
    }

    /// The catalogue lists only the types that are named as AWS's are. The others spell out their size.
    pub(super) fn offers(&self, vm_type: &str) -> bool {
        let numbers = vm_type.strip_prefix("tinav").and_then(|rest| {
            let (generation, rest) = rest.split_once(".c")?;
            let (cores, rest) = rest.split_once('r')?;
            let (memory, performance) = rest.split_once('p').unwrap_or((rest, "2"));
            Some([generation, cores, memory, performance].map(|number| number.parse().unwrap_or(0u32)))
        });
        matches!(numbers, Some([1..=7, 1..=78, 1..=1039, 1..=3])) || self.get(VM_TYPE, vm_type).is_ok()
    }
}
