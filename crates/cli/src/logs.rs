//! `capstan logs`: a machine's boot log, straight from its backend.

use anyhow::{Context, Result, ensure};
use capstan_api::capi::Machine;
use capstan_api::infrastructure::{CapstanCluster, CapstanMachine};
use capstan_cloud::{Credentials, Policy};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;

use crate::management::answer;
use crate::target::read_cluster;
use crate::{check, management, output};

#[derive(clap::Args)]
pub struct Arguments {
    /// The Machine's name
    machine: String,
    #[command(flatten)]
    management: management::Arguments,
}

pub async fn run(arguments: &Arguments) -> Result<()> {
    let client = arguments.management.connect().await?;
    let namespace = arguments.management.namespace(&client);
    let machine: Machine = read(&client, namespace, &arguments.machine).await?;
    let reference = &machine.spec.infrastructure_ref;
    let foreign = || format!("it has a {}, and only Capstan's own machines' logs can be read", reference.kind);
    let name = reference.name_if::<CapstanMachine>().with_context(foreign)?;

    let cluster = read_cluster(&client, namespace, &machine.spec.cluster_name).await?;
    let infrastructure = cluster.spec.infrastructure_ref.as_ref().and_then(|it| it.name_if::<CapstanCluster>());
    let infrastructure = infrastructure.context("its Cluster has no CapstanCluster")?;
    let spec = read::<CapstanCluster>(&client, namespace, infrastructure).await?.spec;
    let secret: Secret = read(&client, namespace, &spec.identity_ref.name).await?;
    let credentials: Credentials = secret.data.into_iter().flatten().map(|(key, value)| (key, value.0)).collect();
    ensure!(
        !check::work_only_in_the_operator(&credentials),
        "the cluster's credentials work only inside the operator's pod; the CapstanMachine {name} has the end of a \
         failed boot's log in its conditions"
    );

    let backend = capstan_cloud::open(&spec, &credentials, &Policy::default())?;
    let fetch = async {
        let instance = backend.instance(name).await?.context("the machine has no instance")?;
        anyhow::Ok(backend.boot_log(&instance).await?)
    };
    output::print(answer(fetch).await?)
}

async fn read<K>(client: &Client, namespace: &str, name: &str) -> Result<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + DeserializeOwned + std::fmt::Debug,
{
    let api = Api::<K>::namespaced(client.clone(), namespace);
    answer(api.get(name)).await
}
