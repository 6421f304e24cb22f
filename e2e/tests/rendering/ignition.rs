//! Both versions of Ignition, each checked by its own validator.

use anyhow::{Context, Result};
use capstan_lab::corpus;
use capstan_render::Role;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::fixture::{self, ROLES, render};
use crate::node::{self, AWKWARD};
use crate::upstream::cases;

/// The content of an inline file.
pub fn file(config: &Value, path: &str) -> Result<String> {
    let file = config["storage"]["files"].as_array().into_iter().flatten().find(|file| file["path"] == path);
    file.and_then(content).with_context(|| format!("{path} is not written"))
}

pub fn content(file: &Value) -> Option<String> {
    let encoded = file["contents"]["source"].as_str()?.strip_prefix("data:,")?;
    Some(percent_decode_str(encoded).decode_utf8_lossy().into_owned())
}

fn validate_both(mut spec: Value, role: Role) -> Result<[Value; 2]> {
    let mut validate = |version: &str| -> Result<Value> {
        spec["capstan"]["ignitionVersion"] = version.into();
        let data = render(&spec, role)?;
        node::ignition_validate(&data.value).context(version.to_owned())?;
        Ok(serde_json::from_str(&data.value)?)
    };
    Ok([validate("v2.3")?, validate("v3")?])
}

#[test]
#[ignore = "needs the lab"]
fn every_role_is_valid_in_both_versions() -> Result<()> {
    for role in ROLES {
        let mut spec = fixture::spec(fixture::IGNITION, role);
        spec["capstan"] = json!({"strict": true, "kubeletConfiguration": {"maxPods": 20}});
        let files = spec["files"].as_array_mut().unwrap();
        files.push(json!({"path": "/etc/awkward", "owner": "1000:10", "content": AWKWARD}));
        files.push(json!({"path": "/etc/hosts", "append": true, "content": "192.0.2.1 api\n"}));

        let [v2, v3] = validate_both(spec, role)?;
        assert_eq!((&v2["ignition"]["version"], &v3["ignition"]["version"]), (&json!("2.3.0"), &json!("3.2.0")));
        assert_eq!([file(&v2, "/etc/awkward")?, file(&v3, "/etc/awkward")?], [AWKWARD; 2]);
        assert_eq!(file(&v2, "/etc/kubeadm.sh")?, file(&v3, "/etc/kubeadm.sh")?);
        assert_eq!(file(&v3, "/etc/systemd/network/10-eth.network.d/mtu.conf")?, "[Link]\nMTUBytes=9000\n");
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn the_corpus_is_valid_in_both_versions() -> Result<()> {
    let Some(objects) = corpus::load()? else { return Ok(()) };
    for case in cases::from_corpus(&objects)?.into_iter().filter(|case| case.spec["format"] == "ignition") {
        validate_both(case.spec, case.role).context(case.name)?;
    }
    Ok(())
}
