//! Our CRDs against upstream's, field by field.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use capstan_api::crds;
use serde_json::{Value, json};

use crate::upstream_crds;

const DELIBERATE: [&str; 1] = [
    // Upstream's webhook refuses such an object, and `v1beta2` could not hold it.
    r#"CapstanControlPlane v1beta1 : required is ["spec"]"#,
];

#[test]
#[ignore = "needs the lab"]
fn each_schema_is_upstreams_plus_the_capstan_key() -> Result<()> {
    let ours = crds::all()?;
    let mut differences = Vec::new();
    for theirs in upstream_crds()? {
        let kind = theirs["spec"]["names"]["kind"].as_str().unwrap().replace("Kubeadm", "Capstan");
        let ours = json!(ours.iter().find(|crd| crd.spec.names.kind == kind).unwrap());
        for name in ["v1beta1", "v1beta2"] {
            let [ours, theirs] = [&ours, &theirs].map(|crd| version(crd, name));
            for key in ["served", "storage", "deprecated"] {
                assert_eq!(ours[key] == true, theirs[key] == true, "{kind} {name} {key}");
            }
            let subresources = |version: &Value| ["status", "scale"].map(|key| version["subresources"][key].clone());
            assert_eq!(subresources(ours), subresources(theirs), "{kind} {name}");

            let [ours, theirs] = [ours, theirs].map(|version| fields(&version["schema"]["openAPIV3Schema"], ""));
            assert!(theirs.len() > 250 && ours.keys().any(|path| path.ends_with(".capstan.strict")));
            differences.extend(compare(&ours, &theirs, name).into_iter().map(|text| format!("{kind} {name} {text}")));
        }
    }
    differences.retain(|difference| !DELIBERATE.iter().any(|known| difference.starts_with(known)));
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    Ok(())
}

fn version<'a>(crd: &'a Value, name: &str) -> &'a Value {
    crd["spec"]["versions"].as_array().unwrap().iter().find(|version| version["name"] == name).unwrap()
}

type Fields<'a> = BTreeMap<String, &'a Value>;

fn fields<'a>(schema: &'a Value, path: &str) -> Fields<'a> {
    let mut all = Fields::from([(path.to_owned(), schema)]);
    for (name, inner) in schema["properties"].as_object().into_iter().flatten() {
        // The API server supplies these to every kind.
        if !path.is_empty() || !["apiVersion", "kind", "metadata"].contains(&name.as_str()) {
            all.extend(fields(inner, &format!("{path}.{name}")));
        }
    }
    for (key, step) in [("items", "[]"), ("additionalProperties", "{}")] {
        all.extend(schema.get(key).into_iter().flat_map(|inner| fields(inner, &format!("{path}{step}"))));
    }
    all
}

fn compare(ours: &Fields<'_>, theirs: &Fields<'_>, version: &str) -> Vec<String> {
    let extra = ours.keys().filter(|path| !theirs.contains_key(*path) && !path.contains(".capstan"));
    let mut differences: Vec<_> = extra.map(|path| format!("{path}: only in ours")).collect();
    for (path, theirs) in theirs {
        match ours.get(path) {
            Some(ours) => {
                differences.extend(compare_field(path, ours, theirs, version).iter().map(|it| format!("{path}: {it}")))
            }
            None => differences.push(format!("{path}: only in upstream's")),
        }
    }
    differences
}

fn compare_field(path: &str, ours: &Value, theirs: &Value, version: &str) -> Vec<String> {
    let differs = |key: &str| format!("{key} is {}, and upstream's {}", ours[key], theirs[key]);
    let mut differences = Vec::new();
    for (key, default) in [
        ("type", Value::Null),
        ("format", Value::Null),
        ("x-kubernetes-int-or-string", json!(false)),
        ("x-kubernetes-list-type", json!("atomic")),
        ("x-kubernetes-list-map-keys", Value::Null),
        ("x-kubernetes-map-type", json!("granular")),
    ] {
        if ours.get(key).unwrap_or(&default) != theirs.get(key).unwrap_or(&default) {
            differences.push(differs(key));
        }
    }

    // From here on we may accept more than upstream, but never less.
    let names = |schema: &Value, key: &str| -> BTreeSet<String> {
        schema[key].as_array().into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect()
    };
    if !path.starts_with(".status") {
        if !names(ours, "required").is_subset(&names(theirs, "required")) {
            differences.push(differs("required"));
        }
        if ours["enum"].is_array() && names(ours, "enum") != names(theirs, "enum") {
            differences.push(differs("enum"));
        }
        let lower = ["minimum", "minLength", "minItems", "minProperties"].map(|key| (key, 1.0));
        for (key, sign) in lower.into_iter().chain(["maximum", "maxLength", "maxItems"].map(|key| (key, -1.0))) {
            let bound = |schema: &Value| schema[key].as_f64().map(|bound| bound * sign);
            // Where upstream's `v1beta1` has no bound, ours keeps that of `v1beta2`, in which objects are stored.
            let is_inherited = version == "v1beta1" && bound(theirs).is_none();
            if bound(ours) > bound(theirs) && !is_inherited {
                differences.push(differs(key));
            }
        }
    }
    differences
}
