//! What the first machine writes to the store. Whoever has its user data can write there too, so none of it is quoted.

use std::fmt;

use jiff::SignedDuration;

/// A machine that waits reports every half minute.
const RECENT: SignedDuration = SignedDuration::from_mins(2);

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Report {
    /// There is none, or it is too old to say that the machine is still there.
    #[default]
    Silent,
    Unpacked,
    Failed(Stage),
    /// The store does not answer, for this reason.
    Unknown(String),
}

/// How far the machine's script came.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Preflight,
    Download,
    Decrypt,
    Checksum,
    Image,
    Tool,
    Unpack,
    Etcd,
    Other,
}

impl Report {
    pub fn parse(text: &str, age: SignedDuration, sha256: &str) -> Self {
        match text.split_once(' ') {
            Some(("unpacked", sum)) if sum == sha256 && age <= RECENT => Self::Unpacked,
            Some(("failed", stage)) => Self::Failed(match stage {
                "preflight" => Stage::Preflight,
                "download" => Stage::Download,
                "decrypt" => Stage::Decrypt,
                "checksum" => Stage::Checksum,
                "image" => Stage::Image,
                "tool" => Stage::Tool,
                "unpack" => Stage::Unpack,
                "etcd" => Stage::Etcd,
                _ => Stage::Other,
            }),
            _ => Self::Silent,
        }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Preflight => "failed kubeadm's preflight checks; see its boot log",
            Self::Download => {
                "could not download the snapshot; if the link had expired, raise spec.linkLifetimeSeconds"
            }
            Self::Decrypt => "could not decrypt the snapshot, which takes openssl; see its boot log",
            Self::Checksum => "downloaded something that does not match the snapshot's checksum",
            Self::Image => "could not get the image to unpack with, which takes ctr or crictl; see its boot log",
            Self::Tool => {
                "has no tool that can restore in its etcd image; set spec.toolImage to registry.k8s.io/etcd:3.6.5-0"
            }
            Self::Unpack => "could not unpack the snapshot; see its boot log",
            Self::Etcd => "could not start its etcd on the snapshot's data; see its boot log",
            Self::Other => "has given up; see its boot log",
        })
    }
}
