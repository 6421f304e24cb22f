use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CloudControllers {
    /// Gives each Node its provider ID, addresses and zone. Left unset, it runs unless a
    /// cloud-controller-manager inside the cluster holds its Lease.
    pub node: Option<bool>,
    /// Deletes the Node of a deleted instance, and taints that of a stopped one. Left unset, it runs unless `node`
    /// is false or a cloud-controller-manager inside the cluster holds its Lease.
    pub lifecycle: Option<bool>,
    /// Gives each Service of type LoadBalancer a load balancer, at the account's expense. Left unset, it runs
    /// unless `node` is false or a cloud-controller-manager inside the cluster holds its Lease.
    pub service: Option<bool>,
    /// Routes each Node's pod range to that Node, so that pods need no overlay network. Off by default.
    pub route: Option<bool>,
    /// Approves a kubelet's request for a serving certificate if all its names and addresses are those of the
    /// Node's instance. Off by default.
    pub serving_certificates: Option<bool>,
    /// Load balancers that exist already and that the cluster's Services may use, by name. They are never deleted.
    /// It also lists the domains for which they may order a certificate from Hetzner.
    #[schemars(length(max = 100))]
    pub allowed_load_balancers: Option<Vec<String>>,
}
