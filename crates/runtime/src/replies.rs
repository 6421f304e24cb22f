//! Reads an API server's replies within their limits.

mod scanner;

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use capstan_client::Confidential;
use futures::{StreamExt, stream};
use http::{Response, header};
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use kube::client::DynBody;
use kube::core::response::StatusDetails;
use tokio::sync::Mutex;
use tokio::time::Instant;
use tower::BoxError;

use self::scanner::{Scanner, WatchLines};
use crate::limits::{Breach, Limits};

pub type Reply = Response<Box<DynBody>>;

const SHORTEST_WATCH: Duration = Duration::from_secs(2);
/// Larger replies of one server are read one at a time, so that many at once cannot add up.
const LARGEST_ORDINARY: usize = 256 << 10;

pub async fn whole(reply: Reply, limits: Limits, large_turn: &Mutex<()>) -> Result<Reply, BoxError> {
    let (head, body) = reply.into_parts();
    Ok(Response::from_parts(head, body_of(read(body, limits, large_turn).await?)))
}

async fn read(mut body: Box<DynBody>, limits: Limits, large_turn: &Mutex<()>) -> Result<Bytes, BoxError> {
    let mut content = BytesMut::new();
    let mut scanner = Scanner::default();
    let mut turn = None;
    while let Some(frame) = body.frame().await {
        let Ok(chunk) = frame?.into_data() else { continue };
        if content.len() + chunk.len() > limits.bytes {
            return Err(Breach::Bytes(limits.bytes).into());
        }
        if let Some(most) = limits.values {
            scanner.count_values(&chunk, most)?;
        }
        content.extend_from_slice(&chunk);
        if content.len() > LARGEST_ORDINARY && turn.is_none() {
            turn = Some(large_turn.lock().await);
        }
    }
    Ok(content.freeze())
}

/// A Status that is safe to show, and holds the `Retry-After` header. A body that is too large counts as none.
pub async fn refusal(reply: Reply, limits: Limits, confidential: &Confidential) -> Result<Reply, BoxError> {
    let (head, body) = reply.into_parts();
    let content = read(body, Limits { bytes: LARGEST_ORDINARY, ..limits }, &Mutex::default()).await;
    let mut status = confidential.status(head.status, &content.unwrap_or_default());
    if let Some(seconds) = head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok()) {
        status.details.get_or_insert_with(no_details).retry_after_seconds = seconds;
    }
    Ok(Response::from_parts(head, body_of(serde_json::to_vec(&status)?.into())))
}

pub fn watch(reply: Reply, limits: Limits) -> Reply {
    let mut lines = WatchLines::new(limits);
    reply.map(|body| {
        let frames = BodyStream::new(body).map(move |frame| {
            let mut frame = frame?;
            if let Some(chunk) = frame.data_mut() {
                *chunk = lines.reflow(chunk)?;
            }
            Ok(frame)
        });
        lasting(Box::new(StreamBody::new(frames)))
    })
}

/// kube renews a watch as soon as it ends, so a server or proxy that ends each at once would be asked without a pause.
fn lasting(body: Box<DynBody>) -> Box<DynBody> {
    let earliest_end = Instant::now() + SHORTEST_WATCH;
    let frames = BodyStream::new(body).map(Some).chain(stream::iter([None])).filter_map(move |frame| async move {
        if !matches!(frame, Some(Ok(_))) {
            tokio::time::sleep_until(earliest_end).await;
        }
        frame
    });
    Box::new(StreamBody::new(Box::pin(frames)))
}

fn body_of(content: Bytes) -> Box<DynBody> {
    Box::new(Full::new(content).map_err(BoxError::from))
}

fn no_details() -> StatusDetails {
    let blank = String::new;
    StatusDetails { name: blank(), group: blank(), kind: blank(), uid: blank(), causes: vec![], retry_after_seconds: 0 }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::limits::WORKLOAD;

    #[tokio::test(start_paused = true)]
    async fn a_watch_gives_its_events_at_once_and_does_not_end_at_once() {
        for end in [None, Some(Err(BoxError::from("cut")))] {
            let frames = BodyStream::new(body_of("event".into())).chain(stream::iter(end));
            let (began, mut body) = (Instant::now(), lasting(Box::new(StreamBody::new(frames))));
            assert!(matches!(body.frame().now_or_never(), Some(Some(Ok(_)))));
            assert!(!matches!(body.frame().await, Some(Ok(_))));
            assert!(began.elapsed() >= SHORTEST_WATCH);
        }
    }

    #[tokio::test]
    async fn a_reply_is_bounded_in_bytes_and_in_values() {
        let limits = Limits { bytes: 20, values: Some(5), ..WORKLOAD };
        for (content, breach) in [
            (r#"["{,,,,,,,,", {}]"#, None),
            ("[{},{},{},{}]", Some(Breach::Values(5))),
            (r#""twenty-one letters.""#, Some(Breach::Bytes(20))),
        ] {
            let outcome = whole(Response::new(body_of(content.into())), limits, &Mutex::default()).await;
            assert_eq!(outcome.err().and_then(|error| Breach::behind(&*error)), breach, "{content}");
        }
    }
}
