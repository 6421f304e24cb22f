//! How one setting's values change between the versions.

use serde_json::{Map, Value, json};

use super::{Version, duration, status::Status};

/// Each description gives `v1beta1` first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Same,
    OnlyOld,
    OnlyNew,
    /// A map; a list of names and values.
    Arguments,
    /// A Go duration; seconds.
    Duration,
    /// One duration; seconds for init and seconds for join.
    SharedDuration,
    /// A number where Go clients write 0 for none; a positive number.
    ZeroIsUnset,
    /// A flag where Go clients write false for none; one that may be unset.
    FalseIsUnset,
    /// `layout`, even beside `diskLayout`; one of the two.
    Layout,
    /// An optional type and a surge; a required type and a surge.
    Strategy,
    /// An API version and a kind; a group and a kind.
    GroupAndKind,
    Status(Status),
}

type Slots = Vec<Option<Value>>;

impl Form {
    /// `values` has a slot for each of the field's paths in one version, and the result for each in `to`.
    pub fn translate(self, values: &[Option<Value>], to: Version) -> Result<Slots, &'static str> {
        let (first, second) = (values.first().cloned().flatten(), values.get(1).cloned().flatten());
        match to {
            Version::V1beta1 => Ok(self.to_old(first, second)),
            Version::V1beta2 => self.to_new(first, second),
        }
    }

    fn to_new(self, first: Option<Value>, second: Option<Value>) -> Result<Slots, &'static str> {
        Ok(match self {
            Self::Same => vec![first],
            Self::OnlyOld => vec![],
            Self::OnlyNew => vec![None],
            Self::Arguments => vec![first.as_ref().and_then(Value::as_object).map(argument_list)],
            Self::Duration => vec![seconds(first)?],
            Self::SharedDuration => vec![seconds(first)?; 2],
            Self::ZeroIsUnset => vec![first.filter(|number| number != 0)],
            Self::FalseIsUnset => vec![first.filter(|flag| flag != false)],
            Self::Layout => vec![first.filter(|layout| layout != false || !has_items(&second)), second],
            Self::Strategy => vec![first.or_else(|| second.as_ref().map(|_| "RollingUpdate".into())), second],
            Self::GroupAndKind => {
                let group = |api_version: &str| api_version.split_once('/').map_or("", |(group, _)| group).into();
                vec![first.as_ref().and_then(Value::as_str).map(group), second]
            }
            Self::Status(kind) => vec![first.map(|status| kind.to_new(status))],
        })
    }

    /// This cannot fail, so a stored object can always be read.
    fn to_old(self, first: Option<Value>, second: Option<Value>) -> Slots {
        match self {
            Self::Same | Self::ZeroIsUnset | Self::FalseIsUnset => vec![first],
            Self::OnlyOld => vec![None],
            Self::OnlyNew => vec![],
            Self::Arguments => vec![first.as_ref().and_then(Value::as_array).map(|list| argument_map(list))],
            Self::Duration | Self::SharedDuration => {
                vec![first.as_ref().and_then(Value::as_u64).map(|seconds| duration::text(seconds).into())]
            }
            Self::Layout => vec![first.or_else(|| has_items(&second).then_some(false.into())), second],
            Self::Strategy => vec![first, second],
            Self::GroupAndKind => {
                // Only the other provider's CRD knows its versions, and nothing here reads this one.
                let is_ours = second.as_ref().and_then(Value::as_str).is_some_and(|kind| kind.starts_with("Capstan"));
                let api_version = |group: &str| match group {
                    "" => "v1".into(),
                    _ => format!("{group}/{}", if is_ours { "v1beta2" } else { "v1beta1" }).into(),
                };
                vec![first.as_ref().and_then(Value::as_str).map(api_version), second]
            }
            Self::Status(kind) => vec![first.map(|status| kind.to_old(status))],
        }
    }
}

fn has_items(list: &Option<Value>) -> bool {
    list.as_ref().and_then(Value::as_array).is_some_and(|items| !items.is_empty())
}

fn seconds(text: Option<Value>) -> Result<Option<Value>, &'static str> {
    let Some(text) = text.filter(|text| !text.is_null()) else { return Ok(None) };
    let seconds = text.as_str().and_then(duration::seconds);
    Ok(Some(seconds.ok_or("must be a duration such as 90s or 1h30m, and not negative")?.into()))
}

/// Sorted, so that the order in which a map arrives never shows as a change.
fn argument_list(map: &Map<String, Value>) -> Value {
    let mut arguments: Vec<_> = map.iter().collect();
    arguments.sort_by_key(|(name, _)| *name);
    arguments.into_iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
}

fn argument_map(list: &[Value]) -> Value {
    let entry = |item: &Value| Some((item["name"].as_str()?.to_owned(), item.get("value")?.clone()));
    Value::Object(list.iter().filter_map(entry).collect())
}
