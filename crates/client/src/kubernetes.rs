//! From a kubeconfig to a client. Errors are our own words, since the library's quote keys and proxies' passwords.

use anyhow::{Result, anyhow, ensure};
use capstan_budget::Budget;
use http::{HeaderValue, Request, Response, Uri};
use kube::Config;
use kube::client::{Body, ClientBuilder, DynBody};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use secrecy::ExposeSecret;
use tower::BoxError;
use tower::util::BoxService;

use crate::proxy;

pub type Transport = BoxService<Request<Body>, Response<Box<DynBody>>, BoxError>;

pub fn client_builder(mut config: Config) -> Result<ClientBuilder<Transport>> {
    // The library would repeat a create whose reply was lost. A new pass looks first.
    config.default_retry = false;
    if let Some(token) = bearer_token(&config) {
        // The library would panic.
        ensure!(HeaderValue::from_str(&token).is_ok(), "its token holds characters that HTTP forbids");
        config.auth_info.token = Some(token.into());
    }
    ClientBuilder::try_from(config).map_err(|error| match error {
        kube::Error::RustlsTls(_) => anyhow!("its client certificate, key or certificate authority is not valid PEM"),
        kube::Error::ProxyProtocolUnsupported { .. } => {
            anyhow!("its proxy, from proxy-url or HTTPS_PROXY, must start with http://, https:// or socks5://")
        }
        _ => anyhow!("its credentials cannot be used"),
    })
}

/// Without the line break that it has if it was read from a file.
pub fn bearer_token(config: &Config) -> Option<String> {
    config.auth_info.token.as_ref().map(|token| token.expose_secret().trim().to_owned())
}

/// The settings of one of a kubeconfig's contexts, or of its current one.
pub async fn config(kubeconfig: Kubeconfig, context: Option<&str>) -> Result<Config> {
    if let Some(name) = context {
        ensure!(kubeconfig.contexts.iter().any(|named| named.name == name), "there is no context {name}");
    }
    let own_proxy = own_proxy(&kubeconfig, context);
    let options = KubeConfigOptions { context: context.map(str::to_owned), ..KubeConfigOptions::default() };
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(describe)?;
    // The library lets NO_PROXY overrule proxy-url, and does not extend an entry to its subdomains. kubectl differs.
    let ambient_proxy = config.proxy_url.take().filter(|_| proxy::applies_to(&config.cluster_url));
    config.proxy_url = own_proxy.or(ambient_proxy).map(with_scheme);
    Ok(config)
}

/// Reads a kubeconfig that came from a Secret. Whoever wrote it must not gain the operator's files or processes.
pub async fn config_from_secret(text: &[u8]) -> Result<Config> {
    capstan_budget::yaml::spend(&Budget::default(), text)
        .map_err(|limit| anyhow!("its kubeconfig is refused: {limit}"))?;
    // The parser's own message can quote a key.
    let kubeconfig = str::from_utf8(text).ok().and_then(|text| Kubeconfig::from_yaml(text).ok());
    let kubeconfig = kubeconfig.ok_or_else(|| anyhow!("it does not hold a kubeconfig"))?;
    let users = kubeconfig.auth_infos.iter().filter_map(|named| named.auth_info.as_ref()).flat_map(|user| {
        [
            ("exec", user.exec.is_some()),
            ("auth-provider", user.auth_provider.is_some()),
            ("tokenFile", user.token_file.is_some()),
            ("client-certificate", user.client_certificate.is_some()),
            ("client-key", user.client_key.is_some()),
        ]
    });
    let clusters = kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref());
    let clusters = clusters.map(|cluster| ("certificate-authority", cluster.certificate_authority.is_some()));
    for (field, is_set) in users.chain(clusters) {
        ensure!(!is_set, "its kubeconfig sets {field}, but may not run commands or name files");
    }
    config(kubeconfig, None).await
}

fn own_proxy(kubeconfig: &Kubeconfig, context: Option<&str>) -> Option<Uri> {
    let name = context.or(kubeconfig.current_context.as_deref())?;
    let context = kubeconfig.contexts.iter().find(|named| named.name == name)?.context.as_ref()?;
    let cluster = kubeconfig.clusters.iter().find(|named| named.name == context.cluster)?.cluster.as_ref()?;
    cluster.proxy_url.as_ref()?.parse().ok()
}

/// `HOST:PORT` means an HTTP proxy, here as to every other client.
fn with_scheme(proxy: Uri) -> Uri {
    if proxy.scheme().is_some() { proxy } else { format!("http://{proxy}").parse().unwrap_or(proxy) }
}

fn describe(error: KubeconfigError) -> anyhow::Error {
    match error {
        KubeconfigError::CurrentContextNotSet
        | KubeconfigError::LoadContext(_)
        | KubeconfigError::LoadClusterOfContext(_) => anyhow!("its kubeconfig's current-context leads to no cluster"),
        KubeconfigError::MissingClusterUrl | KubeconfigError::ParseClusterUrl(_) => {
            anyhow!("its kubeconfig's server is not a URL")
        }
        KubeconfigError::ParseProxyUrl(_) => anyhow!("its kubeconfig's proxy-url, or HTTPS_PROXY, is not a URL"),
        KubeconfigError::ParseNoProxy(cause) => anyhow!("NO_PROXY cannot be read: {cause}"),
        _ => anyhow!("its kubeconfig's certificate authority is not valid PEM in base64"),
    }
}

#[cfg(test)]
mod tests {
    use super::config_from_secret;

    async fn read(cluster: &str, user: &str) -> Result<String, String> {
        let text = format!(
            "current-context: c\ncontexts: [{{name: c, context: {{cluster: c, user: u}}}}]\n\
             clusters: [{{name: c, cluster: {{server: 'https://127.0.0.1:1', {cluster}}}}}]\n\
             users: [{{name: u, user: {{{user}}}}}]"
        );
        let config = config_from_secret(text.as_bytes()).await;
        config.map(|config| config.cluster_url.to_string()).map_err(|error| format!("{error:#}"))
    }

    #[tokio::test]
    async fn a_kubeconfig_from_a_secret_runs_no_command_and_names_no_file() {
        assert_eq!(read("", "token: abc").await.unwrap(), "https://127.0.0.1:1/");
        for (cluster, user, field) in [
            ("", "exec: {command: id}", "exec"),
            ("", "auth-provider: {name: gcp}", "auth-provider"),
            ("", "tokenFile: token", "tokenFile"),
            ("", "client-certificate: tls.crt", "client-certificate"),
            ("", "client-key: tls.key", "client-key"),
            ("certificate-authority: ca.crt", "", "certificate-authority"),
        ] {
            let refusal = format!("its kubeconfig sets {field}, but may not run commands or name files");
            assert_eq!(read(cluster, user).await, Err(refusal));
        }
    }

    #[tokio::test]
    async fn a_broken_kubeconfig_is_not_quoted() {
        assert_eq!(read("", "exec: secret-value").await, Err("it does not hold a kubeconfig".into()));
    }

    #[tokio::test]
    async fn a_proxy_that_cannot_be_used_is_named_and_not_quoted() {
        let text = "current-context: c\ncontexts: [{name: c, context: {cluster: c}}]\n\
                    clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1', proxy-url: 'ftp://a:hunter2@127.0.0.1:2'}}]";
        let config = config_from_secret(text.as_bytes()).await.unwrap();
        let refusal = format!("{:#}", super::client_builder(config).err().unwrap());
        assert_eq!(refusal, "its proxy, from proxy-url or HTTPS_PROXY, must start with http://, https:// or socks5://");
    }
}
