//! The proxy that machines use. It comes from the credentials Secret, since its URL may hold a password.

use ipnet::Ipv4Net;

use crate::credentials::{self, Credentials};
use crate::{InstanceRequest, Result};

/// Every service inherits these: containerd for its pulls, and cloud-init for the user's commands and kubeadm.
pub const SYSTEMD_SETTINGS: &str = "/etc/systemd/system.conf.d/capstan-proxy.conf";
const PROXY_KEYS: [(&str, &str); 2] = [("node-http-proxy", "http_proxy"), ("node-https-proxy", "https_proxy")];
const EXCEPTIONS_KEY: &str = "node-no-proxy";

pub struct NodeProxy {
    /// Each variable's name and value.
    proxies: Vec<(&'static str, String)>,
    exceptions: Option<String>,
}

impl NodeProxy {
    pub fn read(credentials: &Credentials) -> Result<Option<Self>> {
        let mut proxies = Vec::new();
        for (key, variable) in PROXY_KEYS {
            proxies.extend(credentials::optional_text(credentials, key)?.map(|url| (variable, url.to_owned())));
        }
        let exceptions = credentials::optional_text(credentials, EXCEPTIONS_KEY)?.map(String::from);
        Ok((!proxies.is_empty()).then_some(Self { proxies, exceptions }))
    }

    pub fn systemd_settings(&self, request: &InstanceRequest<'_>, subnet: Ipv4Net) -> String {
        let direct = self.direct(request, subnet);
        let mut settings = "[Manager]\n".to_owned();
        for (variable, value) in self.proxies.iter().chain([&("no_proxy", direct)]) {
            let value = value.replace('\\', r"\\").replace('"', r#"\""#).replace('%', "%%");
            // Programs differ in which spelling they read.
            for variable in [variable.to_string(), variable.to_uppercase()] {
                settings += &format!("DefaultEnvironment=\"{variable}={value}\"\n");
            }
        }
        settings
    }

    /// kubeadm hands the variables on to the API server, which must reach Nodes, pods and Services itself.
    fn direct(&self, request: &InstanceRequest<'_>, subnet: Ipv4Net) -> String {
        let mut direct = vec!["localhost".to_owned(), "127.0.0.1".to_owned(), subnet.to_string()];
        direct.extend(request.cluster_addresses.iter().cloned());
        direct.extend(self.exceptions.clone());
        direct.retain(|entry| !entry.contains(char::is_control));
        direct.join(",")
    }
}
