//! The check against an API description must itself be able to fail.

use std::time::Instant;

use anyhow::{Result, ensure};
use capstan_simulators::calls::{Call, Kind};
use capstan_simulators::description::OpenApi;
use serde_json::Value;

const DESCRIPTION: &str = r##"{
  "servers": [{"url": "https://cloud.invalid/v1"}],
  "paths": {"/disks/{id}": {"put": {
    "parameters": [{"in": "query", "name": "wait", "schema": {"type": "integer"}}],
    "requestBody": {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/disk"}}}},
    "responses": {"200": {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/disk"}}}}}
  }}},
  "components": {"schemas": {"disk": {
    "type": "object",
    "required": ["size", "retired"],
    "properties": {
      "size": {"type": "integer"},
      "retired": {"type": "string"},
      "made": {"type": "string", "format": "date-time", "nullable": true}
    }
  }}}
}"##;

#[test]
#[ignore = "needs the lab"]
fn each_kind_of_difference_is_named() -> Result<()> {
    let description = OpenApi(serde_json::from_str::<Value>(DESCRIPTION)?);
    let check = |path: &str, request: &'static str, reply: &'static str| {
        let request = http::Request::put(path).body(request.into())?;
        let (name, time, reply) = ("resize".into(), Instant::now(), reply.into());
        let call = Call { name, kind: Kind::Change, time, status: Some(200), fault: None, request, reply };
        description.check(&[call], &["disk.retired"])
    };
    let good = r#"{"size": 1, "made": null}"#;
    check("/v1/disks/7?wait=3", good, good)?;
    for (path, request, reply, expected) in [
        ("/v1/disk/7", good, good, "no such operation"),
        ("/v1/disks/7?wiat=3", good, good, "no parameter wiat"),
        ("/v1/disks/7?wait=yes", good, good, "parameter wait"),
        ("/v1/disks/7", r#"{"size": 1, "szie": 2}"#, good, "'szie' was unexpected"),
        ("/v1/disks/7", r#"{"size": null}"#, good, "request at .size"),
        ("/v1/disks/7", good, "{}", "'size' is a required property"),
        ("/v1/disks/7", good, r#"{"size": 1, "made": "today"}"#, "reply 200 at .made"),
    ] {
        let found = check(path, request, reply).err().map(|error| format!("{error:#}")).unwrap_or_default();
        ensure!(found.contains(expected), "wanted {expected:?}, and got {found:?}");
    }
    Ok(())
}
