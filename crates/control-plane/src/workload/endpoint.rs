//! Replaces the control plane's address inside a cluster that was restored behind another.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::{Context, Result};
use capstan_api::meta::Meta;
use capstan_runtime::{Object, merge_patch_between};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, PodSpec};
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;

use super::pages::Pages;
use super::{SYSTEM_NAMESPACE, kubeadm};

const DEFAULT_PORT: &str = "6443";
/// Network plugins that replace kube-proxy take the host and the port apart, under these names.
const SPLIT_SETTINGS: [(&str, &str); 2] =
    [("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"), ("k8s-service-host", "k8s-service-port")];

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    /// An IPv6 address has no brackets.
    pub host: String,
    port: String,
}

impl Address {
    /// As kubeadm reads `controlPlaneEndpoint`, in which the port is optional.
    pub fn parse(text: &str) -> Self {
        let has_port = |(host, _): &(&str, &str)| host.ends_with(']') || !host.contains(':');
        let (host, port) = text.rsplit_once(':').filter(has_port).unwrap_or((text, DEFAULT_PORT));
        Self { host: host.trim_matches(['[', ']']).to_owned(), port: port.to_owned() }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// Rewrites ConfigMaps and the settings of DaemonSets and Deployments, and restarts the pods that read those ConfigMaps.
/// Gives the objects that refused the change. `kubeadm-config` goes last, since it shows that there is work left.
pub async fn replace(client: &Client, old: &Address, new: &Address) -> Result<Vec<String>> {
    let change = Change { old, new };
    let mut refused = Vec::new();
    // Also those that an interrupted attempt has rewritten.
    let mut rewritten = BTreeSet::new();
    refused.extend(
        edit_all(client, |map: &mut ConfigMap| {
            if map.ns() == SYSTEM_NAMESPACE && map.name() == kubeadm::CONFIG_MAP {
                return;
            }
            if change.apply(map.data.iter_mut().flatten().map(|(key, value)| (key.as_str(), value)).collect()) {
                rewritten.insert((map.ns().to_owned(), map.name().to_owned()));
            }
        })
        .await?,
    );
    let edit_set =
        |set: &mut DaemonSet| change.apply_to_pods(set.spec.as_mut().and_then(|it| it.template.spec.as_mut()));
    refused.extend(edit_all(client, edit_set).await?);
    let edit_deployment =
        |it: &mut Deployment| change.apply_to_pods(it.spec.as_mut().and_then(|it| it.template.spec.as_mut()));
    refused.extend(edit_all(client, edit_deployment).await?);
    restart_readers(client, &rewritten).await?;
    kubeadm::set_endpoint(client, &new.to_string()).await?;
    Ok(refused)
}

struct Change<'a> {
    old: &'a Address,
    new: &'a Address,
}

impl Change<'_> {
    /// Says whether any of the settings holds the new address afterwards.
    fn apply(&self, mut settings: Vec<(&str, &mut String)>) -> bool {
        let Self { old, new } = *self;
        let mut holds_new = false;
        for (host_key, port_key) in SPLIT_SETTINGS {
            let is_ours =
                |(key, value): &(&str, &mut String)| *key == host_key && [&old.host, &new.host].contains(&&**value);
            if !settings.iter().any(is_ours) {
                continue;
            }
            holds_new = true;
            for (key, value) in &mut settings {
                if *key == host_key {
                    value.clone_from(&new.host);
                } else if *key == port_key && **value == old.port {
                    value.clone_from(&new.port);
                }
            }
        }
        for (_, value) in settings {
            *value = replace_whole(value, &old.to_string(), &new.to_string());
            holds_new |= value.contains(&new.to_string());
        }
        holds_new
    }

    fn apply_to_pods(&self, spec: Option<&mut PodSpec>) {
        let Some(spec) = spec else { return };
        for container in spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten()) {
            let variables =
                container.env.iter_mut().flatten().filter_map(|it| Some((it.name.as_str(), it.value.as_mut()?)));
            let words = container.command.iter_mut().chain(&mut container.args).flatten().map(|word| ("", word));
            self.apply(variables.chain(words).collect());
        }
    }
}

