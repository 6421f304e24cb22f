//! AWS Signature Version 4, for the one shape of request that this backend sends: a POST with no query.

use aws_lc_rs::hmac;
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{HeaderValue, Request, Uri};
use jiff::Timestamp;

use crate::names::digest;

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const SIGNED_HEADERS: &str = "content-type;host;x-amz-date";

pub struct Signer {
    pub access_key: String,
    pub secret_key: String,
    pub region: String,
}

impl Signer {
    pub fn post(
        &self,
        service: &str,
        url: &str,
        content_type: &str,
        body: &str,
        now: Timestamp,
    ) -> http::Result<Request<Bytes>> {
        let url: Uri = url.parse()?;
        let (host, path) = (url.authority().map_or("", |authority| authority.as_str()), url.path());
        let (day, time) = (now.strftime("%Y%m%d").to_string(), now.strftime("%Y%m%dT%H%M%SZ").to_string());
        let headers = format!("content-type:{content_type}\nhost:{host}\nx-amz-date:{time}\n");
        let canonical = format!("POST\n{path}\n\n{headers}\n{SIGNED_HEADERS}\n{}", digest(body));
        let scope = [&day, &self.region, service, "aws4_request"];
        let statement = format!("{ALGORITHM}\n{time}\n{}\n{}", scope.join("/"), digest(&canonical));

        let sign = |key: Vec<u8>, text: &str| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
        };
        let key = scope.into_iter().fold(format!("AWS4{}", self.secret_key).into_bytes(), sign);
        let signature: String = sign(key, &statement).iter().map(|byte| format!("{byte:02x}")).collect();
        let credential = format!("{}/{}", self.access_key, scope.join("/"));
        let proof =
            format!("{ALGORITHM} Credential={credential}, SignedHeaders={SIGNED_HEADERS}, Signature={signature}");
        let mut proof = HeaderValue::try_from(proof)?;
        proof.set_sensitive(true);

        let request = Request::post(&url).header(CONTENT_TYPE, content_type).header(HOST, host);
        request.header("x-amz-date", time).header(AUTHORIZATION, proof).body(body.to_owned().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_form_post_of_the_published_test_suite_gets_its_signature() {
        let secret_key = "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY".into();
        let signer = Signer { access_key: "AKIDEXAMPLE".into(), secret_key, region: "us-east-1".into() };
        let (url, form) = ("https://example.amazonaws.com/", "application/x-www-form-urlencoded");
        let request =
            signer.post("service", url, form, "Param1=value1", "2015-08-30T12:36:00Z".parse().unwrap()).unwrap();
        let (_, signature) = request.headers()[AUTHORIZATION].to_str().unwrap().split_once("Signature=").unwrap();
        assert_eq!(signature, "ff11897932ad3f4e8b18135d722051e5ac45fc38421b1da7b9d196a0fe09473a");
    }
}
