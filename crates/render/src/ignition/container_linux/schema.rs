//! Reads a Container Linux Config into JSON with Ignition's spelling of each key.

use anyhow::{Context, Result, bail};
use base64::prelude::*;
use serde_json::{Map, Value};
use serde_yaml::Value as Yaml;

use crate::ignition::data_url;

enum Shape {
    Text,
    /// Text or `!!binary`, read into a data URL.
    Data,
    Integer,
    Flag,
    List(&'static Shape),
    Object(&'static [(&'static str, Shape)]),
    /// Has no translation, for the given reason.
    Refused(&'static str),
}
use Shape::{Data, Flag, Integer, List, Object, Refused, Text};

const TEXTS: Shape = List(&Text);
const OWNER: Shape = Object(&[("id", Integer), ("name", Text)]);
const VERIFICATION: Shape = Object(&[("hash", Object(&[("function", Text), ("sum", Text)]))]);
const REFERENCE: Shape = Object(&[("source", Text), ("verification", VERIFICATION)]);
const DROPINS: Shape = List(&Object(&[("name", Text), ("contents", Text)]));

#[rustfmt::skip]
const CONFIG: Shape = Object(&[
    ("version", Integer),
    ("ignition", Object(&[
        ("config", Object(&[("append", List(&REFERENCE)), ("replace", REFERENCE)])),
        ("timeouts", Object(&[("http_response_headers", Integer), ("http_total", Integer)])),
        ("security", Object(&[("tls", Object(&[("certificate_authorities", List(&REFERENCE))]))])),
    ])),
    ("storage", Object(&[
        ("disks", List(&Object(&[
            ("device", Text), ("wipe_table", Flag),
            ("partitions", List(&Object(&[
                ("label", Text), ("number", Integer), ("size", Text), ("start", Text), ("guid", Text),
                ("type_guid", Text),
            ]))),
        ]))),
        ("raid", List(&Object(&[
            ("name", Text), ("level", Text), ("devices", TEXTS), ("spares", Integer), ("options", TEXTS),
        ]))),
        ("filesystems", List(&Object(&[
            ("name", Text), ("path", Text),
            ("mount", Object(&[
                ("device", Text), ("format", Text), ("wipe_filesystem", Flag), ("label", Text), ("uuid", Text),
                ("options", TEXTS), ("create", Object(&[("force", Flag), ("options", TEXTS)])),
            ])),
        ]))),
        ("files", List(&Object(&[
            ("filesystem", Text), ("path", Text), ("user", OWNER), ("group", OWNER), ("overwrite", Flag),
            ("mode", Integer), ("append", Flag),
            ("contents", Object(&[
                ("inline", Data),
                ("remote", Object(&[("url", Text), ("compression", Text), ("verification", VERIFICATION)])),
                ("local", Refused("there is no directory to read it from; use inline")),
            ])),
        ]))),
        ("directories", List(&Object(&[
            ("filesystem", Text), ("path", Text), ("user", OWNER), ("group", OWNER), ("overwrite", Flag),
            ("mode", Integer),
        ]))),
        ("links", List(&Object(&[
            ("filesystem", Text), ("path", Text), ("user", OWNER), ("group", OWNER), ("overwrite", Flag),
            ("hard", Flag), ("target", Text),
        ]))),
    ])),
    ("systemd", Object(&[("units", List(&Object(&[
        ("name", Text), ("enable", Flag), ("enabled", Flag), ("mask", Flag), ("contents", Text), ("dropins", DROPINS),
    ])))])),
    ("networkd", Object(&[("units", List(&Object(&[("name", Text), ("contents", Text), ("dropins", DROPINS)])))])),
    ("passwd", Object(&[
        ("users", List(&Object(&[
            ("name", Text), ("password_hash", Text), ("ssh_authorized_keys", TEXTS), ("uid", Integer), ("gecos", Text),
            ("home_dir", Text), ("no_create_home", Flag), ("primary_group", Text), ("groups", TEXTS),
            ("no_user_group", Flag), ("system", Flag), ("no_log_init", Flag), ("shell", Text),
            ("create", Refused("put its fields on the user itself")),
        ]))),
        ("groups", List(&Object(&[("name", Text), ("gid", Integer), ("password_hash", Text), ("system", Flag)]))),
    ])),
    ("update", Object(&[
        ("group", Text), ("server", Text), ("pcr_policy_server", Text), ("download_user", Text),
        ("download_password", Text), ("machine_alias", Text),
    ])),
    ("locksmith", Object(&[
        ("reboot_strategy", Text), ("window_start", Text), ("window_length", Text), ("group", Text),
        ("etcd_endpoints", Text), ("etcd_cafile", Text), ("etcd_certfile", Text), ("etcd_keyfile", Text),
    ])),
    ("docker", Object(&[("flags", TEXTS)])),
    ("etcd", Refused("write its unit under systemd")),
    ("flannel", Refused("write its unit under systemd")),
]);

