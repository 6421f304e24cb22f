use anyhow::Result;
use capstan_cloud::{Credentials, ErrorKind};
use capstan_lab::command::Run;
use capstan_lab::proxy::Proxy;
use capstan_lab::{cmd, images};
use serde_json::json;

use super::{Host, NEW, credentials, eventually, open};

#[test]
#[ignore = "needs the lab"]
fn podman_is_reached_only_with_the_right_certificates_or_an_allowed_socket() -> Result<()> {
    Host::run("access", async |host| {
        let socket = host.podman.socket();
        let local = Credentials::from([("url".to_owned(), format!("unix://{}", socket.display()).into())]);
        open("a", json!({}), &local, Some(socket.clone()))?.check_cluster(&NEW).await?;

        let others = credentials(&Proxy::start(&host.namespace, &socket)?);
        for (keys, cause) in [(&["ca.crt"][..], "invalid peer certificate"), (&["tls.crt", "tls.key"], "")] {
            let mut mixed = credentials(&host.proxy);
            mixed.extend(keys.iter().map(|key| (key.to_string(), others[*key].clone())));
            let error = open("a", json!({}), &mixed, None)?.instance("a").await.unwrap_err();
            assert!(error.kind == ErrorKind::Unreachable && error.message.contains(cause), "{error}");
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs the lab"]
fn the_documented_proxy_works() -> Result<()> {
    const STAND_INS: &str = r#"
        systemctl() { :; }
        socat() {
          podman run --detach --network=host --volume="$PWD:/keys" --workdir=/keys \
            --volume="$SOCKET:/run/podman/podman.sock" --entrypoint=socat "$IMAGE" "$@"
        }"#;
    Host::run("recipe", async |host| {
        let page = include_str!("../../../../docs/podman.md");
        let recipe = page.split("```").nth(1).and_then(|block| block.strip_prefix("sh")).unwrap();
        let keys = tempfile::tempdir()?;
        let mut shell = cmd!("sh", "-ec", STAND_INS.to_owned() + &recipe.replace("192.0.2.10", "127.0.0.1"));
        host.podman.select(&mut shell);
        shell.current_dir(&keys).env("SOCKET", host.podman.socket()).env("IMAGE", images::HAPROXY).run()?;

        let mut secret = Credentials::from([("url".to_owned(), "https://127.0.0.1:8443".into())]);
        for key in ["ca.crt", "tls.crt", "tls.key"] {
            secret.insert(key.to_owned(), std::fs::read(keys.path().join(key))?);
        }
        eventually("socat", async || Ok(std::net::TcpStream::connect("127.0.0.1:8443").is_ok())).await?;
        let backend = open(&host.cluster_id, json!({}), &secret, None)?;
        backend.ensure_cluster(&NEW).await?;
        // This takes an exec session, which not every proxy lets through.
        assert_eq!(backend.sync_endpoint(6443, &[].into()).await?, [].into());
        Ok(())
    })
}
