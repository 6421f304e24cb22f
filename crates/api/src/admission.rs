//! Defaults and validation, as the webhooks and the command-line tool apply them.

use std::fmt;

use kube::api::ObjectMeta;

use crate::v1beta1;

/// A kind with defaults and rules beyond its schema.
pub trait Admit: Sized {
    /// Fills in what the user left out. `old` is the stored object, on an update.
    fn apply_defaults(&mut self, _old: Option<&Self>) {}

    fn validate(&self, change: Change<'_, Self>, findings: &mut Findings);

    /// Warns of the fields of an older API version that were set and have no effect. Conversion notes them in `metadata`.
    fn conversion_warnings(metadata: &ObjectMeta, namespace: Option<&str>) -> Vec<String> {
        metadata.annotations.iter().flat_map(|annotations| v1beta1::warnings(annotations, namespace)).collect()
    }
}

/// What a request does to an object.
pub struct Change<'a, K> {
    /// The stored object; `None` on creation.
    pub old: Option<&'a K>,
    /// The topology controller finds template changes by a dry run, which immutability must let through.
    pub topology_dry_run: bool,
    /// The object's kind, where `K` holds the fields of several.
    pub kind: Option<&'a str>,
}

impl<'a, K> Change<'a, K> {
    pub fn create() -> Self {
        Self { old: None, topology_dry_run: false, kind: None }
    }

    pub fn update(old: &'a K) -> Self {
        Self { old: Some(old), topology_dry_run: false, kind: None }
    }
}

/// Where a field is, as in `spec.files[2].path`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path(String);

impl Path {
    pub fn new(root: &str) -> Self {
        Self(root.to_owned())
    }

    /// `name` may hold several steps, joined by dots.
    pub fn field(&self, name: &str) -> Self {
        Self(format!("{self}.{name}"))
    }

    /// A list's index or a map's key.
    pub fn at(&self, index: impl fmt::Display) -> Self {
        Self(format!("{self}[{index}]"))
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub path: String,
    pub message: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path, self.message)
    }
}

/// Everything wrong with an object, so that one attempt shows it all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Findings {
    pub errors: Vec<Finding>,
    pub warnings: Vec<Finding>,
}

impl Findings {
    pub fn error(&mut self, path: impl fmt::Display, message: impl Into<String>) {
        self.errors.push(Finding { path: path.to_string(), message: message.into() });
    }

    pub fn warn(&mut self, path: impl fmt::Display, message: impl Into<String>) {
        self.warnings.push(Finding { path: path.to_string(), message: message.into() });
    }

    pub fn immutable<T: PartialEq + ?Sized>(&mut self, path: impl fmt::Display, old: &T, new: &T) {
        if old != new {
            self.error(path, "cannot be changed");
        }
    }

    /// All errors on one line, or `None` if the object is acceptable.
    pub fn refusal(&self) -> Option<String> {
        let errors: Vec<_> = self.errors.iter().map(Finding::to_string).collect();
        (!errors.is_empty()).then(|| errors.join("; "))
    }
}

/// Validates `object` as the validating webhook would.
pub fn check<K: Admit>(object: &K, change: Change<'_, K>) -> Findings {
    let mut findings = Findings::default();
    object.validate(change, &mut findings);
    findings
}
