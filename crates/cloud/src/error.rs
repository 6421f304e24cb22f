pub type Result<T> = std::result::Result<T, Error>;

/// Why a backend could not do something. The message goes into conditions, so it never holds a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    /// The cloud's own name or number for the error.
    pub code: Option<String>,
}

impl Error {
    pub fn coded(self, code: impl ToString) -> Self {
        Self { code: Some(code.to_string()), ..self }
    }

    pub fn has_code(&self, code: &str) -> bool {
        self.code.as_deref() == Some(code)
    }

    /// Says what was being done.
    pub fn during(self, action: &str) -> Self {
        Self { message: format!("{action}: {self}"), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    BackendDisabled,
    InvalidCredentials,
    /// The credentials are good, and may not do this.
    Denied,
    InvalidSpec,
    /// No answer came, so the request may or may not have taken effect.
    Unreachable,
    /// The backend answered with an error.
    Refused,
    /// The cloud's rate limit, or our budget for it, left no room. The request had no effect.
    Throttled,
    /// What the request concerns is locked or in use for now. It had no effect.
    Busy,
    /// The cloud is still at work, and nothing is wrong.
    Pending,
    /// The backend cannot do this.
    Unsupported,
    /// A workload cluster asked for something that is not its own.
    NotAllowed,
    ImageUnavailable,
    /// The machine type or offering does not exist, or is too small.
    TypeUnavailable,
    UnusableUserData,
    UserDataTooLarge,
    /// Something that this cluster did not create has the name that it needs.
    NameTaken,
    NoFreeAddress,
    /// The backend says for certain that something which was created no longer exists.
    Gone,
}

impl ErrorKind {
    pub fn with(self, message: impl Into<String>) -> Error {
        Error { kind: self, message: message.into(), code: None }
    }

    /// The reason that a condition gives.
    pub fn reason(self) -> &'static str {
        match self {
            Self::BackendDisabled => "BackendDisabled",
            Self::InvalidCredentials => "InvalidCredentials",
            Self::Denied => "PermissionDenied",
            Self::InvalidSpec => "InvalidSpec",
            Self::Unreachable => capstan_api::infrastructure::BACKEND_UNREACHABLE,
            Self::Refused => "BackendError",
            Self::Throttled => "RateLimited",
            Self::Busy | Self::Pending => "WaitingForBackend",
            Self::Unsupported => "Unsupported",
            Self::NotAllowed => "NotAllowed",
            Self::TypeUnavailable => "TypeUnavailable",
            Self::UnusableUserData => "BootstrapDataUnusable",
            Self::UserDataTooLarge => "UserDataTooLarge",
            Self::ImageUnavailable => "ImageUnavailable",
            Self::NameTaken => "NameTaken",
            Self::NoFreeAddress => "NoFreeAddress",
            Self::Gone => "ResourceGone",
        }
    }
}
