//! Kubernetes' own types inside ours. Their schemas would dwarf the CRDs, so the webhook checks them instead.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::admission::{Findings, Path};

/// Reads `written` as a `T`, and reports each field that `T` does not have or that has the wrong type.
pub fn read<T: DeserializeOwned + Serialize>(written: &Value, path: &Path, findings: &mut Findings) -> Option<T> {
    let typed: T = serde_path_to_error::deserialize(written)
        .map_err(|error| match error.path().iter().next() {
            Some(_) => findings.error(path.field(&error.path().to_string()), error.inner().to_string()),
            None => findings.error(path, error.inner().to_string()),
        })
        .ok()?;
    report_dropped(written, &serde_json::to_value(&typed).ok()?, path, findings);
    Some(typed)
}

fn report_dropped(written: &Value, kept: &Value, path: &Path, findings: &mut Findings) {
    match (written, kept) {
        (Value::Object(written), Value::Object(kept)) => {
            for (field, value) in written.iter().filter(|(_, value)| !value.is_null()) {
                match kept.get(field) {
                    Some(kept) => report_dropped(value, kept, &path.field(field), findings),
                    None => findings.error(path.field(field), "is not a known field"),
                }
            }
        }
        (Value::Array(written), Value::Array(kept)) => {
            for (index, (written, kept)) in written.iter().zip(kept).enumerate() {
                report_dropped(written, kept, &path.at(index), findings);
            }
        }
        _ => {}
    }
}
