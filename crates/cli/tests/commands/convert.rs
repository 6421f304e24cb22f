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
