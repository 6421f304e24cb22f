//! Labels, by which resources are found and in which facts about them are kept. Changing one would orphan them.

use std::collections::BTreeMap;

use capstan_api::meta::is_label_value;

use super::Id;
use crate::names::{host_name, label};

pub type Labels = BTreeMap<String, String>;

/// On a server and its volumes. A machine's own name may be too long to select by.
const HOST_NAME: &str = "capstan.cluster.x-k8s.io/host-name";
/// A value holds 63 characters, and must begin and end with a letter or a digit.
const PIECE: usize = 61;

/// One cluster's claim on resources.
pub struct Owner {
    pub cluster_id: String,
}

impl Owner {
    pub fn new(cluster_id: &str) -> Self {
        Self { cluster_id: cluster_id.to_owned() }
    }

    /// The name of the cluster's network, its firewall and its load balancer.
    pub fn name(&self) -> String {
        format!("capstan-{}", self.cluster_id)
    }

    pub fn owns(&self, labels: &Labels) -> bool {
        labels.get(label::CLUSTER_ID) == Some(&self.cluster_id)
    }

    /// The cluster's label, and `more`.
    pub fn labels(&self, more: &[(&str, &str)]) -> Labels {
        let all = more.iter().copied().chain([(label::CLUSTER_ID, self.cluster_id.as_str())]);
        all.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    pub fn selector(&self, more: &[(&str, &str)]) -> String {
        selector(&self.labels(more))
    }

    pub fn machine_labels(&self, machine: &str) -> Labels {
        let mut labels = self.labels(&[(HOST_NAME, &host_name(&self.cluster_id, machine))]);
        write(&mut labels, label::MACHINE, machine);
        labels
    }

    pub fn machine_selector(&self, machine: &str) -> String {
        self.selector(&[(HOST_NAME, &host_name(&self.cluster_id, machine))])
    }
}

pub fn selector(labels: &Labels) -> String {
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

/// Keeps `text` under `key`, or in pieces under `key.1` and on if it is too long. Empty text removes it.
pub fn write(labels: &mut Labels, key: &str, text: &str) {
    labels.retain(|other, _| other != key && !other.starts_with(&format!("{key}.")));
    if !is_label_value(text) {
        let pieces = text.as_bytes().chunks(PIECE).map(String::from_utf8_lossy);
        labels.extend(pieces.zip(1..).map(|(piece, number)| (format!("{key}.{number}"), format!("x{piece}x"))));
    } else if !text.is_empty() {
        labels.insert(key.to_owned(), text.to_owned());
    }
}

pub fn read(labels: &Labels, key: &str) -> String {
    let piece = |number: usize| labels.get(&format!("{key}.{number}"))?.strip_prefix('x')?.strip_suffix('x');
    labels.get(key).cloned().unwrap_or_else(|| (1..).map_while(piece).collect())
}

pub fn write_ids(labels: &mut Labels, key: &str, ids: impl IntoIterator<Item = Id>) {
    write(labels, key, &ids.into_iter().map(|id| id.to_string()).collect::<Vec<_>>().join("."));
}

pub fn read_ids(labels: &Labels, key: &str) -> Vec<Id> {
    read(labels, key).split('.').filter_map(|id| id.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_of_any_length_survives_in_valid_labels() {
        let mut labels = Labels::new();
        for length in (0..=253).rev() {
            let text: String = "a.b-c".chars().cycle().take(length).collect();
            write(&mut labels, "key", &text);
            assert_eq!(read(&labels, "key"), text);
            assert!(labels.values().all(|value| is_label_value(value)), "{labels:?}");
        }
        assert_eq!(labels, Labels::new());
    }
}