/// Unknown keys are left out and named in `notes`.
pub fn read(source: &str, notes: &mut Vec<String>) -> Result<Value> {
    let source = source.trim_start_matches('\u{feff}');
    let mut document: Yaml = serde_yaml::from_str(source)?;
    if source.contains("!!binary") {
        // serde_yaml drops the standard tags, but keeps them once the `!!` handle means a local one.
        let first = source.lines().find(|line| !line.trim().is_empty() && !line.trim_start().starts_with('#'));
        let start = if first.is_some_and(|line| line.starts_with("---")) { "" } else { "---\n" };
        document = serde_yaml::from_str(&format!("%TAG !! !\n{start}{source}"))?;
    }
    document.apply_merge()?;
    if document.is_null() {
        notes.push("it is empty".into());
        return Ok(Map::new().into());
    }
    if document.get("variant").is_some() && document.get("version").is_some() {
        bail!("this is a Butane config, and a Container Linux Config is needed; it has no variant or version");
    }
    convert(&document, &CONFIG, "", notes)
}

fn convert(yaml: &Yaml, shape: &Shape, path: &str, notes: &mut Vec<String>) -> Result<Value> {
    let needs = |what: &str| format!("{} must be {what}", if path.is_empty() { "it" } else { path });
    Ok(match shape {
        Text => text(yaml).with_context(|| needs("text"))?.into(),
        Data => data_url(&bytes(yaml).with_context(|| needs("text or base64 under !!binary"))?).into(),
        Integer => integer(yaml).with_context(|| needs("a whole number"))?.into(),
        Flag => flag(yaml).with_context(|| needs("true or false"))?.into(),
        Refused(remedy) => bail!("{path} is not supported: {remedy}"),
        List(shape) => {
            let items = yaml.as_sequence().with_context(|| needs("a list"))?.iter().enumerate();
            items
                .map(|(index, item)| convert(item, shape, &format!("{path}[{index}]"), notes))
                .collect::<Result<_>>()?
        }
        Object(shapes) => {
            let mut fields = Map::new();
            for (key, value) in yaml.as_mapping().with_context(|| needs("a map"))? {
                let key = text(key).unwrap_or_default();
                let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                match shapes.iter().find(|(name, _)| *name == key) {
                    Some(_) if value.is_null() => {}
                    Some((_, shape)) => _ = fields.insert(camel_case(&key), convert(value, shape, &path, notes)?),
                    None => notes.push(format!("{path} is not a known key")),
                }
            }
            fields.into()
        }
    })
}

fn text(yaml: &Yaml) -> Option<String> {
    match yaml {
        Yaml::String(text) => Some(text.clone()),
        Yaml::Number(number) => Some(number.to_string()),
        Yaml::Bool(flag) => Some(flag.to_string()),
        Yaml::Tagged(_) => String::from_utf8(bytes(yaml)?).ok(),
        _ => None,
    }
}

fn bytes(yaml: &Yaml) -> Option<Vec<u8>> {
    match yaml {
        Yaml::Tagged(tagged) if tagged.tag == "binary" => {
            BASE64_STANDARD.decode(text(&tagged.value)?.split_whitespace().collect::<String>()).ok()
        }
        Yaml::Tagged(tagged) => bytes(&tagged.value),
        other => text(other).map(String::into_bytes),
    }
}

/// The format is YAML 1.1, in which `0644` is octal.
fn integer(yaml: &Yaml) -> Option<i64> {
    yaml.as_i64().or_else(|| i64::from_str_radix(yaml.as_str()?.strip_prefix('0')?, 8).ok())
}

fn flag(yaml: &Yaml) -> Option<bool> {
    yaml.as_bool().or_else(|| match yaml.as_str()?.to_ascii_lowercase().as_str() {
        "y" | "yes" | "on" => Some(true),
        "n" | "no" | "off" => Some(false),
        _ => None,
    })
}

fn camel_case(key: &str) -> String {
    let capitalize = |(index, word): (usize, &str)| match word.split_at_checked(1) {
        Some((first, rest)) if index > 0 => format!("{}{rest}", first.to_uppercase()),
        _ => word.to_owned(),
    };
    key.split('_').enumerate().map(capitalize).collect()
}
