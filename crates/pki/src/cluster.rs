//! The key pairs that a kubeadm cluster is founded on.

use jiff::Timestamp;
use rcgen::PublicKeyData;

use crate::certificate::{self, Bundle};
use crate::{Authority, Error, KeyAlgorithm, KeyPair, Result, der, generate_ca};

pub const DEFAULT_CA_DAYS: u32 = 3650;

/// What one of a cluster's key pairs is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Purpose {
    ClusterCa,
    EtcdCa,
    FrontProxyCa,
    ServiceAccount,
    /// The API server's client certificate for an external etcd. Only the user can supply it.
    EtcdClient,
}

impl Purpose {
    pub const GENERATED: [Self; 4] = [Self::ClusterCa, Self::EtcdCa, Self::FrontProxyCa, Self::ServiceAccount];

    pub fn secret_name(self, cluster: &str) -> String {
        let suffix = match self {
            Self::ClusterCa => "ca",
            Self::EtcdCa => "etcd",
            Self::FrontProxyCa => "proxy",
            Self::ServiceAccount => "sa",
            Self::EtcdClient => "apiserver-etcd-client",
        };
        format!("{cluster}-{suffix}")
    }

    /// Where kubeadm looks for the certificate and the key, below its `certificatesDir`.
    pub fn file_names(self) -> (&'static str, &'static str) {
        match self {
            Self::ClusterCa => ("ca.crt", "ca.key"),
            Self::EtcdCa => ("etcd/ca.crt", "etcd/ca.key"),
            Self::FrontProxyCa => ("front-proxy-ca.crt", "front-proxy-ca.key"),
            Self::ServiceAccount => ("sa.pub", "sa.key"),
            Self::EtcdClient => ("apiserver-etcd-client.crt", "apiserver-etcd-client.key"),
        }
    }

    pub fn generate(self, algorithm: KeyAlgorithm, ca_days: u32, now: Timestamp) -> Result<KeyPair> {
        match self {
            Self::ClusterCa | Self::EtcdCa | Self::FrontProxyCa => generate_ca("kubernetes", algorithm, ca_days, now),
            Self::ServiceAccount => {
                let (key, key_pem) = algorithm.generate()?;
                Ok(KeyPair { cert: der::to_pem("PUBLIC KEY", key.subject_public_key_info()), key: key_pem })
            }
            Self::EtcdClient => Err(Error::NotGenerated),
        }
    }

    /// As [`Self::generate`], with a name that tells a CA from the one that it will stand beside.
    pub fn generate_successor(self, algorithm: KeyAlgorithm, ca_days: u32, now: Timestamp) -> Result<KeyPair> {
        match self {
            Self::ServiceAccount | Self::EtcdClient => self.generate(algorithm, ca_days, now),
            _ => generate_ca(&now.strftime("kubernetes-%Y%m%d%H%M%S").to_string(), algorithm, ca_days, now),
        }
    }

    /// Whether `pair` can serve this purpose. With an external etcd, its CA needs no key.
    pub fn check(self, pair: &KeyPair, external_etcd: bool, now: Timestamp) -> Result<()> {
        match self {
            Self::EtcdCa if external_etcd => Bundle::read(&pair.cert)?.check_any_current(now),
            Self::ClusterCa | Self::EtcdCa | Self::FrontProxyCa => Authority::load(pair, now).map(drop),
            Self::ServiceAccount => check_service_account(pair),
            Self::EtcdClient => {
                let bundle = Bundle::read(&pair.cert)?;
                bundle.check_key(&pair.private_key()?)?;
                certificate::check_current(&certificate::parse(bundle.first())?, now)
            }
        }
    }
}

/// The API server verifies tokens with any public key, certificate or private key in `sa.pub`, whatever its dates.
fn check_service_account(pair: &KeyPair) -> Result<()> {
    let blocks = der::blocks(&pair.cert, "public key")?;
    let key = pair.private_key()?;
    let holds_key = |block: &pem::Pem| match rcgen::KeyPair::try_from(block.contents()) {
        Ok(private) => private.der_bytes() == key.der_bytes(),
        Err(_) => block.contents().windows(key.der_bytes().len()).any(|bytes| bytes == key.der_bytes()),
    };
    if blocks.iter().any(holds_key) { Ok(()) } else { Err(Error::KeyMismatch("public key")) }
}

/// Everything that a control-plane machine is given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterCertificates {
    pub cluster_ca: KeyPair,
    pub etcd_ca: KeyPair,
    pub front_proxy_ca: KeyPair,
    pub service_account: KeyPair,
    /// Set only with an external etcd.
    pub etcd_client: Option<KeyPair>,
}

impl ClusterCertificates {
    pub fn generate(algorithm: KeyAlgorithm, ca_days: u32, now: Timestamp) -> Result<Self> {
        Ok(Self {
            cluster_ca: Purpose::ClusterCa.generate(algorithm, ca_days, now)?,
            etcd_ca: Purpose::EtcdCa.generate(algorithm, ca_days, now)?,
            front_proxy_ca: Purpose::FrontProxyCa.generate(algorithm, ca_days, now)?,
            service_account: Purpose::ServiceAccount.generate(algorithm, ca_days, now)?,
            etcd_client: None,
        })
    }

    pub fn get(&self, purpose: Purpose) -> Option<&KeyPair> {
        match purpose {
            Purpose::ClusterCa => Some(&self.cluster_ca),
            Purpose::EtcdCa => Some(&self.etcd_ca),
            Purpose::FrontProxyCa => Some(&self.front_proxy_ca),
            Purpose::ServiceAccount => Some(&self.service_account),
            Purpose::EtcdClient => self.etcd_client.as_ref(),
        }
    }
}
