//! Settings, and answers that a real store does not give on demand. `hack/test recovery` uses a real one.

use axum::Router;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use object_store::aws::AmazonS3ConfigKey;
use parking_lot::Mutex;
use serde_json::json;

use super::*;

async fn open(virtual_hosted: bool, entries: &[(&str, &str)], ambient: Option<&Ambient>) -> Result<Bucket> {
    let store = json!({"bucket": "etcd", "prefix": "a/b", "secretName": "s", "virtualHosted": virtual_hosted});
    let all = [("url", "https://store.invalid"), ("access-key", "public"), ("secret-key", "hunter2")];
    let data = all.iter().chain(entries).map(|(key, value)| (key.to_string(), value.as_bytes().to_vec()));
    let data = Some(data.map(|(key, value)| (key, k8s_openapi::ByteString(value))).collect());
    Bucket::open(&serde_json::from_value(store).unwrap(), &Secret { data, ..Secret::default() }, ambient).await
}

/// Gives its URL, on loopback.
async fn serve(answer: impl Fn(&Request) -> Response + Clone + Send + Sync + 'static) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let routes = Router::new().fallback(move |request: Request| std::future::ready(answer(&request)));
    tokio::spawn(axum::serve(listener, routes).into_future());
    url
}

async fn read_from(answer: impl Fn(&Request) -> Response + Clone + Send + Sync + 'static) -> Result<(String, i64)> {
    let bucket = open(false, &[("url", &serve(answer).await)], None).await?;
    bucket.read("c.json").await.map(|(text, age)| (text, age.as_secs()))
}

fn object() -> Response {
    let times = [("last-modified", "Fri, 01 Jan 2021 10:00:00 GMT"), ("date", "Fri, 01 Jan 2021 10:00:07 GMT")];
    (times, [("etag", "1")], "content").into_response()
}

#[tokio::test]
async fn a_link_expires_and_holds_no_secret_key() {
    let link = async |hosted| {
        let bucket = open(hosted, &[("region", "eu-1")], None).await.unwrap();
        bucket.link(Method::GET, "c.db", Duration::from_secs(90)).await.unwrap()
    };
    assert!(link(false).await.starts_with("https://store.invalid/etcd/a/b/c.db?"));
    let link = link(true).await;
    assert!(link.starts_with("https://etcd.store.invalid/a/b/c.db?"));
    assert!(link.contains("X-Amz-Expires=90") && link.contains("eu-1") && !link.contains("hunter2"));
}

#[tokio::test]
async fn a_bad_secret_is_named_by_its_key() {
    for (key, value, expected) in [
        ("url", "", "it has no key `url`"),
        ("url", "store.invalid", "`url` must look like https://HOST"),
        ("url", "ftp://store.invalid", "`url` must look like https://HOST"),
        ("secret-key", "\n", "it has no key `secret-key`"),
        ("access-key", "a\nb", "`access-key` holds characters that HTTP forbids"),
        ("ca.crt", "text", "`ca.crt` holds no certificate in PEM form"),
    ] {
        assert_eq!(format!("{:#}", open(false, &[(key, value)], None).await.err().unwrap()), expected);
    }
}

#[tokio::test]
async fn an_objects_age_is_by_the_stores_clock_and_a_blip_is_ridden_out() {
    let failures = Arc::new(Mutex::new(vec![StatusCode::SERVICE_UNAVAILABLE; 2]));
    let answer = move |_: &Request| failures.lock().pop().map_or_else(object, IntoResponse::into_response);
    assert_eq!(read_from(answer).await.unwrap(), ("content".into(), 7));
}

#[tokio::test]
async fn only_the_stores_own_code_means_absent_and_no_refusal_is_quoted() {
    for (status, body, expected) in [
        (404, "<Error><Code>NoSuchKey</Code></Error>", "has no such object"),
        (404, "<Error><Code>NoSuchBucket</Code></Error>", "answered 404 NoSuchBucket"),
        (404, "<html>hunter2", "answered 404 Not Found"),
        (403, "<Error><Code>AccessDenied</Code><Message>hunter2</Message></Error>", "answered 403 AccessDenied"),
    ] {
        let answer = move |_: &Request| (StatusCode::from_u16(status).unwrap(), body).into_response();
        let error = read_from(answer).await.unwrap_err();
        assert_eq!(format!("{error:#}"), format!("the store {expected}"));
        assert_eq!(is_absent(&error), expected == "has no such object");
    }
}

#[tokio::test]
async fn a_list_is_read_in_googles_xml_namespace_too() {
    let object = "<Key>a/b/c/d.db</Key><Size>7</Size><LastModified>2021-01-01T10:00:00.000Z</LastModified>";
    let list = format!(
        "<?xml version='1.0' encoding='UTF-8'?><ListBucketResult xmlns='http://doc.s3.amazonaws.com/2006-03-01'>\
         <IsTruncated>false</IsTruncated><Contents><Generation>1</Generation>{object}</Contents></ListBucketResult>"
    );
    let bucket = open(false, &[("url", &serve(move |_| list.clone().into_response()).await)], None).await.unwrap();
    assert_eq!(bucket.list("c").await.unwrap(), [("c/d.db".to_owned(), 7)].into());
}

#[tokio::test]
async fn a_reply_past_the_limit_is_refused() {
    let error = read_from(|_| vec![0_u8; LARGEST_REPLY + 1].into_response()).await.unwrap_err();
    assert!(error.to_string().contains("length limit"), "{error}");
}

#[tokio::test]
async fn the_operators_identity_serves_only_where_it_is_allowed_and_signs_no_link() {
    let keys =
        json!({"AccessKeyId": "OPERATOR", "SecretAccessKey": "s", "Token": "t", "Expiration": "2999-01-01T00:00:00Z"});
    let agent = serve(move |_| keys.to_string().into_response()).await;
    let token = tempfile::NamedTempFile::new().unwrap();
    let settings = AmazonS3Builder::new()
        .with_config(AmazonS3ConfigKey::ContainerCredentialsFullUri, agent)
        .with_config(AmazonS3ConfigKey::ContainerAuthorizationTokenFile, token.path().to_str().unwrap());
    let ambient = Ambient::new(settings).unwrap();
    let url = serve(|request| match request.headers()["authorization"].to_str().unwrap().contains("=OPERATOR/") {
        true => object(),
        false => StatusCode::FORBIDDEN.into_response(),
    });
    let keyless = [("url", &*url.await), ("access-key", ""), ("secret-key", "")];

    let refusal = open(false, &keyless, None).await.err().unwrap().to_string();
    assert!(refusal.contains("--allow-ambient-identity"), "{refusal}");
    let bucket = open(false, &keyless, Some(&ambient)).await.unwrap();
    assert_eq!(bucket.read("c.json").await.unwrap().0, "content");
    assert!(bucket.link(Method::GET, "c.db", Duration::from_secs(90)).await.is_err());
    // A Secret's own keys come first.
    assert!(open(false, &keyless[..1], Some(&ambient)).await.unwrap().read("c.json").await.is_err());
}
