use anyhow::{Context, Result, ensure};
use capstan_lab::processes::{API_SERVER, Api};
use capstan_lab::wait;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::scene::{Scene, file, management};
use crate::fixture::PATIENCE;

/// The token in a machine's data, as the workload cluster knows it.
struct Token {
    workload: Api,
    name: String,
    secret: String,
}

impl Token {
    fn of(data: &str) -> Result<Self> {
        let join: Value = serde_yaml::from_str(&file(data, "/run/kubeadm/kubeadm-join-config.yaml")?)?;
        let token = join["discovery"]["bootstrapToken"]["token"].as_str().and_then(|token| token.split_once('.'));
        let (id, secret) = token.context("the data has no token")?;
        let workload = management()?.api().in_namespace("kube-system");
        Ok(Self { workload, name: format!("bootstrap-token-{id}"), secret: secret.to_owned() })
    }

    fn expiry(&self) -> Result<Timestamp> {
        ensure!(self.workload.secret(&self.name, "token-secret")? == self.secret, "the cluster has another secret");
        Ok(self.workload.secret(&self.name, "expiration")?.parse()?)
    }

    fn wait_until_valid_past(&self, time: Timestamp) -> Result<()> {
        wait::until("the token to be renewed", PATIENCE, || {
            let expiry = self.expiry()?;
            ensure!(expiry > time, "it expires at {expiry}");
            Ok(())
        })
    }

    fn expire(&self) -> Result<()> {
        self.workload
            .patch("Secret", &self.name, &json!({"stringData": {"expiration": "2001-01-01T00:00:00Z"}}))
            .map(drop)
    }
}

#[test]
#[ignore = "needs the lab"]
fn an_expired_or_deleted_token_is_made_again_until_the_machine_joins() -> Result<()> {
    let scene = Scene::running("tokens")?;
    let mut operator = scene.launch(&[])?;
    scene.worker("a", json!({}))?;
    let data = scene.data("a")?;
    let token = Token::of(&data)?;
    assert!(token.expiry()? > Timestamp::now());

    token.expire()?;
    token.wait_until_valid_past(Timestamp::now())?;
    token.workload.delete("Secret", &token.name)?;
    token.wait_until_valid_past(Timestamp::now())?;
    scene.event("TokenRestored")?;

    scene.set_status("Machine", "a", json!({"nodeRef": {"name": "a"}}))?;
    scene.api.wait_for("Secret", "a", PATIENCE, |secret| secret["data"]["join-token"].is_null())?;
    token.workload.delete("Secret", &token.name)?;
    scene.worker("later", json!({}))?;
    scene.data("later")?;
    operator.process.terminate()?;
    assert_eq!(token.workload.find("Secret", &token.name)?, None);
    assert_eq!(scene.data("a")?, data);
    assert_eq!(scene.api.get("CapstanConfig", "a")?["metadata"]["generation"], 1);
    assert!(!operator.log()?.contains(&token.secret));

    let mut requests = scene.requests()?;
    requests.retain(|request| request.name == "later");
    let requests: Vec<_> = requests.iter().map(|request| format!("{} {}", request.verb, request.resource)).collect();
    assert_eq!(requests, ["create secrets", "patch capstanconfigs/status"]);
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn data_is_not_offered_before_its_token_is_valid_and_a_crash_changes_neither() -> Result<()> {
    let scene = Scene::running("unreachable")?;
    let kubeconfig = scene.api.secret("prod-kubeconfig", "value")?;
    scene.put_secret("prod-kubeconfig", json!({"value": kubeconfig.replace(API_SERVER, "127.0.0.1:1")}))?;
    let operator = scene.launch(&[])?;
    scene.worker("a", json!({}))?;
    let message = scene.wait_for("a", "RequestFailed")?;
    assert!(message.contains("join token") && message.contains("Connection refused"), "{message}");
    assert!(scene.api.get("CapstanConfig", "a")?["status"]["dataSecretName"].is_null());
    let data = scene.api.secret("a", "value")?;
    drop(operator);

    let _operator = scene.launch(&[])?;
    scene.put_secret("prod-kubeconfig", json!({"value": kubeconfig}))?;
    assert_eq!(scene.data("a")?, data);
    assert!(Token::of(&data)?.expiry()? > Timestamp::now());
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_pools_token_is_extended_while_it_grows_and_rotated_once_it_has() -> Result<()> {
    let scene = Scene::running("pool")?;
    let _operator = scene.launch(&["--bootstrap-token-ttl=10s"])?;
    scene.config(&scene.group("MachinePool", "pool")?, json!({}))?;
    let data = scene.data("pool")?;
    let first = Token::of(&data)?;
    first.wait_until_valid_past(first.expiry()?)?;
    assert_eq!(scene.data("pool")?, data);

    scene.set_status("MachinePool", "pool", json!({"nodeRefs": [{"name": "node"}]}))?;
    let second = wait::until("a new token", PATIENCE, || {
        let token = Token::of(&scene.data("pool")?)?;
        ensure!(token.name != first.name, "it is the first one still");
        Ok(token)
    })?;
    // Both exist: the new one was valid before it was handed out, and the old one is left to lapse.
    assert!(second.expiry()? >= first.expiry()?);
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn file_discovery_needs_no_token_and_no_workload_cluster() -> Result<()> {
    let scene = Scene::running("file-discovery")?;
    scene.api.delete("Secret", "prod-kubeconfig")?;
    let _operator = scene.launch(&[])?;
    let discovery = json!({"file": {"kubeConfigPath": "/k", "kubeConfig": {"user": {"exec": {"command": "login"}}}}});
    scene.worker("a", json!({"joinConfiguration": {"discovery": discovery}}))?;
    let kubeconfig: Value = serde_yaml::from_str(&file(&scene.data("a")?, "/k")?)?;
    assert_eq!(kubeconfig["clusters"][0]["cluster"]["server"], "https://prod.example:6443");
    assert!(scene.api.get("Secret", "a")?["data"]["join-token"].is_null());
    Ok(())
}
