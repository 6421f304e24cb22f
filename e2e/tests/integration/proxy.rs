//! A workload cluster behind a proxy. A worker is ready only once its token is in that cluster.

use std::net::Ipv4Addr;

use anyhow::Result;
use capstan_lab::processes::{API_SERVER, HttpProxy, Management, Provider, Tenant};
use serde_json::{Value, json};

/// Whether the proxy carries the workload cluster's requests. `PROXY` in a variable stands for its URL.
fn is_proxied(name: &str, variables: &[(&str, &str)], in_kubeconfig: bool) -> Result<bool> {
    let management = Management::shared()?;
    let proxy = HttpProxy::start(management.sandbox(), Ipv4Addr::LOCALHOST)?;
    let tenant = Tenant::running(management, name, None)?;
    // One API server stands in for both clusters, so the workload cluster goes by another name.
    let workload = API_SERVER.replace("127.0.0.1", "localhost");
    let secret = format!("{name}-kubeconfig");
    let mut kubeconfig: Value = serde_yaml::from_str(&tenant.api.secret(&secret, "value")?)?;
    let cluster = &mut kubeconfig["clusters"][0]["cluster"];
    cluster["server"] = format!("https://{workload}").into();
    cluster["tls-server-name"] = "127.0.0.1".into();
    if in_kubeconfig {
        cluster["proxy-url"] = proxy.url().into();
    }
    tenant.api.patch("Secret", &secret, &json!({"stringData": {"value": kubeconfig.to_string()}}))?;

    let filled = |value| if value == "PROXY" { proxy.url() } else { value };
    let variables: Vec<_> = variables.iter().map(|(name, value)| (*name, filled(*value))).collect();
    let _operator = management.launch_with(Provider::Bootstrap, &[&format!("--namespace={name}")], &variables)?;
    tenant.add_worker("worker", json!({}))?;
    tenant.wait_for("worker", "Ready")?;
    Ok(proxy.targets()?.contains(&workload))
}

#[test]
#[ignore = "needs the lab"]
fn https_proxy_carries_a_workload_clusters_requests() -> Result<()> {
    assert!(is_proxied("proxy-used", &[("HTTPS_PROXY", "PROXY"), ("NO_PROXY", ".svc, 10.0.0.0/8")], false)?);
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn no_proxy_lets_them_bypass_it() -> Result<()> {
    assert!(!is_proxied("proxy-bypassed", &[("https_proxy", "PROXY"), ("NO_PROXY", ".svc,localhost")], false)?);
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_kubeconfigs_own_proxy_is_used_whatever_no_proxy_says() -> Result<()> {
    assert!(is_proxied("proxy-own", &[("NO_PROXY", "localhost")], true)?);
    Ok(())
}
