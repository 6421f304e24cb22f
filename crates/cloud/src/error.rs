pub type Result<T> = std::result::Result<T, Error>;

/// Why a backend could not do something. The message goes into conditions, so it never holds a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    BackendDisabled,
    InvalidCredentials,
    InvalidSpec,
    /// No answer came, so the request may or may not have taken effect.
    Unreachable,
    /// The backend answered with an error.
    Refused,
    ImageUnavailable,
    /// Something that this cluster did not create has the name that it needs.
    NameTaken,
    NoFreeAddress,
    /// The backend says for certain that something which was created no longer exists.
    Gone,
}

impl ErrorKind {
    pub fn with(self, message: impl Into<String>) -> Error {
        Error { kind: self, message: message.into() }
    }

    /// The reason that a condition gives.
    pub fn reason(self) -> &'static str {
        match self {
            Self::BackendDisabled => "BackendDisabled",
            Self::InvalidCredentials => "InvalidCredentials",
            Self::InvalidSpec => "InvalidSpec",
            Self::Unreachable => "BackendUnreachable",
            Self::Refused => "BackendError",
            Self::ImageUnavailable => "ImageUnavailable",
            Self::NameTaken => "NameTaken",
            Self::NoFreeAddress => "NoFreeAddress",
            Self::Gone => "ResourceGone",
        }
    }
}
