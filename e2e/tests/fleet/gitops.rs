//! The shipped health checks, on live objects. Lua 5.1 is Argo CD's language, and the API server has Flux's CEL library.

use anyhow::{Context, Result};
use capstan_lab::cmd;
use capstan_lab::command::Run;
use capstan_lab::kubectl::{self, items, text};
use capstan_lab::processes::Api;
use capstan_lab::tools::apt;
use serde_json::{Value, json};

use crate::shipped;

/// In the order in which Flux tries them.
const STATES: [&str; 3] = ["inProgress", "failed", "current"];

pub fn argo_says(object: &Value) -> Result<String> {
    apt::ensure(apt::LUA)?;
    let key = format!("resource.customizations.health.controlplane.cluster.x-k8s.io_{}", text(&object["kind"]));
    let script = shipped("gitops/argocd-cm.yaml")?["data"][key].take();
    cmd!("luacheck", "-", "--std=lua51", "--read-globals=obj").feed(text(&script).as_bytes())?;
    let program = format!("obj = {}\nio.write((function()\n{}\nend)().status)", lua(object), text(&script));
    cmd!("lua5.1", "-").feed(program.as_bytes())
}

fn lua(value: &Value) -> String {
    match value {
        Value::Null => "nil".into(),
        Value::String(text) => format!("[==[{text}]==]"),
        Value::Array(items) => format!("{{{}}}", items.iter().map(lua).collect::<Vec<_>>().join(",")),
        Value::Object(fields) => {
            let fields: Vec<_> =
                fields.iter().map(|(key, value)| format!("[ [==[{key}]==] ] = {}", lua(value))).collect();
            format!("{{{}}}", fields.join(","))
        }
        plain => plain.to_string(),
    }
}

/// A policy for each kind, which warns of each expression that holds.
pub fn install_flux_checks(api: &Api) -> Result<()> {
    for check in items(&shipped("gitops/flux.yaml")?["spec"]["healthCheckExprs"]) {
        let name = text(&check["kind"]).to_lowercase();
        let validation = |state: &&str| {
            let test = check[state].as_str()?;
            let expression = format!("[object.status].all(status, [object.metadata].all(metadata, !({test})))");
            Some(json!({"expression": expression, "message": format!("flux says {state}")}))
        };
        let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": [format!("{name}s")]});
        let policy = json!({
            "matchConstraints": {"resourceRules": [rule]},
            "matchConditions": [{"name": "asked", "expression": "request.dryRun"}],
            "validations": Vec::from_iter(STATES.iter().filter_map(validation)),
        });
        let binding = json!({"policyName": name, "validationActions": ["Warn"]});
        for (resource, spec) in
            [("validatingadmissionpolicies", policy), ("validatingadmissionpolicybindings", binding)]
        {
            let object = json!({"metadata": {"name": name}, "spec": spec});
            api.request("POST", &format!("/apis/admissionregistration.k8s.io/v1/{resource}"), Some(&object))?.ok()?;
        }
    }
    Ok(())
}

pub fn flux_says(api: &Api, object: &Value) -> Result<&'static str> {
    let path = format!("{}/{}?dryRun=All", api.collection(text(&object["kind"]))?, kubectl::name(object));
    let warnings = api.request("PATCH", &path, Some(&json!({})))?.warnings;
    let holds = |state: &&str| warnings.iter().any(|warning| warning.contains(&format!("flux says {state}")));
    STATES.into_iter().find(holds).with_context(|| format!("none holds: {warnings:?}"))
}
