//! AWS Signature Version 4, which both of the cloud's APIs take.

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use bytes::Bytes;
use http::Request;
use http::header::{CONTENT_TYPE, HeaderName};
use jiff::Timestamp;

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
    ) -> anyhow::Result<Request<Bytes>> {
        let identity = Credentials::new(&self.access_key, &self.secret_key, None, None, "Secret").into();
        let scope = SigningParams::builder().identity(&identity).region(&self.region).name(service);
        let parameters = scope.time(now.into()).settings(SigningSettings::default()).build()?;
        let headers = [(CONTENT_TYPE.as_str(), content_type)];
        let signable = SignableRequest::new("POST", url, headers.into_iter(), SignableBody::Bytes(body.as_bytes()))?;
        let (signature, _) = sign(signable, &parameters.into())?.into_parts();

        let mut request = Request::post(url).header(CONTENT_TYPE, content_type).body(body.to_owned().into())?;
        // The library's own way to add these would panic on a key that no header can hold.
        for (name, value) in signature.headers() {
            request.headers_mut().insert(HeaderName::try_from(name)?, value.try_into()?);
        }
        Ok(request)
    }
}

#[cfg(test)]
mod tests {
    use http::header::AUTHORIZATION;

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
