//! When a machine's certificates expire. kubeadm issues them together, so the API server's stands for all.

use std::sync::Arc;

use anyhow::{Context, Result};
use capstan_api::bootstrap::ConfigSpec;
use capstan_client::tls::{Pem, client_config};
use capstan_pki::CertificateInfo;

use super::tunnel::{Route, Target};
use super::{DEADLINE, within};

const DEFAULT_PORT: u16 = 6443;

pub async fn read(route: &Route, cluster_ca: &str, node: &str, config: &ConfigSpec) -> Result<CertificateInfo> {
    let joined = config.join_configuration.control_plane.as_ref().and_then(|join| join.local_api_endpoint.bind_port);
    let port = config.init_configuration.local_api_endpoint.bind_port.or(joined).filter(|port| *port != 0);
    let port = port.map_or(Ok(DEFAULT_PORT), u16::try_from).context("bindPort is not a port")?;
    let pod = format!("kube-apiserver-{node}");
    let target = Target { pod: &pod, port, server_name: "kubernetes", name_at_endpoint: "localhost" };
    let tls = Arc::new(client_config(Some(Pem::new("the cluster's CA", cluster_ca)), None)?);
    let (stream, _forward) = within(DEADLINE, route.open(target, tls)).await?;
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    Ok(CertificateInfo::from_der(certificate.context("the API server showed no certificate")?)?)
}
