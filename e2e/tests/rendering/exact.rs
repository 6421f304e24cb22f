//! Known hard cases: after cloud-init's Jinja and YAML, each string is what its author wrote.

use std::fs;

use anyhow::Result;
use capstan_lab::command::Run;
use capstan_lab::{cmd, tools};
use capstan_render::Role;
use serde_json::json;

use crate::fixture::{self, render};
use crate::node::{self, AWKWARD, AWKWARD_NAME, Depth};

#[test]
#[ignore = "needs the lab"]
fn fields_stay_strings() -> Result<()> {
    let user = json!({"name": "no", "passwd": "*", "gecos": "Team #1", "sudo": "ALL=(ALL) NOPASSWD: ALL"});
    let file = json!({"path": "/a: b", "owner": "1000:10", "permissions": "0640", "content": "1_000"});
    let spec = json!({
        "users": [user, {"name": "b", "sudo": r#"["ALL=(ALL) NOPASSWD:ALL"]"#}],
        "files": [file],
        "mounts": [["2024-01-01", "=", "<<", "~", "0", "2"]],
        "diskSetup": {"partitions": [{"device": "/dev/{{ v1.zones[0] }}", "layout": true}]},
    });
    let config = node::read_one(&render(&spec, Role::Worker)?.value)?;
    assert_eq!(config["users"], json!([user, {"name": "b", "sudo": ["ALL=(ALL) NOPASSWD:ALL"]}]));
    assert_eq!(config["write_files"][0], file);
    assert_eq!(config["mounts"], spec["mounts"]);
    assert_eq!(config["disk_setup"], json!({"/dev/a": {"layout": true}}));
    Ok(())
}

/// Vultr's provider makes this edit to `runcmd` for every machine.
#[test]
#[ignore = "needs the lab"]
fn a_provider_may_add_an_item_as_text_where_upstream_has_its_lists() -> Result<()> {
    let spec = json!({"bootCommands": ["a\nb"], "preKubeadmCommands": ["c\n  {{ v1.instance_id }}\n"]});
    let mut document = render(&spec, Role::Worker)?.value;
    for (key, item) in [("bootcmd", "  - first"), ("runcmd", "  - ufw disable"), ("write_files", "-   path: /a")] {
        document = document.replacen(&format!("\n{key}:"), &format!("\n{key}:\n{item}"), 1);
    }
    let config = node::read_one(&document)?;
    assert_eq!(config["bootcmd"], json!(["first", "a\nb"]));
    assert_eq!(config["runcmd"].as_array().unwrap()[..2], ["ufw disable", "c\n  i-1\n"]);
    assert_eq!(config["write_files"][0], json!({"path": "/a"}));
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn text_is_kept_and_jinja_is_evaluated() -> Result<()> {
    let long_line = "word  ".repeat(20_000);
    let kept = [
        "yes",
        "off",
        "1_000",
        "    deep\n  less\nleast\n",
        "no last newline",
        "a\n\n\n",
        "a\r\nb\r\n",
        "",
        &long_line,
    ];
    let shell = ["echo ${#a[@]}", "echo ${#a[@]} ${#} ${b#}", "awk '{print}' %}} #}"];
    let not_jinja = [
        "{{.Name}}",
        "{{ range .Items }}{{ .Name }}{{ end }}",
        "docker inspect -f '{{json .State}}' {{if .A}}a{{else}}b{{end}}",
        "{{ $labels.instance }} {% {# {{",
        "{{ v1.region | b64enc }}",
        "{% if v1 %} never closed",
        "{% include 'a' %}",
        "{{ v1 is defined is defined }} {{ dict(a=1, a=2) }} {% for in 'a' in v1 %}{% endfor %} {{ 01 }}",
        "{{ item.name }} {{ my-value }}",
        "{{ 'a' ~ item.name }} {{ total + 1 }} {{ ds.meta_data.local-hostname }}",
        r#"{{range .items}}{{.kind}}{{"\n"}}{{println}}{{end}}"#,
    ];
    let upper = AWKWARD.to_uppercase();
    let evaluated = [
        (r#"a {{ ds.meta_data["local_hostname"] }}"#, "a node-1"),
        ("{{ v1['instance_id'] }}", "i-1"),
        ("{{ v1.name }}", AWKWARD_NAME),
        ("{{ ds.awkward }}", AWKWARD),
        ("{% filter upper %}{{ ds.awkward }}{% endfilter %}", &upper),
        ("{% raw %}{{.PodCIDR}}{% endraw %}", "{{.PodCIDR}}"),
        ("{% for z in v1.zones %}\n  {{ loop.index }}: {{ z }}\n{% endfor %}\nend\n", "  1: a\n  2: b\nend\n"),
        ("a \n {{- \"}}\" ~ '\\n' -}} \n b{# why #}", "a}}\nb"),
        ("{% macro m(a) %}\"{{ a }}\"\n{% endmacro %}{{ m(1) | length }}{{ m(2) }}", "4\"2\"\n"),
        ("{% do v1 %}{% if v1.zones: %}a{% else: %}b{% endif %}", "a"),
        ("{{ absent.key if absent is defined else 'none' }}", "none"),
        ("{{ absent | default(\"it's\") }}", "it's"),
    ];
    let mixed = ("{{ .Foo }} {% {# ${#a[@]} {{ v1.instance_id }}", "{{ .Foo }} {% {# ${#a[@]} i-1");

    let same = |text| (text, text);
    let quiet = kept.into_iter().chain(shell).map(same).chain(evaluated).map(|case| (case, false));
    let cases: Vec<_> = quiet.chain(not_jinja.into_iter().map(same).chain([mixed]).map(|case| (case, true))).collect();
    let mut documents = Vec::new();
    for ((source, _), warns) in &cases {
        let spec = json!({"files": [{"path": "/a", "content": source}], "preKubeadmCommands": [source]});
        let data = render(&spec, Role::Worker)?;
        assert_eq!(data.warnings.len(), if *warns { 2 } else { 0 }, "{source}: {:?}", data.warnings);
        documents.push(data.value);
    }
    for (((source, expected), _), reading) in cases.iter().zip(node::cloud_init(&documents, Depth::Yaml)?) {
        assert_eq!(reading.error, None, "{source}");
        assert_eq!(node::file(&reading.config, "/a")?, *expected);
        assert_eq!(reading.config["runcmd"][0], *expected);
        assert!(reading.config["runcmd"][1].as_str().unwrap().starts_with("kubeadm join"));
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn jinja_reaches_from_one_command_to_the_next() -> Result<()> {
    let commands =
        ["{% set z = v1.zones[1] %}", "{% if z == 'a' %}", "no", "{% endif %}", "{% raw %}", "{{ z }}", "{% endraw %}"];
    let data = render(&json!({"preKubeadmCommands": commands, "postKubeadmCommands": ["{{ z }}"]}), Role::Worker)?;
    assert_eq!(data.warnings, [""; 0]);
    let config = node::read_one(&data.value)?;
    let commands = config["runcmd"].as_array().unwrap().iter().map(|command| command.as_str().unwrap());
    let commands: Vec<_> = commands.filter(|command| !command.is_empty() && !command.starts_with("kubeadm")).collect();
    assert_eq!(commands, ["{{ z }}", "b"]);
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn strict_mode_keeps_a_nodes_values() -> Result<()> {
    let commands = ["cat <<'EOF'\n{{ v1.name }}{{ ds.awkward }}EOF", "exit {{ v1.zones | length }}"];
    let spec = json!({"capstan": {"strict": true}, "preKubeadmCommands": commands});
    let config = node::read_one(&render(&spec, Role::Worker)?.value)?;
    let lines: Vec<_> = config["runcmd"].as_array().unwrap().iter().map(|line| line.as_str().unwrap()).collect();

    let folder = tempfile::tempdir()?;
    let output = tools::in_node_root(folder.path(), "sh")?.args(["-c", &lines.join("\n")]).output()?;
    assert_eq!(String::from_utf8(output.stdout)?, format!("{AWKWARD_NAME}{AWKWARD}"));
    assert_eq!(String::from_utf8(output.stderr)?, "capstan: preKubeadmCommands[1] failed with exit code 2\n");
    assert_eq!(output.status.code(), Some(2));
    Ok(())
}

/// The other tests call cloud-init's functions; this shows that its command agrees.
#[test]
#[ignore = "needs the lab"]
fn the_cloud_init_command_accepts_every_section() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let data = render(&fixture::spec(fixture::CLOUD_CONFIG, Role::Init), Role::Init)?;
    fs::write(folder.path().join("user-data"), data.value)?;
    fs::write(folder.path().join("instance-data.json"), node::instance_data().to_string())?;
    let mut schema = tools::in_node_root(folder.path(), "cloud-init")?;
    let report =
        schema.args(["schema", "--config-file", "user-data", "--instance-data", "instance-data.json"]).text()?;
    assert!(report.contains("Valid schema"), "{report}");
    Ok(())
}

/// Equinix Metal's provider runs all user data through Go's templates. kubectl has the same library.
#[test]
#[ignore = "needs the lab"]
fn a_provider_may_fill_in_its_own_values_before_the_node_does() -> Result<()> {
    let node_value = "example://{{ `{{ v1.instance_id }}` }}";
    let spec = json!({
        "capstan": {"templatedByProvider": true},
        "preKubeadmCommands": ["echo {{ .data.version }} > /etc/wanted"],
        "joinConfiguration": {"nodeRegistration": {"kubeletExtraArgs": [{"name": "provider-id", "value": node_value}]}},
    });
    let template = tempfile::NamedTempFile::new()?;
    fs::write(&template, render(&spec, Role::Worker)?.value)?;
    let mut kubectl = cmd!(tools::kubectl()?, "create", "configmap", "values", "--from-literal=version=v1.2.3");
    kubectl.arg("--dry-run=client").arg(format!("--output=go-template-file={}", template.path().display()));

    let config = node::read_one(&kubectl.text()?)?;
    assert_eq!(config["runcmd"][0].as_str().unwrap().trim(), "echo v1.2.3 > /etc/wanted");
    let join = node::file(&config, node::kubeadm_path(Role::Worker))?;
    let join: serde_json::Value = serde_yaml::from_str(join)?;
    let provider_id = json!({"name": "provider-id", "value": "example://i-1"});
    assert_eq!(join["nodeRegistration"]["kubeletExtraArgs"][0], provider_id);
    Ok(())
}
