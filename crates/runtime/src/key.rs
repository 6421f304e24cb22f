use std::fmt;

use capstan_api::contract::CORE_GROUP;
use capstan_api::meta::Meta;
use kube::Resource;

const CLUSTER: &str = "Cluster";

/// An object's namespace and name. The namespace is empty for a cluster-scoped object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub fn of(object: &impl Resource) -> Self {
        Self::new(object.ns(), object.name())
    }

    /// The Cluster that an object of this kind is, is labelled with, or is owned by.
    pub(crate) fn cluster_around(kind: &str, object: &impl Resource) -> Option<Self> {
        if kind == CLUSTER {
            return Some(Self::of(object));
        }
        Self::cluster_of(object).or_else(|| Some(Self::new(object.ns(), &object.owner(CORE_GROUP, CLUSTER)?.name)))
    }

    /// The Cluster that the object's label names.
    pub fn cluster_of(object: &impl Resource) -> Option<Self> {
        Some(Self::new(object.ns(), object.cluster_name()?))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
