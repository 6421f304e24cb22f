//! The configuration of the kubelet and of kube-proxy, which a spec holds in free form.
//!
//! kubeadm passes over a misspelt field, and one of the wrong type stops the boot. So each has a list of its fields.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};

use super::validation::pattern;
use crate::admission::{Findings, Path};

/// The newest Kubernetes whose fields are listed.
const LISTED_RELEASE: &str = "v1.37";

static DURATION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^[-+]?(0|(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$"));

pub struct Component {
    /// Where a config spec has it.
    pub field: &'static str,
    api_version: &'static str,
    kind: &'static str,
    /// A line for each field: its path and its type. `[]` stands for a list's items, and `*` for any key.
    listing: &'static str,
}

pub const KUBELET: Component = Component {
    field: "capstan.kubeletConfiguration",
    api_version: "kubelet.config.k8s.io/v1beta1",
    kind: "KubeletConfiguration",
    listing: include_str!("components/kubelet.txt"),
};

pub const KUBE_PROXY: Component = Component {
    field: "capstan.kubeProxyConfiguration",
    api_version: "kubeproxy.config.k8s.io/v1alpha1",
    kind: "KubeProxyConfiguration",
    listing: include_str!("components/kube-proxy.txt"),
};

impl Component {
    /// The settings as the component reads them.
    pub fn document(&self, settings: &Map<String, Value>) -> Value {
        let mut fields = Map::from_iter(self.header().map(|(key, value)| (key.into(), value.into())));
        fields.extend(settings.clone());
        fields.into()
    }

    fn header(&self) -> [(&'static str, &'static str); 2] {
        [("apiVersion", self.api_version), ("kind", self.kind)]
    }

    /// `spec` is the path of the config spec.
    pub(super) fn validate(&self, settings: &Map<String, Value>, spec: &Path, findings: &mut Findings) {
        let path = spec.field(self.field);
        let types = Types(self.listing.lines().filter_map(|line| line.split_once(' ')).collect());
        for (name, value) in settings {
            match self.header().into_iter().find(|(key, _)| key == name) {
                // A document pasted whole may name its type, so long as it is the right one.
                Some((_, expected)) if value == expected => {}
                Some((_, expected)) => findings.error(path.field(name), format!("must be {expected}, or left out")),
                None => types.check(value, name, &path.field(name), findings),
            }
        }
    }
}

struct Types(BTreeMap<&'static str, &'static str>);

impl Types {
    fn lists(&self, prefix: &str) -> bool {
        self.0.keys().any(|listed| listed.starts_with(prefix))
    }

    /// `listed` is the value's path as the listing would spell it.
    fn check(&self, value: &Value, listed: &str, path: &Path, findings: &mut Findings) {
        let (item, any_key) = (format!("{listed}[]"), format!("{listed}.*"));
        if let Some(kind) = self.0.get(listed) {
            return mismatch(value, kind).into_iter().for_each(|expected| findings.error(path, expected));
        }
        let is_list = self.lists(&item);
        if !is_list && !self.lists(&format!("{listed}.")) {
            // It may be newer than the listing.
            return findings.warn(path, format!("is passed on, but Kubernetes {LISTED_RELEASE} has no such field"));
        }
        match value {
            Value::Null => {}
            Value::Array(items) if is_list => {
                items.iter().enumerate().for_each(|(index, value)| self.check(value, &item, &path.at(index), findings));
            }
            Value::Object(fields) if self.lists(&any_key) => {
                fields.iter().for_each(|(key, value)| self.check(value, &any_key, &path.at(key), findings));
            }
            Value::Object(fields) if !is_list => {
                for (name, value) in fields {
                    self.check(value, &format!("{listed}.{name}"), &path.field(name), findings);
                }
            }
            _ => findings.error(path, if is_list { "must be a list" } else { "must be a mapping" }),
        }
    }
}

/// What the value must be, unless it is.
fn mismatch(value: &Value, kind: &str) -> Option<&'static str> {
    // The node may fill in a part of it.
    let is_duration = |text: &str| DURATION.is_match(text) || text.contains("{{");
    let (fits, rule) = match kind {
        "text" => (value.is_string(), "must be a string; put it in quotes"),
        "flag" => (value.is_boolean(), "must be true or false, without quotes"),
        "integer" => (value.as_f64().is_some_and(|it| it.fract() == 0.0), "must be a whole number, without quotes"),
        "number" => (value.is_number(), "must be a number, without quotes"),
        "duration" => (value.as_str().is_some_and(is_duration), "must be a duration, such as 90s or 1h30m"),
        _ => (value.is_string() || value.is_number(), "must be a string or a number"),
    };
    (!fits && !value.is_null()).then_some(rule)
}
