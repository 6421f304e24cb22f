use serde_json::{Value, json};

use super::{Manifest, Source, parse_value};

fn source(bytes: impl AsRef<[u8]>) -> anyhow::Result<Source> {
    Source::decode("f".into(), bytes.as_ref())
}

fn objects(bytes: impl AsRef<[u8]>) -> Value {
    let objects = Manifest::of(&source(bytes).unwrap()).unwrap().objects().unwrap();
    objects.into_iter().map(|object| object.value).collect()
}

fn warnings(text: &str) -> Vec<String> {
    Manifest::of(&source(text).unwrap()).unwrap().warnings
}

fn refusal(bytes: impl AsRef<[u8]>) -> String {
    format!("{:#}", source(bytes).and_then(|source| Manifest::of(&source)?.objects()).unwrap_err())
}

/// The expectations are what `kubectl label --local -o json` prints.
#[test]
fn reads_scalars_and_merges_as_kubectl_does() {
    for (text, expected) in [
        ("[y, Yes, yEs, OFF, ~, 'no']", json!([true, true, "yEs", false, null, "no"])),
        ("[0, 0644, 0o17, -0x1F, 0b11, 1_000, 089, 1e3, 1.0, .5]", json!([0, 420, 15, -31, 3, 1000, 89, 1000, 1, 0.5])),
        (
            "[1:30, 2024-01-01, =, _1, 1e999, nan, -inf, --1]",
            json!(["1:30", "2024-01-01", "=", "_1", "1e999", "nan", "-inf", "--1"]),
        ),
        ("[!!str 5, !!int '5', !other 5, !!binary aGk=]", json!(["5", 5, "5", "hi"])),
        ("{yes: 1, 010: 2, d: 1, d: 2}", json!({"true": 1, "8": 2, "d": 2})),
        (
            "[&a {x: 1}, {<<: *a, x: 2}, {x: 2, <<: *a}, {<<: [{x: 3}, *a]}]",
            json!([{"x": 1}, {"x": 2}, {"x": 1}, {"x": 3}]),
        ),
        ("[-, apply, -f, -, 'x -]', -]", json!(["-", "apply", "-f", "-", "x -]", "-"])),
        ("t: |\r\n  a\r\n  b", json!({"t": "a\nb\n"})),
    ] {
        assert_eq!(parse_value(text), Some(expected), "{text}");
    }
}

#[test]
fn a_tag_with_no_value_in_a_list_is_empty_text() {
    assert_eq!(parse_value("a: [!tag, b]"), Some(json!({"a": ["", "b"]})));
}

#[test]
fn every_way_of_saving_gives_the_same_objects() {
    let yaml = "kind: A\ntext: |\n  é😀\n---\nkind: B\n";
    let (a, b) = (r#"{"kind": "A", "text": "\u00e9\ud83d\ude00\n"}"#, "{\n\t\"kind\"\n: \"B\"}");
    for saved in [
        yaml.replace('\n', "\r\n").into_bytes(),
        yaml.replace('\n', "\r").into_bytes(),
        format!("\u{feff}---\n# nothing\n---\n{yaml}...\n---\n").into_bytes(),
        format!("%YAML 1.1\n---\n{}", yaml.replace("kind: B", "\u{feff}kind: B")).into_bytes(),
        format!("\u{feff}{yaml}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("\u{feff}{yaml}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
        format!("\u{feff}{a}{b}\n").into_bytes(),
        format!("[{a}, {b}]").into_bytes(),
        format!(r#"{{"kind": "List", "items": [{a}, {{"kind": "BList", "items": [{{}}]}}]}}"#).into_bytes(),
    ] {
        let expected = json!([{"kind": "A", "text": "é😀\n"}, {"kind": "B"}]);
        assert_eq!(objects(&saved), expected, "{}", String::from_utf8_lossy(&saved));
    }
}

#[test]
fn reads_a_template_that_is_not_yet_yaml() {
    let template = "a: [${A}, x-${B:=1,2}]\n${LINES}\nb: \"${C:=\"\"}\"\nc: |\n  ${D}\n---\n${MORE}\n";
    assert_eq!(objects(template), json!([{"a": ["${A}", "x-${B:=1,2}"], "b": "${C:=\"\"}", "c": "${D}\n"}]));
}

#[test]
fn a_variable_changes_nothing_in_a_file_that_is_yaml_as_it_stands() {
    for (text, expected) in [
        ("a:\n  ${A}\nb: 1", json!({"a": "${A}", "b": 1})),
        ("- echo\n  ${A}\n- b", json!(["echo ${A}", "b"])),
        ("a: [\n  x,\n  ${A}\n]", json!({"a": ["x", "${A}"]})),
        ("a: |\n  k: v\n  ${A}\n  l: w\n", json!({"a": "k: v\n${A}\nl: w\n"})),
        ("a: |\n  ${A}\n  l: w\n", json!({"a": "${A}\nl: w\n"})),
        (r#"['${A:=''x''}', "${B:=\"y\"}"]"#, json!(["${A:='x'}", "${B:=\"y\"}"])),
        (r#"{"a": "${open", "b": "c"}"#, json!({"a": "${open", "b": "c"})),
    ] {
        assert_eq!(parse_value(text), Some(expected), "{text}");
        assert_eq!(warnings(text), [""; 0], "{text}");
    }
}

#[test]
fn warns_of_each_variable_that_stands_for_lines() {
    let warnings = warnings("a:\n  ${A}\n  b: 1\nc:\n- d: 1\n  ${B}\n${C}\n");
    let places: Vec<_> = warnings.iter().filter_map(|warning| warning.split(':').next()).collect();
    assert_eq!(places, ["f, line 2", "f, line 6", "f, line 7"]);
}

#[test]
fn names_the_line_of_a_fault() {
    for (text, expected) in [
        (&b"a: 1\n---\nb:\n\tc: 1\n"[..], "line 4: invalid YAML: tab"),
        (b"a: 1\nb: 'open\nc: 1\n", "line 2: invalid YAML"),
        (b"a: &x 1\n---\nb: *x\n", "line 3: *x names no earlier anchor"),
        (b"a: &x [*x]\n", "line 1: an alias may not be inside"),
        (b"a: 1\nb: {{ c }}\n", "line 2: a key must be text"),
        (b"a: 1\n# caf\xe9\n", "line 2 is not UTF-8"),
        (b"a: 1\nb: \x1b\n", "line 2: YAML may not hold a control character"),
        (b"a: [!tag[, b]\n", "line 1: invalid YAML"),
        (b"```yaml\na: 1\n```\n", "line 1: invalid YAML"),
        (b"a:\xc2\xa01\nb: 2\n", "no-break space"),
        (b"// note\n{\n  \"a\": 1\n}\n", "invalid YAML"),
        (b"hello\n", "line 1: expected an object"),
    ] {
        assert!(refusal(text).contains(expected), "{}", refusal(text));
    }
}

#[test]
fn refuses_input_past_a_limit() {
    let chain = |link: fn(usize) -> String| "a0: &a0 [x]\n".to_owned() + &(1..200).map(link).collect::<String>();
    for (text, expected) in [
        ("#".repeat(9 << 20), "limit of 8 MiB"),
        ("[".repeat(100_000), "limit of 100 levels"),
        ("[".repeat(100_000) + &"]".repeat(100_000), "limit of 100 levels"),
        ("- ".repeat(100_000), "limit of 100 levels"),
        (chain(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)), "limit of 100 levels"),
        (chain(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)), "with aliases expanded"),
        (format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(400)), "with aliases expanded"),
    ] {
        assert!(refusal(&text).contains(expected), "{}", refusal(&text));
    }
}