/// Leaves a longer name, address or port alone.
fn replace_whole(text: &str, old: &str, new: &str) -> String {
    let mut out = String::new();
    let mut done = 0;
    for (at, _) in text.match_indices(old) {
        let end = at + old.len();
        let is_longer = text[..at].ends_with(|c: char| c.is_ascii_alphanumeric() || ".-".contains(c))
            || text[end..].starts_with(|c: char| c.is_ascii_digit());
        if !is_longer {
            out += &text[done..at];
            out += new;
            done = end;
        }
    }
    out + &text[done..]
}

/// Gives those that the cluster would not have changed, such as an immutable ConfigMap.
async fn edit_all<K>(client: &Client, mut edit: impl FnMut(&mut K)) -> Result<Vec<String>>
where
    K: Object<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>,
{
    let mut refused = Vec::new();
    let mut pages = Pages::new(Api::<K>::all(client.clone()));
    while let Some(objects) = pages.next().await? {
        for before in objects {
            let mut after = before.clone();
            edit(&mut after);
            let Some(mut patch) = merge_patch_between(&json!(before), &json!(after)) else { continue };
            patch["metadata"] = json!({"resourceVersion": before.meta().resource_version});
            let title = format!("{} {}/{}", K::kind(&()), before.ns(), before.name());
            let api = Api::<K>::namespaced(client.clone(), before.ns());
            match api.patch(before.name(), &PatchParams::default(), &Patch::Merge(patch)).await {
                // A webhook's refusal is 400 or 403, and its absence 500. Its pods may need this very repair to start.
                Err(kube::Error::Api(status)) if [400, 403, 422, 500].contains(&status.code) => refused.push(title),
                outcome => drop(outcome.with_context(|| format!("cannot update {title}"))?),
            }
        }
    }
    Ok(refused)
}

async fn restart_readers(client: &Client, maps: &BTreeSet<(String, String)>) -> Result<()> {
    for namespace in maps.iter().map(|(namespace, _)| namespace).collect::<BTreeSet<_>>() {
        let api = Api::<Pod>::namespaced(client.clone(), namespace);
        let mut pages = Pages::new(api.clone());
        while let Some(pods) = pages.next().await? {
            let reads = |pod: &Pod| config_maps_of(pod).any(|name| maps.contains(&(namespace.clone(), name.clone())));
            // Nothing would make a bare pod again.
            for pod in pods.iter().filter(|pod| pod.controller().is_some() && reads(pod)) {
                match api.delete(pod.name(), &DeleteParams::default()).await {
                    Err(kube::Error::Api(status)) if status.code == 404 => {}
                    outcome => drop(outcome.with_context(|| format!("cannot restart pod {namespace}/{}", pod.name()))?),
                }
            }
        }
    }
    Ok(())
}

fn config_maps_of(pod: &Pod) -> impl Iterator<Item = &String> {
    let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    let mounted = volumes.filter_map(|volume| Some(&volume.config_map.as_ref()?.name));
    let containers = || pod.spec.iter().flat_map(|it| it.containers.iter().chain(it.init_containers.iter().flatten()));
    let whole = containers().flat_map(|it| it.env_from.iter().flatten());
    let whole = whole.filter_map(|source| Some(&source.config_map_ref.as_ref()?.name));
    let single = containers().flat_map(|it| it.env.iter().flatten());
    let single = single.filter_map(|it| Some(&it.value_from.as_ref()?.config_map_key_ref.as_ref()?.name));
    mounted.chain(whole).chain(single)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten<const N: usize>(settings: [(&str, &str); N]) -> [String; N] {
        let change = Change { old: &Address::parse("10.0.0.2"), new: &Address::parse("[fd00::7]:443") };
        let mut values = settings.map(|(_, value)| value.to_owned());
        change.apply(settings.iter().map(|(key, _)| *key).zip(&mut values).collect());
        values
    }

    #[test]
    fn the_address_is_replaced_and_none_that_only_contains_it() {
        let others = "110.0.0.2:6443 10.0.0.2:64430 10.0.0.2:22 10.0.0.2";
        assert_eq!(
            rewritten([("a", "server: https://10.0.0.2:6443\n"), ("b", others)]),
            ["server: https://[fd00::7]:443\n", others]
        );
    }

    #[test]
    fn a_host_and_a_port_that_are_set_apart_are_replaced_together() {
        let split = |host| rewritten([("KUBERNETES_SERVICE_HOST", host), ("KUBERNETES_SERVICE_PORT", "6443")]);
        assert_eq!(split("10.0.0.2"), ["fd00::7", "443"]);
        assert_eq!(split("localhost"), ["localhost", "6443"]);
    }
}
