//! Commands inside containers.

use std::io;
use std::time::Duration;

use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};

use super::client::Client;
use crate::{Error, ErrorKind, Result};

const DEADLINE: Duration = Duration::from_secs(60);
const OUTPUT_LIMIT: usize = 32 << 20;

pub struct Process {
    id: String,
    stream: BufReader<TokioIo<Upgraded>>,
    /// Both output streams, as far as they have been read.
    pub output: Vec<u8>,
}

impl Process {
    pub async fn start(client: &Client, container: &str, command: &[&str], with_input: bool) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Created {
            id: String,
        }
        let config = json!({"Cmd": command, "AttachStdin": with_input, "AttachStdout": true, "AttachStderr": true});
        let Created { id } = client.post(&format!("/containers/{container}/exec"), &config).await?;
        let stream = client.attach(&format!("/exec/{id}/start"), &json!({"Detach": false})).await?;
        Ok(Self { id, stream: BufReader::new(stream), output: Vec::new() })
    }

    pub async fn write(&mut self, input: &str) -> Result<()> {
        self.stream.write_all(input.as_bytes()).await.map_err(broken)?;
        self.stream.flush().await.map_err(broken)
    }

    /// Adds to `output`. False once the process has ended.
    pub async fn read(&mut self) -> Result<bool> {
        match self.stream.fill_buf().await {
            Ok([]) => Ok(false),
            // Proxies often close without TLS's goodbye. The exit code shows whether all went well.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
            Err(error) => Err(broken(error)),
            Ok(_) => read_frame(&mut self.stream, &mut self.output).await.map(|()| true).map_err(broken),
        }
    }
}

/// Runs a command to its end, and returns its output if it succeeds.
pub async fn run(client: &Client, container: &str, command: &[&str]) -> Result<String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Session {
        running: bool,
        exit_code: i64,
    }
    let work = async {
        let mut process = Process::start(client, container, command, false).await?;
        while process.read().await? {}
        let output = String::from_utf8_lossy(&process.output);
        loop {
            match client.get(&format!("/exec/{}/json", process.id)).await? {
                Session { running: true, .. } => tokio::time::sleep(Duration::from_millis(100)).await,
                Session { exit_code: 0, .. } => return Ok(output.into_owned()),
                Session { exit_code, .. } => {
                    let problem = format!("a command in {container} ended with code {exit_code}: {}", output.trim());
                    return Err(ErrorKind::Refused.with(problem));
                }
            }
        }
    };
    client.within(DEADLINE, work).await
}

/// Output comes in frames: four bytes that name the stream, four of length, then the data.
pub async fn read_frame(stream: &mut (impl AsyncRead + Unpin), output: &mut Vec<u8>) -> io::Result<()> {
    stream.read_u32().await?;
    let length = stream.read_u32().await?;
    if output.len().saturating_add(length as usize) > OUTPUT_LIMIT {
        return Err(io::Error::other("too much output"));
    }
    stream.take(length.into()).read_to_end(output).await.map(drop)
}

fn broken(error: io::Error) -> Error {
    ErrorKind::Unreachable.with(format!("lost the connection to Podman during a command: {error}"))
}
