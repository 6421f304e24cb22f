//! Deployments that fail.
//!
//! By default a user may not expunge. A destroyed VM is then out of sight, and still holds its name for a day or two. So
//! a failed one is left in sight, as the record of its attempt, until a later one runs or the machine is deleted.

use capstan_api::infrastructure::CloudStackMachine;

use super::CloudStack;
use super::model::Vm;
use crate::{Error, ErrorKind, Result};

const FAILURE: &str = "capstan.cluster.x-k8s.io/failure";
/// Each holds an address of the network.
const MOST_ATTEMPTS: usize = 5;

impl Vm {
    /// Why its deployment failed.
    pub fn failure(&self) -> Option<&str> {
        self.tags.get(FAILURE)
    }
}

pub fn causes(vms: &[Vm]) -> Vec<&str> {
    vms.iter().filter_map(Vm::failure).collect()
}

pub fn require_another_attempt(causes: &[&str], settings: &CloudStackMachine) -> Result<()> {
    // A failed VM keeps its address too.
    let most = if settings.has_fixed_address() { 1 } else { MOST_ATTEMPTS };
    match causes.first() {
        Some(cause) if causes.len() >= most => {
            Err(ErrorKind::Refused.with(format!("{cause}. No attempt is left; to try again, delete the Machine")))
        }
        _ => Ok(()),
    }
}

impl CloudStack {
    /// Makes way for the next attempt.
    pub(super) async fn set_aside(&self, vm: Vm, failure: &Error) -> Result<()> {
        if vm.is_destroyed() {
            return self.destroy(vm).await;
        }
        if self.try_to_expunge(&vm, false).await? {
            return Ok(());
        }
        // A tag holds 255 characters.
        self.tag(vm.holder(), &[(FAILURE, &format!("{:.255}", failure.message))]).await
    }
}
