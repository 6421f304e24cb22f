//! Marked secrets are planted where a failure could quote them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use anyhow::{Result, ensure};
use base64::prelude::*;
use capstan_lab::wait;
use capstan_pki::{KeyAlgorithm, generate_ca};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::scene::{Scene, management};
use crate::fixture::PATIENCE;

const MARK: &str = "MARKEDSECRET";

#[test]
#[ignore = "needs the lab"]
fn no_key_password_or_token_reaches_a_condition_an_event_or_the_log() -> Result<()> {
    let scene = Scene::running("leaks")?;
    let operator = scene.launch(&[])?;
    let echo = management()?.sandbox().within(|| Ok(TcpListener::bind("127.0.0.1:0")?))?;
    let echoing = format!("http://{}", echo.local_addr()?);
    std::thread::spawn(move || echo.incoming().take(1000).flatten().for_each(|stream| drop(echo_request(stream))));

    let pair = generate_ca("client", KeyAlgorithm::EcdsaP256, 1, Timestamp::now())?;
    let broken_key = json!({
        "client-certificate-data": BASE64_STANDARD.encode(&pair.cert),
        "client-key-data": BASE64_STANDARD.encode(pair.key.replace('\n', "\\n")),
    });
    let closed = "https://127.0.0.1:1";
    let proxy = format!("http://user:{MARK}@127.0.0.1:1");
    let mut shown = String::new();
    for (name, cluster, user, expected) in [
        ("key", json!({"server": closed}), broken_key, "is not valid PEM"),
        ("proxy", json!({"server": closed, "proxy-url": proxy}), json!({}), "proxy"),
        ("scheme", json!({"server": closed, "proxy-url": proxy.replace("http", "ftp")}), json!({}), "must start with"),
        ("control", json!({"server": closed}), json!({"token": format!("a\n{MARK}")}), "its token holds characters"),
        ("echo", json!({"server": echoing}), json!({"token": format!("{MARK}\n")}), "400 Bad Request"),
    ] {
        scene.put_secret("prod-kubeconfig", json!({"value": kubeconfig(&cluster, &user)}))?;
        scene.worker(name, json!({}))?;
        shown += &wait::until(&format!("{name} to fail with {expected:?}"), PATIENCE, || {
            let message = scene.wait_for(name, "RequestFailed")?;
            ensure!(message.contains(expected), "it says {message:?}");
            Ok(message)
        })?;
    }
    scene.event("ReconcileFailed")?;
    shown += &json!(scene.api.list("Event")?).to_string();
    shown += &operator.log()?;

    let token = scene.api.secret("echo", "join-token")?;
    let token_secret = token.split('.').skip(1).collect::<String>();
    // The last is how a PEM text begins as decimal bytes.
    for secret in [MARK, &token_secret, &BASE64_STANDARD.encode(&token_secret), "PRIVATE KEY", "45, 45, 45"] {
        ensure!(!shown.contains(secret), "{secret} is shown in {shown}");
    }
    Ok(())
}

fn kubeconfig(cluster: &Value, user: &Value) -> String {
    let context = json!({"name": "c", "context": {"cluster": "c", "user": "u"}});
    json!({
        "current-context": "c", "contexts": [context],
        "clusters": [{"name": "c", "cluster": cluster}], "users": [{"name": "u", "user": user}],
    })
    .to_string()
}

/// Has nothing to read, refuses every write, and quotes the whole request in both answers.
fn echo_request(mut stream: TcpStream) -> Result<()> {
    let mut reader = BufReader::new(&stream);
    let head: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut request = head.join("\n");
    reader.take(length.unwrap_or(0)).read_to_string(&mut request)?;
    let code = if request.starts_with("GET") { 404 } else { 400 };
    let body = json!({"kind": "Status", "status": "Failure", "code": code, "message": request}).to_string();
    Ok(write!(stream, "HTTP/1.1 {code} No\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())?)
}
