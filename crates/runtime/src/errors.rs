//! Reading the errors of Kubernetes clients.

use std::time::Duration;

use capstan_client::shortened;
use kube::core::Status;

/// A server that asks for a longer rest is asked again after this one.
const LONGEST_REST: Duration = Duration::from_mins(5);

/// An error and its causes on one line, each once. kube's own wrappers repeat their cause and dump its fields.
pub fn explain(error: &anyhow::Error) -> String {
    let mut causes = Vec::new();
    for cause in error.chain() {
        match cause.downcast_ref() {
            Some(kube::Error::Api(status)) => {
                causes.push(status.message.clone());
                break;
            }
            Some(_) if cause.source().is_some() => {}
            _ => causes.push(cause.to_string()),
        }
    }
    shortened(causes.join(": "))
}

/// How long the server has asked to be left alone.
pub fn retry_after(status: Option<&Status>) -> Duration {
    let seconds = status.and_then(|status| status.details.as_ref()).map_or(0, |details| details.retry_after_seconds);
    Duration::from_secs(seconds.into()).min(LONGEST_REST)
}

/// The API server's answer, if that is what the error is.
pub fn status_of(error: &anyhow::Error) -> Option<&Status> {
    error.chain().find_map(|cause| match cause.downcast_ref() {
        Some(kube::Error::Api(status)) => Some(&**status),
        _ => None,
    })
}

pub fn is_not_found(error: &anyhow::Error) -> bool {
    status_of(error).is_some_and(|status| status.code == 404)
}

/// The object changed since it was read, or exists already.
pub fn is_conflict(error: &anyhow::Error) -> bool {
    status_of(error).is_some_and(|status| status.code == 409)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_is_told_once() {
        let explained = |error| explain(&anyhow::Error::new(error).context("creating Machine a"));
        let refusal = kube::Error::Api(Status::failure("quota exceeded", "Forbidden").boxed());
        assert_eq!(explained(refusal), "creating Machine a: quota exceeded");
        assert_eq!(explained(kube::Error::Service("no answer".into())), "creating Machine a: no answer");
    }
}
