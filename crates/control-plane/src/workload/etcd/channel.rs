//! gRPC over one stream that is open and encrypted already.
//!
//! tonic's own channel adds a queue and reconnection, which double what each member costs in memory.

use std::time::Duration;

use anyhow::Result;
use etcd_client::Channel;
use http::uri::{Authority, Scheme};
use http::{Request, Uri};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tonic::body::Body;
use tower::BoxError;
use tower::util::BoxCloneSyncService;

use crate::workload::tunnel::Stream;

/// A defragmentation is silent for longer than proxies keep an idle connection.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// `host` only names the member.
pub async fn over(stream: impl Stream + 'static, host: &str) -> Result<Channel> {
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder.timer(TokioTimer::new()).keep_alive_interval(KEEP_ALIVE);
    let (sender, connection) = builder.handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let authority = Authority::try_from(host)?;
    let send = move |mut request: Request<Body>| {
        let mut sender = sender.clone();
        let mut uri = request.uri().clone().into_parts();
        (uri.scheme, uri.authority) = (Some(Scheme::HTTP), Some(authority.clone()));
        async move {
            *request.uri_mut() = Uri::from_parts(uri)?;
            Ok::<_, BoxError>(sender.send_request(request).await?.map(Body::new))
        }
    };
    Ok(Channel::Custom(BoxCloneSyncService::new(tower::service_fn(send))))
}
