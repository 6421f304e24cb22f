//! Templates and YAML that would take an operator's memory or time.

use anyhow::Result;
use base64::prelude::*;
use capstan_lab::kubectl::text;
use capstan_lab::processes::{Provider, Tenant};
use serde_json::{Value, json};

use crate::fleet::{self, Fleet, add_control_plane, wait_for_words};
use crate::{PATIENCE, aliases};

const DOUBLING: &str = r#"{{$x := "a"}}{{range 40}}{{$x = print $x $x}}{{end}}{{.random}}"#;
const RECURSIVE: &str = r#"{{define "a"}}{{if .}}{{template "a" slice . 1}}{{template "a" slice . 1}}{{end}}{{end}}
{{- template "a" "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"}}{{.random}}"#;

#[test]
#[ignore = "needs the lab"]
fn a_runaway_name_template_is_refused_and_a_stored_one_can_be_deleted() -> Result<()> {
    let mut fleet = Fleet::start()?;
    let tenant = Tenant::new(&fleet.management, "culprit", None)?;
    let [_, mut control_plane] = fleet::control_plane("any")?;
    for template in [DOUBLING, RECURSIVE] {
        control_plane["spec"]["machineNaming"] = json!({"template": template});
        let reply = tenant.api.dry_run(&control_plane)?;
        assert!(
            reply.status == 422 && text(&reply.body["message"]).contains("spec.machineNaming.template"),
            "{reply:?}"
        );
    }
    add_control_plane(&tenant, json!({}))?;

    // As if an earlier release had admitted it.
    let kind = "admissionregistration.k8s.io/v1/ValidatingWebhookConfiguration";
    let webhooks =
        tenant.api.list(kind)?.into_iter().find(|it| it.to_string().contains("capstancontrolplanes")).unwrap();
    let name = text(&webhooks["metadata"]["name"]);
    tenant.api.patch(kind, name, &json!({"webhooks": []}))?;
    let edit = json!({"spec": {"machineNaming": {"template": RECURSIVE}}});
    capstan_lab::wait::until("the edit", PATIENCE, || tenant.api.patch("CapstanControlPlane", "culprit", &edit))?;
    tenant.api.patch(kind, name, &json!({"webhooks": webhooks["webhooks"]}))?;
    wait_for_words(&tenant.api, "CapstanControlPlane", "culprit", "InvalidSpec: spec.machineNaming.template")?;
    fleet.require_unharmed()?;

    tenant.api.delete("CapstanControlPlane", "culprit")?;
    tenant.api.wait_until_gone("CapstanControlPlane", "culprit", PATIENCE)?;
    fleet.require_unharmed()
}

fn files(count: usize, file: Value) -> Value {
    let numbered = |number| {
        let mut file = file.clone();
        file["path"] = json!(format!("/file-{number}"));
        file
    };
    json!({"files": Vec::from_iter((0..count).map(numbered))})
}

fn from_secret(name: &str, format: &str) -> Value {
    json!({"contentFrom": {"secret": {"name": name, "key": "content"}}, "contentFormat": format})
}

#[test]
#[ignore = "needs the lab"]
fn a_config_past_its_budget_is_invalid_and_not_retried() -> Result<()> {
    let mut fleet = Fleet::start()?;
    let tenant = Tenant::running(&fleet.management, "culprit", None)?;
    let chain = format!("{{{{if 0}}}}{}{{{{end}}}}", "{{else if 0}}".repeat(70_000));
    tenant.put_secret("chain", json!({"content": chain}))?;
    tenant.put_secret("large", json!({"content": "x".repeat(1_000_000)}))?;
    let binary = json!({"content": BASE64_STANDARD.encode(vec![0xff; 900_000])});
    tenant
        .api
        .create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "binary"}, "data": binary}))?;
    let busy = format!("{{{{range 1000}}}}{}{{{{end}}}}", r#"{{print ""}}"#.repeat(850));
    let ignition = json!({"format": "ignition", "ignition": {"containerLinuxConfig": {"additionalConfig": aliases()}}});
    let cases = [
        ("yaml-anchors", ignition, "additionalConfig: it exceeds the budget of 4 MiB"),
        (
            "go-elseif",
            files(1, from_secret("chain", "Template")),
            "files[0] is not a usable template: it has more than",
        ),
        ("go-busy", files(100, json!({"content": busy, "contentFormat": "Template"})), "steps of work"),
        ("secret-200x", files(200, from_secret("large", "Raw")), "files[4].contentFrom: it exceeds the budget"),
        ("oversize", files(110, json!({"content": "x".repeat(10_000)})), "a Secret has room for"),
        ("binary", files(1, from_secret("binary", "Raw")), "a Secret has room for"),
    ];
    for (name, spec, _) in &cases {
        tenant.add_worker(name, spec.clone())?;
    }
    for (name, _, cause) in &cases {
        let message = tenant.wait_for(name, "InvalidSpec")?;
        assert!(message.contains(cause), "{name}: {message}");
    }
    fleet.require_unharmed()?;
    assert_eq!(fleet.metric(Provider::Bootstrap, "capstan_reconciles_total", &[r#"result="error""#])?, 0);

    fleet.restart_with(Provider::Bootstrap, &[])?;
    fleet.require_unharmed()?;
    for (name, ..) in cases {
        tenant.api.delete("CapstanConfig", name)?;
        tenant.api.wait_until_gone("CapstanConfig", name, PATIENCE)?;
    }
    fleet.require_unharmed()
}
