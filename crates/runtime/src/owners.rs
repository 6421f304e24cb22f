//! Owner references.

use capstan_api::meta::{Kinded, Meta, group_of};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};

/// A reference that only keeps an object alive.
pub fn plain<K: Kinded>(owner: &K) -> OwnerReference {
    let kind = owner.dynamic_type();
    OwnerReference {
        api_version: K::api_version(&kind).into(),
        kind: K::kind(&kind).into(),
        name: owner.name().to_owned(),
        uid: owner.meta().uid.clone().unwrap_or_default(),
        ..OwnerReference::default()
    }
}

/// A reference that makes `owner` the controller. It needs `update` on the owner's `finalizers` subresource.
pub fn controller<K: Kinded>(owner: &K) -> OwnerReference {
    OwnerReference { controller: Some(true), block_owner_deletion: Some(true), ..plain(owner) }
}

/// Adds `owner`, in place of a reference to an earlier UID or version of it. A controller displaces any other.
pub fn set(metadata: &mut ObjectMeta, owner: OwnerReference) {
    let owners = metadata.owner_references.get_or_insert_default();
    let is_same = |other: &OwnerReference| {
        other.kind == owner.kind
            && other.name == owner.name
            && group_of(&other.api_version) == group_of(&owner.api_version)
    };
    if owner.controller == Some(true) {
        owners.retain(|other| other.controller != Some(true) || is_same(other));
    }
    match owners.iter().position(is_same) {
        Some(index) => owners[index] = owner,
        None => owners.push(owner),
    }
}

#[cfg(test)]
mod tests {
    use capstan_api::capi::{Cluster, Machine};

    use super::*;

    #[test]
    fn a_restored_owner_replaces_its_old_reference_and_leaves_the_others() {
        let cluster = Cluster::new("prod", Default::default());
        let mut machine = Machine::new("prod", Default::default());
        let mut metadata = ObjectMeta::default();
        set(&mut metadata, controller(&machine));
        set(&mut metadata, plain(&cluster));
        machine.metadata.uid = Some("restored".into());
        set(&mut metadata, controller(&machine));
        assert_eq!(metadata.owner_references, Some(vec![controller(&machine), plain(&cluster)]));
        set(&mut metadata, controller(&cluster));
        assert_eq!(metadata.owner_references, Some(vec![controller(&cluster)]));
    }
}
