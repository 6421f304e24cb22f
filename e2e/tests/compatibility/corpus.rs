//! Real providers' templates, with only their kinds changed.

use std::fs;

use anyhow::Result;
use capstan_lab::command::Run;
use capstan_lab::corpus::{self, Object};
use capstan_lab::processes::Api;
use capstan_lab::{cmd, progress, tools, wait};
use serde_json::{Value, json};

use crate::{management, upstream_crds};

/// Upstream's CRDs are installed under this group, where no webhook adds to what they refuse.
const BARE_GROUP: &str = "upstream.test";

#[test]
#[ignore = "needs the lab"]
fn what_upstreams_crds_accept_is_accepted_and_renders() -> Result<()> {
    let Some(objects) = corpus::load()? else { return Ok(()) };
    let api = management().namespace("corpus")?;
    install_bare_crds(&api)?;

    let (mut accepted, mut faults) = (Vec::new(), Vec::new());
    for object in &objects {
        let mut theirs = placed(object.value.clone());
        theirs["apiVersion"] = format!("{BARE_GROUP}/{}", version(object)).into();
        let verdict = api.dry_run(&theirs)?;
        if verdict.status >= 300 {
            assert!([400, 422].contains(&verdict.status), "{verdict:?}");
            progress!(
                "upstream refuses {} in {}: {:.90}",
                object.kind(),
                object.file,
                verdict.body["message"].to_string()
            );
            continue;
        }
        if let Err(error) = api.dry_run(&placed(object.as_capstan()))?.ok() {
            faults.push(format!("{} in {}: {error}", object.kind(), object.file));
        }
        accepted.push(object);
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(accepted.len() * 2 > objects.len(), "upstream accepts only {} of {}", accepted.len(), objects.len());

    for (role, is_control_plane) in [("init", true), ("control-plane", true), ("worker", false)] {
        let chosen = accepted.iter().filter(|object| object.kind().contains("ControlPlane") == is_control_plane);
        let items: Vec<_> = chosen.map(|object| object.as_capstan()).collect();
        let list = json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
        let lines = cmd!(tools::workspace_binary("capstan")?, "render", "-", "--role", role, "-o", "json")
            .feed(list.as_bytes())?;
        assert_eq!(lines.lines().count(), items.len(), "{role}");
    }
    progress!("upstream's CRDs accept {} of {} objects; ours accept and render each", accepted.len(), objects.len());
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_v1beta1_config_converts_as_upstream_converts_it() -> Result<()> {
    let Some(objects) = corpus::load()? else { return Ok(()) };
    let api = management().namespace("corpus-v1beta1")?;
    let mut compared = 0;
    for object in objects.iter().filter(|object| version(object) == "v1beta1") {
        // Upstream's control-plane provider does not run here, so every config spec goes in as a plain config.
        let name = format!("config-{compared}");
        let (api_version, spec) = ("bootstrap.cluster.x-k8s.io/v1beta1", object.value.pointer(object.config_pointer()));
        let config = |kind| json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec});
        if api.dry_run(&config("KubeadmConfig"))?.status == 422 {
            continue;
        }
        let mut specs = Vec::new();
        for kind in ["KubeadmConfig", "CapstanConfig"] {
            api.create(&config(kind))?;
            specs.push(without_empties(&api.get(kind, &name)?["spec"]));
        }
        assert_eq!(json_patch::diff(&specs[0], &specs[1]).0, [], "{} in {}", object.kind(), object.file);
        compared += 1;
    }
    assert!(compared > 0);
    progress!("{compared} v1beta1 specs convert as upstream's do");
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_template_converts_and_renders_with_its_variables_unfilled() -> Result<()> {
    let (Some(folder), Some(objects)) = (corpus::folder(), corpus::load()?) else { return Ok(()) };
    let capstan = tools::workspace_binary("capstan")?;
    for path in corpus::files(&folder)? {
        let converted = cmd!(&capstan, "convert", &path).text()?;
        let expected = fs::read_to_string(&path)?.replace("kind: Kubeadm", "kind: Capstan");
        assert!(converted.trim() == expected.trim(), "{}", path.display());

        let lines = cmd!(&capstan, "render", "-", "--role", "worker", "-o", "json").feed(converted.as_bytes())?;
        let count = objects.iter().filter(|object| path.ends_with(&object.file)).count();
        assert_eq!(lines.lines().count(), count, "{}", path.display());
    }
    Ok(())
}

fn version(object: &Object) -> &str {
    object.value["apiVersion"].as_str().unwrap().split_once('/').unwrap().1
}

/// In the test's namespace.
fn placed(mut object: Value) -> Value {
    object["metadata"].as_object_mut().unwrap().remove("namespace");
    object
}

fn install_bare_crds(api: &Api) -> Result<()> {
    for mut crd in upstream_crds()? {
        let names = crd["spec"]["names"].clone();
        crd["metadata"] = json!({"name": format!("{}.{BARE_GROUP}", names["plural"].as_str().unwrap())});
        crd["spec"]["group"] = BARE_GROUP.into();
        api.create(&crd)?;
        let kind = format!("{BARE_GROUP}/v1beta2/{}", names["kind"].as_str().unwrap());
        wait::until(&kind, 60, || api.list(&kind))?;
    }
    Ok(())
}

/// Upstream leaves out empty blocks and lists, which say nothing; only an empty `taints` does.
fn without_empties(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_empties).collect(),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(name, inner)| (name.clone(), without_empties(inner)));
            fields.filter(|(name, inner)| name == "taints" || ![json!({}), json!([])].contains(inner)).collect()
        }
        _ => value.clone(),
    }
}
