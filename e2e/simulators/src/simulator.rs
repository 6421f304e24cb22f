//! What each backend implements for the tests that all backends share.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;

use crate::Host;
use crate::world::World;

/// The name that the `Unknown` samples ask for, and that a condition must therefore quote.
pub const UNKNOWN: &str = "no-such-thing";

pub type Strings = BTreeMap<String, String>;

pub fn strings<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Strings {
    pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}

/// A backend. Each module has one as its constant `CLOUD`.
#[derive(Clone, Copy)]
pub struct Cloud {
    /// Its key in a spec, such as `hetzner`.
    pub name: &'static str,
    /// Makes an empty account, and [serves](Host::serve) its API.
    pub open: fn(Arc<Host>) -> Result<Arc<dyn Simulator>>,
}

/// One account, seen from behind its API. Nothing here is logged as a call, or meets a fault.
pub trait Simulator: Any + Send + Sync {
    /// The data of a credentials Secret, endpoint included.
    fn credentials(&self) -> Strings;

    /// Well-formed credentials for the same endpoint, which it refuses.
    fn wrong_credentials(&self) -> Strings;

    /// What goes under the backend's key in a CapstanCluster's spec. Whatever a user would have made first is made
    /// now, and is in the inventory from then on.
    fn cluster_spec(&self, sample: ClusterSample) -> Result<Value>;

    /// The same for a CapstanMachine, or nothing if the backend has no such notion.
    fn machine_spec(&self, sample: MachineSample) -> Result<Option<Value>>;

    /// The variables that the backend's templates need, beyond those that clusterctl sets from its flags.
    fn template_variables(&self) -> Strings;

    /// Every live resource, link and rule. The catalogue of images, offerings and zones is not in it.
    fn inventory(&self) -> Result<Vec<Item>>;

    /// Removes an item, with whatever cannot exist without it.
    fn remove(&self, item: &Item) -> Result<()>;

    fn stop_instance(&self, provider_id: &str) -> Result<()>;

    fn delete_instance(&self, provider_id: &str) -> Result<()>;

    /// Each call after which a crash leaves a resource that nothing can find again, with that item's kind.
    fn leaks(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    /// Sets a quota of instances. False if the API shows none.
    fn limit_instances(&self, _most: usize) -> Result<bool> {
        Ok(false)
    }

    /// The limit that the API enforces, if any.
    fn rate_limit(&self) -> Option<RateLimit>;

    /// The account's network as it is now. The data plane asks twice a second.
    fn world(&self) -> Result<World>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClusterSample {
    Minimal,
    /// Makes every kind of resource that the backend can.
    Full,
    /// Uses a network that the user made.
    BroughtNetwork,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MachineSample {
    /// Fits any cluster sample.
    Minimal,
    /// Makes every kind of resource that the backend can. It fits [`ClusterSample::Full`], any number of times.
    Full,
    UnknownImage,
    UnknownOffering,
}

/// A resource, or a link or rule within one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Item {
    /// [`Item::INSTANCE`], or any other word, such as `subnet` or `firewall-rule`.
    pub kind: &'static str,
    /// Unique within the kind.
    pub id: String,
    /// What it is for, in words that stay the same when it is made again. It may be empty.
    pub name: String,
    pub loss: Loss,
}

impl Item {
    pub const INSTANCE: &str = "instance";

    pub fn new(kind: &'static str, id: impl ToString, name: impl ToString, loss: Loss) -> Self {
        Self { kind, id: id.to_string(), name: name.to_string(), loss }
    }
}

/// What must follow when an item is removed behind the provider's back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    /// An item of the same kind and name comes back.
    Repaired,
    /// A condition says so, and it is never made again.
    Reported,
    /// The cloud refuses to remove it while it is in use, or it is the user's.
    Impossible,
}

/// A bucket of `burst` requests that refills steadily.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateLimit {
    pub burst: u32,
    pub per_hour: u32,
}
