use std::fs;

use anyhow::Result;
use capstan_lab::cmd;
use capstan_lab::command::Run;
use capstan_lab::processes::condition;
use serde_json::{Value, json};

use super::scene::{Scene, file};
use crate::fixture::PATIENCE;

/// A certificate from OpenSSL, as a Secret's entries. `key` is the command that makes its key.
fn certificate(key: &str, is_ca: bool) -> Result<Value> {
    let folder = tempfile::tempdir()?;
    let key_file = folder.path().join("key");
    fs::write(&key_file, cmd!("openssl").args(key.split(' ')).text()? + "\n")?;
    let mut request = cmd!("openssl", "req", "-x509", "-days", "30", "-key", &key_file);
    request.args(["-subj", "/DC=com/DC=example/OU=One/OU=Two/CN=Own CA", "-addext"]);
    let certificate = request.arg(format!("basicConstraints=critical,CA:{is_ca}")).text()?;
    Ok(json!({"tls.crt": certificate + "\n", "tls.key": fs::read_to_string(key_file)?}))
}

const PKCS1: &str = "genrsa -traditional 2048";
const PKCS8: &str = "genpkey -algorithm RSA";
const SEC1: &str = "ecparam -genkey -name prime256v1";

#[test]
#[ignore = "needs the lab"]
fn a_users_authorities_win_in_any_form_and_the_rest_are_generated() -> Result<()> {
    let scene = Scene::new("own-ca")?;
    let mut given = Vec::new();
    for (secret, path, key) in
        [("prod-ca", "ca", PKCS1), ("prod-etcd", "etcd/ca", PKCS8), ("prod-proxy", "front-proxy-ca", SEC1)]
    {
        let entries = certificate(key, true)?;
        given.push((secret, path, scene.put_secret(secret, entries.clone())?, entries));
    }
    let _operator = scene.launch(&[])?;
    scene.control_plane_machine("cp-0", json!({"clusterConfiguration": {"encryptionAlgorithm": "ECDSA-P256"}}))?;
    let data = scene.data("cp-0")?;

    for (secret, path, stored, entries) in given {
        assert_eq!(file(&data, &format!("/etc/kubernetes/pki/{path}.crt"))?, entries["tls.crt"]);
        assert_eq!(file(&data, &format!("/etc/kubernetes/pki/{path}.key"))?, entries["tls.key"]);
        assert_eq!(scene.api.get("Secret", secret)?, stored);
    }
    assert!(file(&data, "/etc/kubernetes/pki/sa.key")?.contains("BEGIN EC PRIVATE KEY"));
    assert_eq!(scene.api.get("Secret", "prod-sa")?["metadata"]["ownerReferences"][0]["kind"], "Cluster");
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_bad_authority_is_named_until_it_is_mended() -> Result<()> {
    let scene = Scene::new("bad-ca")?;
    let (good, other) = (certificate(SEC1, true)?, certificate(SEC1, true)?);
    scene.put_secret("prod-ca", json!({"tls.crt": "hello", "tls.key": "hunter2"}))?;
    let operator = scene.launch(&[])?;
    scene.control_plane_machine("cp-0", json!({}))?;
    assert!(scene.wait_for("cp-0", "CertificatesInvalid")?.starts_with("the Secret prod-ca is unusable"));

    let mismatched = json!({"tls.crt": good["tls.crt"], "tls.key": other["tls.key"]});
    for (entries, fault) in [(certificate(SEC1, false)?, "is not a CA"), (mismatched, "does not match")] {
        scene.put_secret("prod-ca", entries)?;
        let names_fault =
            |config: &Value| condition(config, "CertificatesAvailable")["message"].to_string().contains(fault);
        scene.api.wait_for("CapstanConfig", "cp-0", PATIENCE, names_fault)?;
    }
    scene.put_secret("prod-ca", good.clone())?;
    assert_eq!(file(&scene.data("cp-0")?, "/etc/kubernetes/pki/ca.key")?, good["tls.key"]);
    let log = operator.log()?;
    assert!(!log.contains("hunter2") && !log.contains("PRIVATE KEY"));
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn an_external_etcd_waits_for_its_two_secrets() -> Result<()> {
    let scene = Scene::new("external-etcd")?;
    let _operator = scene.launch(&[])?;
    let external = json!({
        "endpoints": ["https://etcd.example:2379"], "caFile": "/e/ca", "certFile": "/e/crt", "keyFile": "/e/key",
    });
    scene.control_plane_machine("cp-0", json!({"clusterConfiguration": {"etcd": {"external": external}}}))?;
    assert_eq!(scene.wait_for("cp-0", "CertificatesNotFound")?, "the Secret prod-etcd does not exist");

    let (ca, client) = (certificate(SEC1, true)?, certificate(SEC1, false)?);
    scene.put_secret("prod-etcd", json!({"tls.crt": ca["tls.crt"]}))?;
    scene.put_secret("prod-apiserver-etcd-client", client.clone())?;
    let data = scene.data("cp-0")?;
    assert_eq!(file(&data, "/e/ca")?, ca["tls.crt"]);
    assert_eq!(file(&data, "/e/key")?, client["tls.key"]);
    Ok(())
}
