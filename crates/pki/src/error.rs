use jiff::Timestamp;

pub type Result<T> = std::result::Result<T, Error>;

/// What is wrong with some key material. The caller adds where it came from.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the {0} is not PEM")]
    NotPem(&'static str),
    #[error("the {0} is missing")]
    Missing(&'static str),
    #[error("expected a {expected}, but the PEM holds {found}")]
    WrongBlock { expected: &'static str, found: String },
    #[error("the certificate is not valid X.509: {0}")]
    BadCertificate(String),
    #[error("the certificate {0:?} is not a CA: its basic constraints lack CA:TRUE")]
    NotCa(String),
    #[error("the CA {0:?} may not sign certificates: its key usage lacks keyCertSign")]
    CannotSign(String),
    #[error("the certificate {subject:?} expired at {at}")]
    Expired { subject: String, at: Timestamp },
    #[error("the certificate {subject:?} is not valid until {at}")]
    NotYetValid { subject: String, at: Timestamp },
    #[error("the cluster's keys cannot be encrypted")]
    Sealing,
    #[error("the private key is encrypted; store it without a passphrase")]
    EncryptedKey,
    #[error("the private key is damaged or unsupported; kubeadm takes RSA of 2048 to 8192 bits, P-256, P-384 or P-521")]
    UnsupportedKey,
    #[error("the private key does not match the {0}")]
    KeyMismatch(&'static str),
    #[error("the private key belongs to certificate {0} of the bundle; put that certificate first")]
    SignerNotFirst(usize),
    #[error("unknown key algorithm {0:?}; use RSA-2048, RSA-3072, RSA-4096, ECDSA-P256 or ECDSA-P384")]
    UnknownAlgorithm(String),
    #[error("the validity period must be positive and end before the year 9999")]
    BadLifetime,
    #[error("the client certificate for an external etcd cannot be generated; supply it")]
    NotGenerated,
    #[error("the kubeconfig {0}")]
    BadKubeconfig(&'static str),
    #[error("a bootstrap token must have the form [a-z0-9]{{6}}.[a-z0-9]{{16}}")]
    BadToken,
    #[error("cannot make the certificate: {0}")]
    Signing(#[from] rcgen::Error),
    #[error("cannot encode the certificate or key")]
    Encoding,
}
