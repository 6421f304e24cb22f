//! The files that kubeadm reads: its configuration, the discovery kubeconfig and the kubelet's patch.

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use capstan_api::bootstrap::{FileDiscoveryKubeConfig, JoinConfiguration, KUBE_PROXY, KUBELET, Patches};
use capstan_api::kubeadm::{self, Converted};
use capstan_api::version::Version;
use k8s_openapi::api::core::v1::Taint;
use serde_json::{Value, json};

use super::files::{Content, Document, File, certificates_directory};
use super::{Input, Role, crashes, given, needs_token, restore, staged, trust, without_unset};

/// Cluster API lifts this taint once it has put a Machine's labels on the Node.
const UNINITIALIZED: &str = "node.cluster.x-k8s.io/uninitialized";
/// Not the customary `/etc/kubernetes/patches`, where an image may hold patches that nobody asked for.
const PATCH_DIRECTORY: &str = "/etc/kubernetes/capstan-patches";

/// The files that the configuration refers to, and then the configuration at `path`.
pub fn files(input: &Input, path: &str, permissions: &str, warnings: &mut Vec<String>) -> Result<Vec<File>> {
    let spec = input.spec;
    let version = input.kubernetes_version;
    let mut files = restore::files(input)?;
    files.extend(crashes::file(input));
    let mut documents = Vec::new();
    if input.role == Role::Init {
        let mut init = spec.init_configuration.clone();
        restore::adapt_init(input, &mut init);
        files.extend(kubelet_patch(input, &mut init.patches)?);
        files.extend(signer_patch(input, &mut init.patches)?);
        let cluster = kubeadm::cluster_configuration(spec, version, input.cluster)?;
        documents.push(document("clusterConfiguration", cluster, warnings));
        documents.push(document("initConfiguration", kubeadm::init_configuration(&init, version)?, warnings));
        if let Some(settings) = &spec.capstan.kube_proxy_configuration {
            documents.push(Document { field: KUBE_PROXY.field, value: KUBE_PROXY.document(settings) });
        }
    } else {
        let mut join = join_configuration(input)?;
        if let Some(file) = &join.discovery.file
            && let Some(kubeconfig) = &file.kube_config
        {
            let field = "joinConfiguration.discovery.file.kubeConfig";
            let content = Content::Yaml(vec![Document { field, value: discovery_kubeconfig(input, kubeconfig)? }]);
            files.push(File::for_root(field, &file.kube_config_path, "0640", content));
        }
        files.extend(kubelet_patch(input, &mut join.patches)?);
        files.extend(signer_patch(input, &mut join.patches)?);
        files.extend(staged::file(input)?);
        files.extend(trust::files(input)?);
        staged::adapt_join(input, &mut join);
        let mut converted = kubeadm::join_configuration(&join, version)?;
        if let Some(key) = input.certificate_key {
            converted.document["controlPlane"]["certificateKey"] = key.into();
            converted.document.sort_all_objects();
        }
        documents.push(document("joinConfiguration", converted, warnings));
    }
    if input.role == Role::Worker && spec.capstan.kube_proxy_configuration.is_some() {
        warnings.push("capstan.kubeProxyConfiguration has no effect on a worker: set it on the control plane".into());
    }
    files.push(File::for_root("kubeadm", path, permissions, Content::Yaml(documents)));
    Ok(files)
}

fn document(field: &'static str, converted: Converted, warnings: &mut Vec<String>) -> Document {
    let lacks = |field| format!("{field} has no effect: kubeadm has it only from Kubernetes v1.31");
    warnings.extend(converted.dropped.iter().map(lacks));
    Document { field, value: converted.document }
}

fn join_configuration(input: &Input) -> Result<JoinConfiguration> {
    let mut join = input.spec.join_configuration.clone();
    if input.role == Role::Worker {
        ensure!(join.control_plane.is_none(), "joinConfiguration.controlPlane is set, but the machine is a worker");
        let taints = join.node_registration.taints.get_or_insert_default();
        if !taints.iter().any(|taint| taint.key == UNINITIALIZED && taint.effect == "NoSchedule") {
            taints.push(Taint { key: UNINITIALIZED.into(), effect: "NoSchedule".into(), ..Default::default() });
        }
    } else {
        join.control_plane.get_or_insert_default();
    }

    if join.discovery.file.is_none() {
        let discovery = &mut join.discovery.bootstrap_token;
        if needs_token(input.spec, input.role) {
            discovery.token = Some(input.token.context("a joining machine needs a bootstrap token")?.to_owned());
        }
        if given(&discovery.api_server_endpoint).is_none() {
            discovery.api_server_endpoint = Some(endpoint(input)?.to_owned());
        }
        if discovery.ca_cert_hashes.is_empty() {
            discovery.ca_cert_hashes = capstan_pki::ca_pins(input.cluster_ca()).context("the cluster CA")?;
        }
    }
    Ok(join)
}

