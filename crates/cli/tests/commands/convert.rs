use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use super::{TEMPLATE, capstan};

/// `@` marks each place that must change. Returns the warnings.
fn check(marked: &str) -> String {
    let outcome = capstan("convert -", marked.replace('@', "Kubeadm"));
    assert_eq!(outcome.text(), marked.replace('@', "Capstan"));
    outcome.stderr
}

#[test]
fn changes_kinds_and_no_other_byte() {
    let expected = TEMPLATE.replace("kind: Kubeadm", "kind: Capstan");
    let ways: [fn(&str) -> Vec<u8>; 3] = [
        |text| text.into(),
        |text| format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n")).into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for save in ways {
        let outcome = capstan("convert -", save(TEMPLATE));
        assert_eq!((outcome.stdout, outcome.stderr.as_str()), (save(&expected), ""));
    }
    assert_eq!(capstan("convert -", &expected).text(), expected);
}

#[test]
fn finds_a_kind_however_it_is_written() {
    check(
        r#"# é: kind: KubeadmConfig
kind: List
items:
- {"kind": '@Config', apiVersion: bootstrap.cluster.x-k8s.io/v1beta1, x: [${A}, ${B:="é"}]}  # KubeadmConfig
- kind:
    &KubeadmConfig !!str "@ConfigTemplate"
  apiVersion: bootstrap.cluster.x-k8s.io/${VERSION}
${MORE_ITEMS}
- shared: &group {apiGroup: controlplane.cluster.x-k8s.io}
  a: {<<: *group, kind: ${KIND:=@ControlPlane}}
  configRef: {kind: @Config, name: KubeadmConfig-1}
"#,
    );
    check(r#"{"kind":"@Config","x":"\ud83d\ude00"} {"spec": {"configRef": {"kind": "@Config"}}}"#);
}

#[test]
fn converts_a_class_and_says_that_it_needs_a_new_name() {
    let warnings = check(
        r#"apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata: {name: quick}
spec:
  controlPlane:
    templateRef: {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: @ControlPlaneTemplate, name: cp}
  patches:
  - description: Patches the KubeadmConfigTemplate.
    definitions:
    - selector: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: @ConfigTemplate}
      jsonPatches:
      - {op: add, path: /spec/template/spec/kubeadmConfigSpec/preKubeadmCommands, value: []}
      - {op: add, path: /spec/configRef/kind, value: @Config}
      - valueFrom:
          template: |
            {{- if .on }}
            kind: "@ConfigTemplate"
            {{- end }}
      - valueFrom: {template: "name: a\nkind: \"@Config\""}
"#,
    );
    assert_eq!(warnings.lines().count(), 1, "{warnings}");
    assert!(warnings.contains("ClusterClass quick: a class that is in use needs a new name"), "{warnings}");
}

#[test]
fn leaves_and_reports_what_only_looks_like_a_reference() {
    let warnings = check(
        "kind: @Config
apiVersion: bootstrap.cluster.x-k8s.io/v1alpha4
metadata:
  labels: {kind: KubeadmConfig}
other: {apiVersion: example.test/v1, kind: KubeadmConfig}
spec: {selector: {kind: KubeadmConfig}}
rules: [{resources: [kubeadmcontrolplanes]}]
content: |
  first
  kind: KubeadmControlPlane
",
    );
    let lines: Vec<_> = warnings.lines().map(|line| line.split([',', ':']).nth(2).unwrap().trim()).collect();
    assert_eq!(lines, ["line 1", "line 4", "line 5", "line 6", "line 7", "line 10"], "{warnings}");
}

#[test]
fn prints_nothing_for_a_file_that_it_cannot_read() {
    let outcome = capstan("convert -", "kind: KubeadmConfig\n---\na: [\n");
    assert_eq!((outcome.code, outcome.stdout.len()), (Some(1), 0));
}

#[test]
fn converts_every_kind_that_kustomize_selects_by() {
    let warnings = check(
        r#"kind: Kustomization
patches:
- target: {kind: "@(ControlPlane|ConfigTemplate)"}
  path: ntp.yaml
replacements:
- source: {kind: @ControlPlane, fieldPath: spec.version}
  targets:
  - select: {kind: @ConfigTemplate}
    reject: [{kind: @ControlPlane}]
---
nameReference:
- kind: @ControlPlane
  group: controlplane.cluster.x-k8s.io
- kind: DevMachineTemplate
  fieldSpecs:
  - {kind: @ControlPlane, path: spec/machineTemplate/spec/infrastructureRef/name}
"#,
    );
    assert_eq!(warnings, "");
    assert!(check("patches:\n- target: {kind: '@.*'}\n").contains("line 2: this target now selects"));
}

