//! Partitions and file systems.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_unset;

/// Disks to prepare on the first boot.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DiskSetup {
    /// Disks to partition.
    #[schemars(length(max = 100))]
    pub partitions: Vec<Partition>,
    /// File systems to create.
    #[schemars(length(max = 100))]
    pub filesystems: Vec<Filesystem>,
}

/// One disk's partition table. Set `layout` or `diskLayout`.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Partition {
    /// The disk, such as `/dev/sdb`.
    #[serde_with(skip_apply)]
    #[schemars(length(min = 1, max = 256))]
    pub device: String,
    /// True makes one partition of the whole disk, and false makes none.
    pub layout: Option<bool>,
    /// Whether to go ahead on a disk that is in use, destroying its data.
    pub overwrite: Option<bool>,
    /// The kind of table. cloud-init's default is `mbr`; Ignition has only `gpt`.
    pub table_type: Option<TableType>,
    /// The partitions in order. Together they may take up to 100 per cent.
    #[schemars(length(max = 100))]
    pub disk_layout: Vec<PartitionSpec>,
}

/// A kind of partition table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TableType {
    Mbr,
    Gpt,
}

/// One partition.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PartitionSpec {
    /// Its share of the disk.
    #[serde_with(skip_apply)]
    #[schemars(range(min = 1, max = 100))]
    pub percentage: i32,
    /// `Linux`, `LinuxSwap`, `LinuxRAID`, `LVM`, `Fat32`, `NTFS`, `LinuxExtended`, or a GPT type's GUID.
    #[schemars(length(min = 1, max = 36))]
    pub partition_type: Option<String>,
}

/// A file system to create.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Filesystem {
    /// The disk or partition.
    #[serde_with(skip_apply)]
    #[schemars(length(min = 1, max = 256))]
    pub device: String,
    /// The type, such as `ext4`.
    #[serde_with(skip_apply)]
    #[schemars(length(min = 1, max = 128))]
    pub filesystem: String,
    /// Its label.
    #[schemars(length(min = 1, max = 512))]
    pub label: Option<String>,
    /// Which partition of the device: a number, `auto`, `any` or `none`. Not for Ignition.
    #[schemars(length(min = 1, max = 128))]
    pub partition: Option<String>,
    /// Whether to replace a file system that is there, destroying its data.
    pub overwrite: Option<bool>,
    /// A type of file system that may be replaced when `partition` is `auto` or `any`. Not for Ignition.
    #[serde(rename = "replaceFS")]
    #[schemars(length(min = 1, max = 128))]
    pub replace_fs: Option<String>,
    /// More arguments for `mkfs`.
    #[schemars(length(max = 100), inner(length(min = 1, max = 256)))]
    pub extra_opts: Vec<String>,
}
