//! What is repeated of a server's refusal. It ends up in conditions, events and logs, and may echo the request.

use http::{Method, StatusCode};
use kube::core::Status;

const LONGEST_MESSAGE: usize = 2048;

/// A server's or a parser's message can be as long as what it quotes.
pub fn shortened(mut message: String) -> String {
    if message.len() > LONGEST_MESSAGE {
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        message.push('…');
    }
    message
}

/// What a request held that must not be shown.
#[derive(Clone, Default)]
pub struct Confidential {
    /// Its body is a Secret, or a patch of one.
    pub body: bool,
    /// Its bearer token.
    pub token: Option<String>,
}

impl Confidential {
    pub fn of(method: &Method, resource: &str, token: Option<&str>) -> Self {
        let body = resource == "secrets" && ![Method::GET, Method::DELETE].contains(method);
        Self { body, token: token.filter(|token| !token.is_empty()).map(str::to_owned) }
    }

    /// The refusal as a Status with a code. Any other body, such as a proxy's page, is dropped.
    pub fn status(&self, code: StatusCode, body: &[u8]) -> Status {
        let answered = format!("the server answered {code}");
        let Some(mut status) = serde_json::from_slice::<Status>(body).ok().filter(|status| status.code != 0) else {
            return Status::failure(&answered, "").with_code(code.as_u16());
        };
        // An echo can be in any encoding, so no part of the message is safe.
        if self.body {
            let causes = status.details.take().into_iter().flat_map(|details| details.causes);
            let is_word = |text: &str| text.len() < 32 && text.chars().all(|c| c.is_ascii_alphabetic() || c == '.');
            let causes = causes.filter(|cause| is_word(&cause.field) && is_word(&cause.reason));
            status.message = causes.fold(answered, |text, cause| format!("{text}; {}: {}", cause.field, cause.reason));
        }
        if let Some(token) = &self.token {
            status.message = status.message.replace(token, "[hidden]");
        }
        status.message = shortened(status.message);
        status
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn told(method: Method, resource: &str, body: impl ToString) -> (u16, String) {
        let confidential = Confidential::of(&method, resource, Some("MARKED-TOKEN"));
        let status = confidential.status(StatusCode::BAD_REQUEST, body.to_string().as_bytes());
        (status.code, status.message)
    }

    #[test]
    fn a_body_that_is_no_status_gives_only_its_http_code() {
        for body in [r#"{"ErrStatus": {"code": 404}}"#, "<p>Authorization: Basic MARKED</p>"] {
            assert_eq!(told(Method::GET, "nodes", body), (400, "the server answered 400 Bad Request".into()));
        }
    }

    #[test]
    fn an_echo_of_a_secret_or_of_the_token_is_not_repeated() {
        let causes = [json!({"field": "data", "reason": "FieldValueTooLong", "message": "TUFSS0VE"})];
        let echo = json!({"code": 400, "message": "bad: TUFSS0VE from MARKED-TOKEN", "details": {"causes": causes}});
        assert_eq!(
            told(Method::POST, "secrets", &echo).1,
            "the server answered 400 Bad Request; data: FieldValueTooLong"
        );
        assert_eq!(told(Method::POST, "nodes", &echo).1, "bad: TUFSS0VE from [hidden]");
    }
}