#[test]
fn gives_the_line_of_whatever_still_names_an_old_kind() {
    let warnings = check(
        "kind: @Config
script: kubectl wait kubeadmcontrolplane/shop
resources: [kubeadmconfigtemplates]
data:
  resource.customizations.health.controlplane.cluster.x-k8s.io_KubeadmControlPlane: a
kubeadmConfigSpec: {file: kubeadmcontrolplane.yaml}
finalizers: [kubeadm.controlplane.cluster.x-k8s.io]
",
    );
    let expected = [
        "line 2: kubeadmcontrolplane is left",
        "line 3: kubeadmconfigtemplates is left",
        "line 5: KubeadmControlPlane is left",
        "line 7: kubeadm.controlplane.cluster.x-k8s.io is the finalizer of upstream's controller",
    ];
    assert_eq!(warnings.lines().count(), expected.len(), "{warnings}");
    assert!(warnings.lines().zip(expected).all(|(line, words)| line.contains(words)), "{warnings}");
}

#[test]
fn converts_a_go_template() {
    let warnings = check(
        r#"{{- /* A KubeadmConfig is made from each. */ -}}
{{- range $name, $pool := .Values.pools }}
---
kind: @ConfigTemplate
{{- if .old }}
apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
{{- else }}
apiVersion: {{ include "api" . }}
{{- end }}
metadata:
  name: {{ $name }}
  labels:
    kind: KubeadmConfig
spec:
  files:
  - content: |
      kind: KubeadmConfig
  configRef: {kind: @Config, name: {{ $name }}}
  other:
    kind: {{ $pool.kind | default "@ConfigTemplate" }}
{{- end }}
"#,
    );
    let lines: Vec<_> = warnings.lines().filter_map(|line| line.split(", line ").nth(1)?.split(':').next()).collect();
    assert_eq!(lines, ["1", "13", "17"], "{warnings}");
}

#[test]
fn converts_around_a_terraform_directive_or_a_default_of_several_lines() {
    let directive =
        "%{ for name in pools ~}\n---\nkind: @ConfigTemplate\nspec: ${jsonencode({a = name})}\n%{ endfor ~}\n";
    let default = "kind: @Config\nspec:\n  a: [b]\n${NTP:=  ntp:\n    servers: [c]\n  }\n";
    assert_eq!(check(directive) + &check(default), "");
}

#[test]
fn a_file_that_sops_has_signed_is_refused_by_name() {
    let signed = "kind: KubeadmConfig\nsops:\n  mac: ENC[AES256_GCM,data:AAAA,type:str]\n";
    for input in [signed.to_owned(), signed.replace("KubeadmConfig", "ENC[AES256_GCM,data:BBBB,type:str]")] {
        let outcome = capstan("convert -", input);
        assert_eq!((outcome.code, outcome.stdout.len()), (Some(1), 0));
        assert!(outcome.stderr.contains("is encrypted with SOPS"), "{}", outcome.stderr);
    }
}

#[test]
fn a_folder_is_converted_whole_or_not_at_all() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    let read = |name| fs::read_to_string(path(name)).unwrap();
    fs::create_dir(path("base")).unwrap();
    let sealed = "kind: Secret\nsops: {mac: 'ENC[AAAA]'}\n";
    for (name, text) in [
        ("base/config.yaml", "kind: KubeadmConfig\n"),
        ("broken.yaml", "kind: KubeadmConfig\n  a: ["),
        ("sealed.yaml", sealed),
        ("unrelated.yaml", "a: ["),
        ("wait.sh", "kubectl wait kubeadmcontrolplane/a\n"),
    ] {
        fs::write(path(name), text).unwrap();
    }
    fs::set_permissions(path("base/config.yaml"), Permissions::from_mode(0o640)).unwrap();
    let convert = || capstan(&format!("convert --in-place {}", folder.path().display()), "");

    let refused = convert();
    assert!(refused.stderr.contains("broken.yaml, line 2") && refused.stderr.contains("nothing was changed"));
    assert_eq!((refused.code, read("base/config.yaml").as_str()), (Some(1), "kind: KubeadmConfig\n"));
    assert_eq!(fs::read_dir(path("base")).unwrap().count(), 1);

    fs::remove_file(path("broken.yaml")).unwrap();
    let converted = convert();
    assert_eq!(converted.text().trim(), path("base/config.yaml").to_str().unwrap());
    assert_eq!([read("base/config.yaml"), read("sealed.yaml")], ["kind: CapstanConfig\n", sealed]);
    assert_eq!(fs::metadata(path("base/config.yaml")).unwrap().permissions().mode() & 0o777, 0o640);
    assert!(converted.stderr.contains("wait.sh, line 1: kubeadmcontrolplane is left"), "{}", converted.stderr);
}
