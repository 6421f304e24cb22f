//! Why a config has no usable data. Each blocker is a condition's reason and message.

use capstan_runtime::certificates::Unavailable;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Blocker {
    #[error("the Cluster {0} does not exist")]
    NoCluster(String),
    #[error("waiting for the Cluster's infrastructure to be provisioned")]
    Infrastructure,
    #[error("waiting for the control plane to be initialized")]
    ControlPlane,
    #[error("waiting for the control plane to be initialized; the Machine {0} started first")]
    Started(String),
    #[error("spec.capstan.restore waits until the control-plane Machine {0} is gone")]
    OldMember(String),
    #[error("waiting for the Cluster's spec.controlPlaneEndpoint")]
    Endpoint,
    #[error("the owner is being deleted or no longer refers to this config")]
    NotNeeded,
    #[error("spec.{field} needs the Secret {secret}, which does not exist")]
    NoSecret { field: String, secret: String },
    #[error("spec.{field} needs the key {key:?}, which the Secret {secret} does not have")]
    NoSecretKey { field: String, secret: String, key: String },
    #[error("{0}")]
    Certificates(Unavailable),
    #[error("the Machine or MachinePool has no Kubernetes version, which decides the form of kubeadm's configuration")]
    NoVersion,
    #[error(
        "kubeadm {machine} cannot join a control plane at {control_plane}, which is an older minor version. To try \
         anyway, annotate the MachineDeployment or MachineSet with \
         machineset.cluster.x-k8s.io/skip-preflight-checks=KubeadmVersionSkew"
    )]
    VersionSkew { machine: String, control_plane: String },
    #[error("{0}")]
    InvalidSpec(String),
    #[error("a Secret named {0} exists and is not this cluster's bootstrap data")]
    NameTaken(String),
    #[error(
        "the Secret {0} is gone, and a Machine's data is never made twice. Replace the Machine if it has not booted"
    )]
    DataLost(String),
    #[error("{0}")]
    RequestFailed(String),
}

impl Blocker {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NoCluster(_) => "WaitingForCluster",
            Self::Infrastructure => "WaitingForClusterInfrastructure",
            Self::ControlPlane | Self::Started(_) => "WaitingForControlPlaneInitialized",
            Self::OldMember(_) => "WaitingForOldControlPlane",
            Self::Endpoint => "WaitingForControlPlaneEndpoint",
            Self::NotNeeded => "NotNeeded",
            Self::NoSecret { .. } => "SecretNotFound",
            Self::NoSecretKey { .. } => "SecretKeyNotFound",
            Self::Certificates(Unavailable::Missing { .. }) => "CertificatesNotFound",
            Self::Certificates(Unavailable::Invalid { .. }) => "CertificatesInvalid",
            Self::NoVersion => "VersionNotSet",
            Self::VersionSkew { .. } => "KubeadmVersionSkew",
            Self::InvalidSpec(_) => "InvalidSpec",
            Self::NameTaken(_) => "DataSecretNameTaken",
            Self::DataLost(_) => "DataSecretLost",
            Self::RequestFailed(_) => "RequestFailed",
        }
    }

    /// Whether this is more than the ordinary order of things.
    pub fn needs_attention(&self) -> bool {
        use Blocker::*;
        !matches!(
            self,
            NoCluster(_) | Infrastructure | ControlPlane | Started(_) | Endpoint | NotNeeded | RequestFailed(_)
        )
    }

    /// The Secret whose change may end the wait.
    pub fn secret(&self) -> Option<&str> {
        match self {
            Self::NoSecret { secret, .. }
            | Self::NoSecretKey { secret, .. }
            | Self::Certificates(Unavailable::Missing { secret } | Unavailable::Invalid { secret, .. })
            | Self::NameTaken(secret)
            | Self::DataLost(secret) => Some(secret),
            _ => None,
        }
    }
}
