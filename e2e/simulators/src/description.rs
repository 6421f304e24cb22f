//! Checks recorded calls against a vendor's description of its API.

mod schemas;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use capstan_lab::kubectl::{items, text};
use capstan_lab::progress;
use serde_json::{Value, json};

use crate::calls::Call;
use crate::{Strings, server, vendor};

/// Names the folder of descriptions. They are the vendors', so the repository has no copy.
pub const VARIABLE: &str = "CAPSTAN_SPECS";
const VALIDATOR: [&str; 2] = ["jsonschema==4.25.1", "rfc3339-validator==0.1.4"];

/// A JSON or YAML file of that folder. Without the folder, says that the test skips its check and returns nothing.
pub fn read(file: &str) -> Result<Option<Value>> {
    let Some(folder) = std::env::var_os(VARIABLE).map(PathBuf::from) else {
        progress!("Skipped the check against {file}, since {VARIABLE} is not set");
        return Ok(None);
    };
    let path = folder.join(file);
    let content = std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(Some(if file.ends_with(".json") {
        serde_json::from_slice(&content)?
    } else {
        serde_yaml::from_slice(&content)?
    }))
}

/// An OpenAPI 3.0 document.
pub struct OpenApi(pub Value);

impl OpenApi {
    pub fn load(file: &str) -> Result<Option<Self>> {
        Ok(read(file)?.map(Self))
    }

    /// Fails, listing every difference, unless each call's path, query, body and reply are as described. A property
    /// that the description does not name counts as a difference. A waiver, `schema.property`, lets that property be
    /// anything or be missing.
    pub fn check(&self, calls: &[Call], waivers: &[&str]) -> Result<()> {
        ensure!(!calls.is_empty(), "there are no calls to check");
        let (mut cases, mut problems) = (Vec::new(), BTreeSet::new());
        for call in calls {
            match self.cases(call) {
                Ok(found) => cases.extend(found),
                Err(error) => drop(problems.insert(format!("{}: {error:#}", call.name))),
            }
        }
        let input = json!({"schemas": schemas::strict(&self.0["components"]["schemas"], waivers)?, "cases": cases});
        let script = include_str!("description/validate.py");
        let report = vendor::feed(&VALIDATOR, script, &Strings::new(), input.to_string().as_bytes())?;
        problems.extend(report.lines().map(String::from));
        ensure!(problems.is_empty(), "calls differ from the API description:\n{}", Vec::from_iter(problems).join("\n"));
        Ok(())
    }

    /// The parts of a call, each with the schema that it must match.
    fn cases(&self, call: &Call) -> Result<Vec<Value>> {
        let operation = self.operation(call).context("there is no such operation")?;
        let case = |part: &str, schema: &Value, value: Value| {
            json!({
                "what": format!("{} {part}", call.name), "schema": schema, "value": value,
            })
        };
        let mut cases = Vec::new();

        let query = server::form(call.request.uri().query().unwrap_or_default());
        let parameters: Vec<_> = items(&operation["parameters"]).iter().filter(|one| one["in"] == "query").collect();
        for required in parameters.iter().filter(|parameter| parameter["required"] == true) {
            ensure!(query.iter().any(|(name, _)| required["name"] == *name), "{} is required", required["name"]);
        }
        for (name, value) in &query {
            let parameter = parameters.iter().find(|parameter| parameter["name"] == *name);
            let schema = &parameter.with_context(|| format!("there is no parameter {name}"))?["schema"];
            let schema = schema.get("items").unwrap_or(schema);
            let parsed = serde_json::from_str(value).ok().filter(|_| schema["type"] != "string");
            cases.push(case(&format!("parameter {name}"), schema, parsed.unwrap_or_else(|| json!(value))));
        }

        let body = call.request.body();
        match body_schema(&operation["requestBody"]) {
            Some(schema) if !body.is_empty() || operation["requestBody"]["required"] == true => {
                cases.push(case("request", schema, serde_json::from_slice(body).context("the request is not JSON")?));
            }
            _ => ensure!(matches!(&body[..], b"" | b"{}"), "it takes no body"),
        }

        let Some(status) = call.status else { return Ok(cases) };
        match body_schema(self.response(operation, status).with_context(|| format!("it never answers {status}"))?) {
            Some(schema) => {
                let reply = serde_json::from_slice(&call.reply).context("the reply is not JSON")?;
                cases.push(case(&format!("reply {status}"), schema, reply));
            }
            None => ensure!(call.reply.is_empty(), "its reply {status} has no body"),
        }
        Ok(cases)
    }

    fn operation(&self, call: &Call) -> Option<&Value> {
        let base = text(&self.0["servers"][0]["url"]).splitn(4, '/').nth(3).unwrap_or_default();
        let path = call.request.uri().path().strip_prefix('/')?.strip_prefix(base)?.trim_start_matches('/');
        let fits = |template: &str| {
            let (wanted, found) = (template.trim_start_matches('/').split('/'), path.split('/'));
            wanted.clone().count() == found.clone().count()
                && wanted.zip(found).all(|(wanted, found)| wanted == found || wanted.starts_with('{'))
        };
        let fitting = self.0["paths"].as_object()?.iter().filter(|(template, _)| fits(template));
        let (_, methods) = fitting.min_by_key(|(template, _)| template.matches('{').count())?;
        methods.get(call.request.method().as_str().to_lowercase())
    }

    /// Descriptions list errors for only some operations and statuses, so any listed error stands for the rest.
    fn response<'a>(&'a self, operation: &'a Value, status: u16) -> Option<&'a Value> {
        let own = [status.to_string(), format!("{}xx", status / 100)];
        own.iter().find_map(|key| operation["responses"].get(key)).or_else(|| {
            let operations = self.0["paths"].as_object()?.values().filter_map(Value::as_object).flatten();
            let mut responses = operations.filter_map(|(_, operation)| operation["responses"].as_object()).flatten();
            responses.find(|(key, _)| status >= 400 && key.starts_with('4')).map(|(_, response)| response)
        })
    }
}

fn body_schema(message: &Value) -> Option<&Value> {
    message["content"]["application/json"].get("schema")
}