fn endpoint<'a>(input: &Input<'a>) -> Result<&'a str> {
    given(&input.cluster.endpoint).context("the Cluster has no controlPlaneEndpoint to join")
}

fn discovery_kubeconfig(input: &Input, kubeconfig: &FileDiscoveryKubeConfig) -> Result<Value> {
    let FileDiscoveryKubeConfig { cluster, user } = kubeconfig;
    let server = match given(&cluster.server) {
        Some(server) => server.to_owned(),
        None => format!("https://{}", endpoint(input)?),
    };
    let authority = given(&cluster.certificate_authority_data).map(str::to_owned);
    // client-go refuses a CA beside `insecure-skip-tls-verify`.
    let insecure = cluster.insecure_skip_tls_verify.filter(|skip| *skip);
    let authority = authority.or_else(|| insecure.is_none().then(|| BASE64_STANDARD.encode(input.cluster_ca())));
    let exec = user.exec.as_ref().map(|exec| {
        json!({
            "apiVersion": given(&exec.api_version).unwrap_or("client.authentication.k8s.io/v1"),
            "args": exec.args,
            "command": exec.command,
            "env": exec.env,
            "interactiveMode": "Never",
            "provideClusterInfo": exec.provide_cluster_info.unwrap_or(false),
        })
    });
    Ok(without_unset(json!({
        "apiVersion": "v1",
        "clusters": [{"name": "default", "cluster": {
            "certificate-authority-data": authority,
            "insecure-skip-tls-verify": insecure,
            "proxy-url": given(&cluster.proxy_url),
            "server": server,
            "tls-server-name": given(&cluster.tls_server_name),
        }}],
        "contexts": [{"name": "default", "context": {"cluster": "default", "user": "default"}}],
        "current-context": "default",
        "kind": "Config",
        "users": [{"name": "default", "user": {"auth-provider": user.auth_provider, "exec": exec}}],
    })))
}

/// A patch even for `kubeadm init`: a KubeletConfiguration given to that would be stored for every node to inherit.
fn kubelet_patch(input: &Input, patches: &mut Patches) -> Result<Option<File>> {
    let field = KUBELET.field;
    let Some(settings) = &input.spec.capstan.kubelet_configuration else { return Ok(None) };
    let version: Version = input.kubernetes_version.parse()?;
    ensure!(version.release() >= (1, 25), "{field} needs Kubernetes v1.25 or later, and the machine has {version}");

    let path = add_patch(patches, "kubeletconfiguration-capstan+merge.yaml");
    Ok(Some(File::for_root(
        field,
        &path,
        "0640",
        Content::Yaml(vec![Document { field, value: KUBELET.document(settings) }]),
    )))
}

/// kubeadm has the controller manager sign with `ca.crt`, and that exits if the file holds a chain. So it gets the
/// signing certificate alone. A patch, since the flags in `kubeadm-config` are the control-plane provider's to write.
fn signer_patch(input: &Input, patches: &mut Patches) -> Result<Vec<File>> {
    const FIELD: &str = "clusterConfiguration";
    let flags = &input.spec.cluster_configuration.controller_manager.extra_args;
    let names_signer = flags.iter().any(|it| it.name.starts_with("cluster-signing-") && it.name.ends_with("cert-file"));
    if input.role == Role::Worker || names_signer {
        return Ok(Vec::new());
    }
    let Some(signer) = capstan_pki::signer_of_chain(input.cluster_ca()).context("the cluster CA")? else {
        return Ok(Vec::new());
    };
    let certificate = format!("{}/ca-signer.crt", certificates_directory(input));
    // Of two equal flags, the later counts.
    let flag = format!("--cluster-signing-cert-file={certificate}");
    let patch = json!([{"op": "add", "path": "/spec/containers/0/command/-", "value": flag}]);
    let path = add_patch(patches, "kube-controller-manager-capstan+json.json");
    Ok(vec![
        File::for_root(FIELD, &certificate, "0640", Content::Bytes(signer.into())),
        File::for_root(FIELD, &path, "0640", Content::Bytes(patch.to_string().into())),
    ])
}

/// Gives the path at which kubeadm will find a patch of this name.
fn add_patch(patches: &mut Patches, name: &str) -> String {
    let directory = given(&patches.directory).unwrap_or(PATCH_DIRECTORY).to_owned();
    let path = format!("{}/{name}", directory.trim_end_matches('/'));
    patches.directory = Some(directory);
    path
}
