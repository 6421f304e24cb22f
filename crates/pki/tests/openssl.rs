//! OpenSSL makes the CAs that users would bring, and judges what we issue.
#![cfg(test)]

use std::{fs, process::Command};

use capstan_pki::{
    Authority, ClusterCertificates, KeyAlgorithm, KeyPair, Purpose, ca_pins, certificate_expiry, generate_ca,
    kubeconfig,
};
use jiff::{SignedDuration, Timestamp};

const DAY: SignedDuration = SignedDuration::from_hours(24);
const EC: KeyAlgorithm = KeyAlgorithm::EcdsaP256;
const EC_KEY: &str = "ecparam -name prime256v1 -genkey";

struct OpenSsl(tempfile::TempDir);

impl OpenSsl {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn run(&self, arguments: &str) -> String {
        let output = Command::new("openssl").args(arguments.split_whitespace()).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "openssl {arguments}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn save(&self, name: &str, pair: &KeyPair) {
        fs::write(self.0.path().join(format!("{name}.crt")), &pair.cert).unwrap();
        fs::write(self.0.path().join(format!("{name}.key")), &pair.key).unwrap();
    }

    fn make(&self, name: &str, key_command: &str, request: &str) -> KeyPair {
        let mut pair = KeyPair { cert: String::new(), key: self.run(key_command) };
        self.save(name, &pair);
        pair.cert = self.run(&format!("req -x509 -new -days 30 -key {name}.key {request}"));
        self.save(name, &pair);
        pair
    }

    fn assert_signs(&self, ca: &KeyPair) {
        let now = Timestamp::now();
        let authority = Authority::load(ca, now).unwrap();
        self.save("trusted", ca);
        self.save("client", &authority.issue_client("me", &["a", "b"], EC, DAY, now).unwrap());
        self.save("server", &authority.issue_server("api", &["api.test", "127.0.0.1"], EC, DAY, now).unwrap());
        self.run("verify -CAfile trusted.crt -purpose sslclient client.crt");
        self.run(
            "verify -CAfile trusted.crt -purpose sslserver -verify_hostname api.test -verify_ip 127.0.0.1 server.crt",
        );
        assert_eq!(self.run("x509 -in client.crt -noout -subject -nameopt RFC2253"), "subject=CN=me,O=b,O=a\n");
        assert_eq!(self.run("x509 -in client.crt -noout -pubkey"), self.run("pkey -in client.key -pubout"));
    }
}

#[test]
fn generates_each_algorithm_in_its_traditional_form() {
    let openssl = OpenSsl::new();
    for (algorithm, bits) in KeyAlgorithm::ALL.into_iter().zip([2048, 3072, 4096, 256, 384]) {
        assert_eq!(algorithm.to_string().parse::<KeyAlgorithm>().unwrap(), algorithm);
        let ca = generate_ca("kubernetes", algorithm, 10, Timestamp::now()).unwrap();
        openssl.assert_signs(&ca);
        assert_eq!(openssl.run("pkey -in trusted.key -traditional"), ca.key);
        let text = openssl.run("x509 -in trusted.crt -noout -text");
        assert!(text.contains(&format!("({bits} bit)")) && text.contains("CA:TRUE, pathlen:0"), "{text}");
    }
}

#[test]
fn signs_with_every_form_of_key() {
    let openssl = OpenSsl::new();
    for key in [
        "genrsa -traditional 2048",
        "genpkey -algorithm RSA",
        EC_KEY,
        "ecparam -name secp384r1 -genkey -noout",
        "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-521",
    ] {
        let ca = openssl.make("ca", key, "-subj /CN=ca");
        openssl.assert_signs(&ca);
        let saved = |pem: &str| format!("Bag Attributes\n{pem}").replace('\n', "\r\n");
        openssl.assert_signs(&KeyPair { cert: saved(&ca.cert), key: saved(&ca.key) });
    }
}

#[test]
fn signs_under_any_name() {
    let openssl = OpenSsl::new();
    for request in [
        "-subj /DC=com/DC=example/OU=one/OU=two/CN=ca",
        "-multivalue-rdn -subj /O=org/OU=one+OU=two+CN=ca",
        "-utf8 -subj /O=Société/emailAddress=ca@example.com",
        "-subj /CN=ca -addext subjectKeyIdentifier=none -addext authorityKeyIdentifier=none",
    ] {
        openssl.assert_signs(&openssl.make("ca", EC_KEY, request));
    }
}

