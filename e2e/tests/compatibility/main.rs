//! Capstan's kinds beside upstream's: the same schemas, the same manifests accepted, and the same `v1beta1`.
#![cfg(test)]

mod conversion;
mod corpus;
mod schemas;
mod v1beta1;

use std::fs;
use std::sync::LazyLock;

use anyhow::Result;
use capstan_lab::processes::{Management, Provider, Sandbox, parse_yaml};
use capstan_lab::tools;
use serde_json::Value;

/// Our two kubeadm providers and upstream's bootstrap provider. They answer webhooks and reconcile nothing.
fn management() -> &'static Management {
    static MANAGEMENT: LazyLock<Management> = LazyLock::new(|| {
        let served = [Provider::KubeadmBootstrap, Provider::Bootstrap, Provider::ControlPlane];
        let installed = [&[Provider::Core], served.as_slice()].concat();
        let management = Management::install(Sandbox::new("compatibility").unwrap(), &installed).unwrap();
        management.serve(&served, |provider| vec![format!("--namespace={}", provider.namespace())]).unwrap();
        management
    });
    &MANAGEMENT
}

/// The CRDs of upstream's four kubeadm kinds.
fn upstream_crds() -> Result<Vec<Value>> {
    let mut crds = Vec::new();
    for provider in ["bootstrap", "controlplane"] {
        let folder = tools::cluster_api_source()?.join(provider).join("kubeadm/config/crd/bases");
        for file in capstan_lab::corpus::files(&folder)? {
            crds.extend(parse_yaml(&fs::read_to_string(file)?)?);
        }
    }
    assert_eq!(crds.len(), 4);
    Ok(crds)
}
