//! Holds calls against the output of a real server's `listApis`, which gives parameters and fields but no envelope.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use anyhow::{Result, anyhow, ensure};
use capstan_lab::kubectl::{items, text};
use capstan_simulators::calls::Call;
use capstan_simulators::cloudstack::parameters_of;
use capstan_simulators::description;
use serde_json::{Value, json};

use super::Cloud;

/// These belong to the protocol, not to any command.
const COMMON: [&str; 6] = ["command", "apikey", "response", "signature", "signatureversion", "expires"];

static COMMANDS: LazyLock<Result<Option<BTreeMap<String, Value>>>> = LazyLock::new(|| {
    let by_name =
        |listing: Value| items(&listing["api"]).iter().map(|it| (text(&it["name"]).into(), it.clone())).collect();
    Ok(description::read("cloudstack-listApis-4.18.json")?.map(by_name))
});

fn commands() -> Result<Option<&'static BTreeMap<String, Value>>> {
    COMMANDS.as_ref().map(Option::as_ref).map_err(|error| anyhow!("{error:#}"))
}

pub fn check(calls: &[Call]) -> Result<()> {
    let Some(commands) = commands()? else { return Ok(()) };
    let (mut faults, mut jobs) = (BTreeSet::new(), BTreeMap::new());
    for call in calls {
        let command = commands.get(&call.name).ok_or_else(|| anyhow!("there is no command {}", call.name))?;
        let mut found = request_faults(command, &parameters_of(&call.request));
        if call.status == Some(200) {
            let reply = &serde_json::from_slice::<Value>(&call.reply)?[call.name.to_lowercase() + "response"];
            if command["isasync"] == true {
                found.extend((!reply["jobid"].is_string()).then(|| "gave no job".to_owned()));
                jobs.insert(text(&reply["jobid"]).to_owned(), command);
            } else if call.name == "queryAsyncJobResult" {
                found.extend(field_faults(command, reply));
                if let Some(origin) = jobs.get(text(&reply["jobid"])).filter(|_| reply["jobstatus"] == 1) {
                    found.extend(
                        result_faults(origin, &reply["jobresult"]).iter().map(|it| format!("{}: {it}", origin["name"])),
                    );
                }
            } else {
                found.extend(result_faults(command, reply));
            }
        }
        faults.extend(found.into_iter().map(|fault| format!("{}: {fault}", call.name)));
    }
    ensure!(faults.is_empty(), "these differ from the listing:\n{}", Vec::from_iter(faults).join("\n"));
    Ok(())
}

fn request_faults(command: &Value, pairs: &[(String, String)]) -> Vec<String> {
    let base = |name: &str| name.split('[').next().unwrap_or_default().to_lowercase();
    let mut faults = Vec::new();
    for (name, value) in pairs.iter().filter(|(name, _)| !COMMON.contains(&base(name).as_str())) {
        let Some(parameter) = items(&command["params"]).iter().find(|it| it["name"] == base(name)) else {
            faults.push(format!("takes no {name}"));
            continue;
        };
        let fits = match text(&parameter["type"]) {
            "map" => name.contains("]."),
            _ if name.contains('[') => false,
            "boolean" => value.parse::<bool>().is_ok(),
            "integer" | "long" => value.parse::<i64>().is_ok(),
            "uuid" => value.len() == 36 || value == "-1",
            "string" => parameter["length"].as_u64().is_none_or(|longest| value.len() as u64 <= longest),
            _ => true,
        };
        faults.extend((!fits).then(|| format!("{name} is a {}, not {value:?}", parameter["type"])));
    }
    let required = items(&command["params"]).iter().filter(|it| it["required"] == true).map(|it| text(&it["name"]));
    let missing = required.filter(|required| pairs.iter().all(|(name, _)| base(name) != *required));
    faults.into_iter().chain(missing.map(|name| format!("needs {name}"))).collect()
}

/// A result is a verdict, one object under a key, or a list under a key.
fn result_faults(command: &Value, result: &Value) -> Vec<String> {
    // Without `lbvmips`, this command answers with plain VMs, and the listing describes only its other form.
    let command = match commands() {
        Ok(Some(all)) if command["name"] == "listLoadBalancerRuleInstances" => &all["listVirtualMachines"],
        _ => command,
    };
    let Some(fields) = result.as_object() else { return vec!["answered under another key".to_owned()] };
    let records = fields.iter().filter(|(key, _)| *key != "count").flat_map(|(key, value)| match value {
        // Synchronous commands quote it.
        _ if key == "success" => vec![json!({"success": value == true || value == "true"})],
        Value::Array(records) => records.clone(),
        record => vec![record.clone()],
    });
    records.flat_map(|record| field_faults(command, &record)).collect()
}

fn field_faults(described: &Value, record: &Value) -> Vec<String> {
    let Some(fields) = record.as_object() else { return vec![format!("{record} is no object")] };
    let mut faults = Vec::new();
    for (name, value) in fields {
        let Some(field) = items(&described["response"]).iter().find(|it| it["name"] == *name) else {
            faults.push(format!("has no field {name}"));
            continue;
        };
        let fits = match text(&field["type"]) {
            "string" | "date" => value.is_string(),
            "boolean" => value.is_boolean(),
            "int" | "integer" | "long" => value.is_i64(),
            "list" | "set" => value.is_array(),
            _ => value.is_object(),
        };
        faults.extend((!fits).then(|| format!("{name} is a {}, not {value}", field["type"])));
        if field["response"].is_array() {
            faults.extend(
                items(value).iter().flat_map(|inner| field_faults(field, inner)).map(|it| format!("{name} {it}")),
            );
        }
    }
    faults
}

#[test]
#[ignore = "needs the lab"]
fn the_check_finds_each_kind_of_difference() -> Result<()> {
    let Some(commands) = commands()? else { return Ok(()) };
    let pairs =
        [("zone", "a"), ("name", "n"), ("start", "yes")].map(|(name, value)| (name.to_owned(), value.to_owned()));
    let faults = request_faults(&commands["createVPC"], &pairs).join("; ");
    assert!(["takes no zone", "start is a \"boolean\"", "needs cidr"].iter().all(|it| faults.contains(it)), "{faults}");
    let reply = json!({"count": 1, "virtualmachine": [{"memory": "1", "nic": [{"ip": "10.0.0.1"}]}]});
    let faults = result_faults(&commands["listVirtualMachines"], &reply);
    assert_eq!(faults, ["memory is a \"integer\", not \"1\"", "nic has no field ip"]);

    let cloud = Cloud::new()?;
    cloud.cluster("a", json!({}))?;
    let mut calls = cloud.account.calls().log();
    check(&calls)?;
    calls
        .iter_mut()
        .filter(|call| call.name == "createTags")
        .for_each(|call| call.reply = r#"{"createtagsresponse": {}}"#.into());
    assert!(check(&calls).unwrap_err().to_string().contains("createTags: gave no job"));
    Ok(())
}