#[test]
fn signs_with_the_first_certificate_of_a_chain() {
    let openssl = OpenSsl::new();
    let root = openssl.make("root", EC_KEY, "-subj /CN=root");
    let ca = openssl.make("ca", EC_KEY, "-subj /CN=ca -CA root.crt -CAkey root.key");
    let chain = KeyPair { cert: format!("{}{}", ca.cert, root.cert), key: ca.key.clone() };
    openssl.assert_signs(&chain);

    let pin = |name: &str| {
        openssl.run(&format!("pkey -in {name}.key -pubout -outform DER -out public.der"));
        format!("sha256:{}", &openssl.run("dgst -sha256 -r public.der")[..64])
    };
    assert_eq!(ca_pins(&chain.cert).unwrap(), [pin("ca"), pin("root")]);

    let reversed = KeyPair { cert: format!("{}{}", root.cert, ca.cert), key: ca.key };
    assert!(Authority::load(&reversed, Timestamp::now()).unwrap_err().to_string().contains("certificate 2"));
}

#[test]
fn names_what_is_wrong_with_a_ca() {
    let openssl = OpenSsl::new();
    let ca = openssl.make("ca", EC_KEY, "-subj /CN=ca");
    let now = Timestamp::now();
    let with_key = |key: &str| KeyPair { cert: ca.cert.clone(), key: key.to_owned() };
    let with_cert = |cert: &str| KeyPair { cert: cert.to_owned(), key: ca.key.clone() };
    let cases = [
        (with_cert("hello"), now, "certificate is not PEM"),
        (with_cert(&ca.key), now, "expected a certificate"),
        (with_cert("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"), now, "not valid X.509"),
        (with_key(""), now, "private key is missing"),
        (with_key(&ca.cert), now, "holds CERTIFICATE"),
        (with_key(&openssl.run(EC_KEY)), now, "does not match"),
        (with_key(&openssl.run("genrsa 1024")), now, "unsupported"),
        (openssl.make("ed", "genpkey -algorithm ED25519", "-subj /CN=ed"), now, "unsupported"),
        (with_key(&openssl.run("pkey -in ca.key -aes128 -passout pass:x")), now, "encrypted"),
        (with_key(&openssl.run("ec -in ca.key -aes128 -passout pass:x")), now, "encrypted"),
        (openssl.make("leaf", EC_KEY, "-subj /CN=leaf -addext basicConstraints=CA:FALSE"), now, "not a CA"),
        (openssl.make("weak", EC_KEY, "-subj /CN=weak -addext keyUsage=digitalSignature"), now, "keyCertSign"),
        (ca.clone(), now + DAY * 31, "expired at"),
        (ca.clone(), now - DAY, "not valid until"),
    ];
    for (pair, at, expected) in cases {
        let message = Authority::load(&pair, at).unwrap_err().to_string();
        assert!(message.contains(expected), "{message:?} lacks {expected:?}");
    }
}

#[test]
fn checks_each_of_a_clusters_pairs() {
    let now = Timestamp::now();
    let certificates = ClusterCertificates::generate(EC, 10, now).unwrap();
    for purpose in Purpose::GENERATED {
        let pair = certificates.get(purpose).unwrap();
        purpose.check(pair, false, now).unwrap();
        let other = purpose.generate(EC, 10, now).unwrap();
        assert!(purpose.check(&KeyPair { key: other.key, ..pair.clone() }, false, now).is_err());
    }
    assert!(!format!("{certificates:?}").contains("PRIVATE"));

    let keyless = KeyPair { key: String::new(), ..certificates.etcd_ca };
    Purpose::EtcdCa.check(&keyless, true, now).unwrap();
    assert!(Purpose::EtcdCa.check(&keyless, false, now).is_err());
    Purpose::ServiceAccount.check(&certificates.cluster_ca, false, now).unwrap();

    let openssl = OpenSsl::new();
    openssl.save("sa", &certificates.service_account);
    assert_eq!(openssl.run("pkey -in sa.key -pubout"), certificates.service_account.cert);
}

#[test]
fn reads_back_a_kubeconfig() {
    let now: Timestamp = "2030-01-01T00:00:00Z".parse().unwrap();
    let ca = generate_ca("kubernetes", EC, 3650, now).unwrap();
    assert_eq!(certificate_expiry(&ca.cert).unwrap(), now + DAY * 3650);
    let config = kubeconfig::admin("no", "https://[::1]:6443", &ca, EC, now).unwrap();
    assert!(config.contains("name: \"no\"\n") && config.contains("current-context: \"no-admin@no\"\n"));
    assert_eq!(kubeconfig::server(config.as_bytes()).unwrap(), "https://[::1]:6443");
    assert_eq!(kubeconfig::client_expiry(config.as_bytes()).unwrap(), Some(now + kubeconfig::ADMIN_LIFETIME));
    assert_eq!(kubeconfig::client_expiry(b"users: [{user: {token: t}}]").unwrap(), None);
    assert!(kubeconfig::client_expiry(b"[").is_err());
}

#[test]
fn refuses_a_lifetime_that_cannot_be_written() {
    for days in [0, u32::MAX] {
        assert!(generate_ca("kubernetes", EC, days, Timestamp::now()).is_err());
    }
}
