//! The two families of the four kubeadm-shaped kinds, which have the same fields under other names.
//!
//! [`Conventions`] lists all else in which they differ. Other code asks that, and never which family it has.

mod member;

use kube::api::ApiResource;

pub use self::member::{Config, ControlPlane, Member};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Family {
    #[default]
    Capstan,
    /// Upstream's kinds. What is stored of them is at every moment something that upstream can carry on from.
    Kubeadm,
}

pub struct Conventions {
    /// clusterctl's name for the providers of ours that serve it.
    pub provider: &'static str,
    /// On a control plane.
    pub finalizer: &'static str,
    /// Whether any difference of spelling between a config and the spec makes its machine outdated.
    pub compares_exactly: bool,
    /// Whether we go beyond upstream where no field asks for it: in replacing, staging and draining machines, in keyless
    /// joins, in defragmenting etcd and in copying Secrets.
    pub acts_unasked: bool,
    /// Whether another program may have been in charge between any two passes, or may be after the next.
    pub is_shared: bool,
    /// Whether a config's spec has the join token of its data.
    pub has_token_in_spec: bool,
    pub has_deprecated_status: bool,
    /// The names under which a machine's objects are applied. Without them, an annotation says what is ours.
    pub managers: Option<Managers>,
}

#[derive(Clone, Copy)]
pub struct Managers {
    /// For the whole Machine, and the specs of its config and infrastructure.
    pub main: &'static str,
    /// For the labels and annotations of those two.
    pub metadata: &'static str,
}

const CAPSTAN: Conventions = Conventions {
    provider: "capstan",
    finalizer: "control-plane.capstan.cluster.x-k8s.io/machines",
    compares_exactly: false,
    acts_unasked: true,
    is_shared: false,
    has_token_in_spec: false,
    has_deprecated_status: false,
    managers: None,
};

const KUBEADM: Conventions = Conventions {
    provider: "capstan-kubeadm",
    finalizer: "kubeadm.controlplane.cluster.x-k8s.io",
    compares_exactly: true,
    acts_unasked: false,
    is_shared: true,
    has_token_in_spec: true,
    has_deprecated_status: true,
    managers: Some(Managers { main: "capi-kubeadmcontrolplane", metadata: "capi-kubeadmcontrolplane-metadata" }),
};

impl Family {
    pub fn of_kind(kind: &str) -> Option<Self> {
        [Self::Capstan, Self::Kubeadm].into_iter().find(|family| kind.starts_with(family.prefix()))
    }

    /// What its kinds' names begin with.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Capstan => "Capstan",
            Self::Kubeadm => "Kubeadm",
        }
    }

    pub fn conventions(self) -> &'static Conventions {
        match self {
            Self::Capstan => &CAPSTAN,
            Self::Kubeadm => &KUBEADM,
        }
    }

    /// This family's counterpart of one of Capstan's four kinds.
    pub fn resource<K: kube::Resource<DynamicType = ()>>(self) -> ApiResource {
        let ours = ApiResource::erase::<K>(&());
        ApiResource { kind: self.rename(&ours.kind), plural: self.rename(&ours.plural), ..ours }
    }

    /// Puts this family's names for Capstan's in a text.
    pub fn rename(self, text: &str) -> String {
        let mut text = text.to_owned();
        for shape in ["Config", "ControlPlane"] {
            let ours = format!("{}{shape}", Self::Capstan.prefix());
            let theirs = format!("{}{shape}", self.prefix());
            text = text.replace(&ours, &theirs).replace(&ours.to_lowercase(), &theirs.to_lowercase());
        }
        text
    }
}

impl std::str::FromStr for Family {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "capstan" => Ok(Self::Capstan),
            "kubeadm" => Ok(Self::Kubeadm),
            _ => Err("expected capstan or kubeadm"),
        }
    }
}
