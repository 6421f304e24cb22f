//! The images of kube-proxy and CoreDNS. A cluster may run without either.

use anyhow::{Context, Result};
use capstan_api::bootstrap::ClusterConfiguration;
use capstan_api::control_plane::{annotation, coredns};
use capstan_api::meta::Meta;
use capstan_api::version::Version;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{ConfigMap, PodTemplateSpec};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use super::{SYSTEM_NAMESPACE, corefile, kubeadm};
use crate::objects::ControlPlane;

/// Each names the workload and its container; the second also the ConfigMap.
const KUBE_PROXY: &str = "kube-proxy";
const COREDNS: &str = "coredns";

/// Brings both in line with the spec. Gives the reason if CoreDNS has to stay as it is.
pub async fn update(client: &Client, control_plane: &ControlPlane) -> Result<Option<String>> {
    if control_plane.annotation(annotation::SKIP_KUBE_PROXY).is_none() {
        update_kube_proxy(client, control_plane).await.context("cannot update kube-proxy")?;
    }
    if control_plane.annotation(annotation::SKIP_COREDNS).is_some() {
        return Ok(None);
    }
    update_coredns(client, control_plane).await.context("cannot update CoreDNS")
}

async fn update_kube_proxy(client: &Client, control_plane: &ControlPlane) -> Result<()> {
    let api = Api::<DaemonSet>::namespaced(client.clone(), SYSTEM_NAMESPACE);
    let template = api.get_opt(KUBE_PROXY).await?.and_then(|set| set.spec).map(|spec| spec.template);
    let Some(running) = template.as_ref().and_then(|template| image_of(template, KUBE_PROXY)) else { return Ok(()) };
    let spec = &control_plane.spec;
    let wanted = kube_proxy_image(&running, &spec.kubeadm_config_spec.cluster_configuration, &spec.version.parse()?);
    if wanted != running {
        api.patch(KUBE_PROXY, &PatchParams::default(), &image_patch(KUBE_PROXY, &wanted)).await?;
        tracing::info!(image = %wanted, "updated kube-proxy");
    }
    Ok(())
}

async fn update_coredns(client: &Client, control_plane: &ControlPlane) -> Result<Option<String>> {
    let config = &control_plane.spec.kubeadm_config_spec;
    let cluster = &config.cluster_configuration;
    if cluster.image_repository.is_none() && cluster.dns == Default::default() {
        return Ok(None);
    }
    let api = Api::<Deployment>::namespaced(client.clone(), SYSTEM_NAMESPACE);
    let template = api.get_opt(COREDNS).await?.and_then(|deployment| deployment.spec).map(|spec| spec.template);
    let Some(running) = template.as_ref().and_then(|template| image_of(template, COREDNS)) else { return Ok(None) };
    let wanted = coredns_image(&running, cluster);
    if wanted == running {
        return Ok(None);
    }
    let config_map = Api::<ConfigMap>::namespaced(client.clone(), SYSTEM_NAMESPACE).get_opt(COREDNS).await?;
    let text = config_map.and_then(|map| map.data?.remove("Corefile")).unwrap_or_default();
    if let Some(removed) =
        corefile::removed_between(&text, coredns::release(&running.tag), coredns::release(&wanted.tag))
    {
        return Ok(Some(format!("CoreDNS is not updated to {}: its Corefile uses {removed}", wanted.tag)));
    }
    // The image goes last, because it is what shows that there is something left to do.
    kubeadm::record_dns(client, config).await?;
    api.patch(COREDNS, &PatchParams::default(), &image_patch(COREDNS, &wanted)).await?;
    tracing::info!(image = %wanted, "updated CoreDNS");
    Ok(None)
}

fn kube_proxy_image(running: &Image, cluster: &ClusterConfiguration, version: &Version) -> Image {
    running.with(cluster.image_repository.as_deref(), Some(&version.image_tag()))
}

fn coredns_image(running: &Image, cluster: &ClusterConfiguration) -> Image {
    let repository = cluster.dns.image_repository.as_deref().or(cluster.image_repository.as_deref());
    let mut image = running.with(repository, cluster.dns.image_tag.as_deref());
    // Kubernetes' own registries have kept it one level down since 1.8.
    if ["registry.k8s.io", "k8s.gcr.io"].contains(&image.repository.as_str())
        && coredns::release(&image.tag) >= Some((1, 8, 0))
    {
        image.repository.push_str("/coredns");
    }
    image
}

fn image_of(template: &PodTemplateSpec, container: &str) -> Option<Image> {
    let container = template.spec.as_ref()?.containers.iter().find(|candidate| candidate.name == container)?;
    container.image.as_deref().map(Image::parse)
}

fn image_patch(container: &str, image: &Image) -> Patch<Value> {
    let containers = json!([{"name": container, "image": image.to_string()}]);
    Patch::Strategic(json!({"spec": {"template": {"spec": {"containers": containers}}}}))
}

/// An image reference without its digest, which pins one tag's content and so cannot go with another.
#[derive(Clone, Debug, PartialEq)]
struct Image {
    repository: String,
    name: String,
    tag: String,
}

impl Image {
    fn parse(reference: &str) -> Self {
        let reference = reference.split_once('@').map_or(reference, |(reference, _)| reference);
        let (repository, rest) = reference.rsplit_once('/').unwrap_or(("", reference));
        let (name, tag) = rest.split_once(':').unwrap_or((rest, ""));
        Self { repository: repository.into(), name: name.into(), tag: tag.into() }
    }

    fn with(&self, repository: Option<&str>, tag: Option<&str>) -> Self {
        let or = |new: Option<&str>, old: &str| new.filter(|new| !new.is_empty()).unwrap_or(old).to_owned();
        let repository = or(repository.map(|repository| repository.trim_end_matches('/')), &self.repository);
        Self { repository, name: self.name.clone(), tag: or(tag, &self.tag) }
    }
}

impl std::fmt::Display for Image {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { repository, name, tag } = self;
        let separator = |part: &str, separator| if part.is_empty() { "" } else { separator };
        write!(f, "{repository}{}{name}{}{tag}", separator(repository, "/"), separator(tag, ":"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kube_proxy_takes_the_version_and_the_repository() {
        let image = |running, cluster| {
            let cluster = serde_json::from_value(cluster).unwrap();
            let version = "v1.34.3+vendor.1".parse().unwrap();
            kube_proxy_image(&Image::parse(running), &cluster, &version).to_string()
        };
        assert_eq!(image("host:5000/kube-proxy:v1.33.4@sha256:ab", json!({})), "host:5000/kube-proxy:v1.34.3_vendor.1");
        assert_eq!(image("kube-proxy", json!({"imageRepository": "m/k8s/"})), "m/k8s/kube-proxy:v1.34.3_vendor.1");
    }

    #[test]
    fn coredns_changes_only_as_the_spec_says() {
        const RUNNING: &str = "registry.k8s.io/coredns/coredns:v1.12.0";
        let image =
            |cluster| coredns_image(&Image::parse(RUNNING), &serde_json::from_value(cluster).unwrap()).to_string();
        assert_eq!(image(json!({})), RUNNING);
        assert_eq!(image(json!({"imageRepository": "registry.k8s.io"})), RUNNING);
        assert_eq!(image(json!({"imageRepository": "a"})), "a/coredns:v1.12.0");
        let dns = json!({"imageRepository": "b", "imageTag": "v1.99.0"});
        assert_eq!(image(json!({"imageRepository": "a", "dns": dns})), "b/coredns:v1.99.0");
    }
}
