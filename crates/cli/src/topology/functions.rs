//! The few of Sprig's functions that most patches need. A patch that uses another cannot be evaluated.

use std::sync::Arc;

use capstan_budget::{Budget, go_template};
use gotmpl::{Template, TemplateError, Value};
use serde_json::Value as Json;

pub fn template(budget: &Budget) -> Template {
    let charged = |text_of: fn(&Value) -> String| {
        let budget = budget.clone();
        move |arguments: &[Value]| {
            let text = text_of(arguments.last().unwrap_or(&Value::Nil));
            budget.spend_bytes(text.len()).map_err(|exceeded| TemplateError::Exec(exceeded.to_string()))?;
            Ok(Value::String(text.into()))
        }
    };
    let quoted = |value: &Value| match value {
        Value::Nil => String::new(),
        value => Json::from(value.to_string()).to_string(),
    };
    let or_default = |arguments: &[Value]| {
        let given = arguments.get(1).filter(|value| value.is_truthy());
        Ok(given.or(arguments.first()).cloned().unwrap_or(Value::Nil))
    };
    go_template::blank()
        .func("toJson", charged(|value| to_json(value).to_string()))
        .func("quote", charged(quoted))
        .func("default", or_default)
}

pub fn from_json(value: &Json) -> Value {
    match value {
        Json::Null => Value::Nil,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(number) => number.as_i64().map_or(Value::Float(number.as_f64().unwrap_or_default()), Value::Int),
        Json::String(text) => Value::String(text.as_str().into()),
        Json::Array(items) => Value::List(items.iter().map(from_json).collect()),
        Json::Object(fields) => {
            Value::Map(Arc::new(fields.iter().map(|(key, value)| (key.as_str().into(), from_json(value))).collect()))
        }
    }
}

fn to_json(value: &Value) -> Json {
    match value {
        Value::Bool(flag) => Json::from(*flag),
        Value::Int(number) => Json::from(*number),
        Value::Uint(number) => Json::from(*number),
        Value::Float(number) => Json::from(*number),
        Value::String(text) => Json::from(&**text),
        Value::List(items) => items.iter().map(to_json).collect(),
        Value::Map(fields) => fields.iter().map(|(key, value)| (key.to_string(), to_json(value))).collect(),
        _ => Json::Null,
    }
}
