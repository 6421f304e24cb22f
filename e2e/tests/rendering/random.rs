//! Seeded property tests against the real Jinja2, PyYAML and kubeadm. `CAPSTAN_SEED` picks another seed.

use anyhow::Result;
use capstan_render::Role;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::fixture::render;
use crate::node::{self, AWKWARD, AWKWARD_NAME, Depth};

#[rustfmt::skip]
const TEXT: &[&str] = &[
    "a", "yes", "off", "null", "~", "1_000", "1000:10", "0640", "0x1F", "1e3", ".inf", "2024-01-01", "1.2.3", "=", "<<",
    " ", "  ", "\t", "\n", "\n", "\n\n", "\n  ", "\r\n", "\r", "'", "\"", "\\", "\\n", ": ", ":", " #", "- ", "? ", "*",
    "&a", "!", "|", ">", "%", "@", "`", "[", "]", ",", "}", "}}", "{ ", "---", "\n---\n", "\n...\n", "$", "/", "é", "語",
    "🙂", "\0", "\u{1b}", "\u{7f}", "\u{85}", "\u{a0}", "\u{2028}", "\u{feff}", "\u{ffff}", "${#a[@]}",
];
/// Not valid Jinja, whatever follows.
const NOT_JINJA: &[&str] = &["{{.Name}}", "{{ .Foo | b }}", "{{ }}", "{{ $a }}", "{% ? ", "{% nonsense %}", "{{ ; "];

/// Each with what it gives on the node. None trims the text around it.
const JINJA: &[(&str, &str)] = &[
    ("{{ ds.meta_data.local_hostname }}", "node-1"),
    ("{{ds.meta_data[\"local_hostname\"]}}", "node-1"),
    ("{{ v1['instance_id'] }}", "i-1"),
    ("{{ v1.name }}", AWKWARD_NAME),
    ("{{ ds.awkward }}", AWKWARD),
    ("{{ v1.zones\n  | join(\"\\n'\") | upper }}", "A\n'B"),
    ("{% raw %}{{ a }} {% if %}{# {% endraw +%}", "{{ a }} {% if %}{# "),
    ("{% if v1.zones %}\n \"a\"\n{% else %}\nb\n{% endif +%}", " \"a\"\n"),
    ("{% for z in v1.zones -%}\n  {{ z }}{ \n  {%- endfor +%}", "a{b{"),
    ("{% set s %}'\\\n{% endset %}{{ s * 2 }}", "'\\\n'\\\n"),
];

fn rng() -> StdRng {
    let seed = std::env::var("CAPSTAN_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("CAPSTAN_SEED={seed}");
    StdRng::seed_from_u64(seed)
}

/// A string, and what the node should make of it.
fn string(rng: &mut StdRng, text: &[&str]) -> (String, String) {
    let parts = (0..rng.random_range(1..7)).map(|_| match rng.random_range(0..12) {
        0 | 1 => *JINJA.choose(rng).unwrap(),
        2 => NOT_JINJA.choose(rng).map(|part| (*part, *part)).unwrap(),
        _ => text.choose(rng).map(|part| (*part, *part)).unwrap(),
    });
    parts.collect()
}

#[test]
#[ignore = "needs the lab"]
fn each_string_reaches_cloud_init_as_it_was_written() -> Result<()> {
    let mut rng = rng();
    let (mut documents, mut wanted) = (Vec::new(), Vec::new());
    for _ in 0..150 {
        let (sources, values): (Vec<_>, Vec<_>) = (0..12).map(|_| string(&mut rng, TEXT)).unzip();
        let spec = json!({
            "files": [{"path": sources[0], "owner": sources[1], "content": sources[2]}],
            "bootCommands": sources[3..6],
            "users": [{"name": sources[6], "passwd": sources[7], "sshAuthorizedKeys": [sources[8]]}],
            "ntp": {"servers": [sources[9]]},
            "diskSetup": {"partitions": [{"device": sources[10], "layout": true}]},
            "mounts": [[sources[11]]],
        });
        let document = render(&spec, Role::Worker)?.value;
        assert!(serde_yaml::from_str::<Value>(&document).is_ok(), "not YAML before Jinja:\n{document}");
        documents.push(document);
        wanted.push(json!({
            "/write_files/0": {"path": values[0], "owner": values[1], "content": values[2]},
            "/bootcmd": values[3..6],
            "/users": [{"name": values[6], "passwd": values[7], "ssh_authorized_keys": [values[8]]}],
            "/ntp/servers": [values[9]],
            "/disk_setup": {&values[10]: {"layout": true}},
            "/mounts": [[values[11]]],
        }));
    }
    for ((reading, wanted), document) in node::cloud_init(&documents, Depth::Yaml)?.iter().zip(wanted).zip(&documents) {
        assert_eq!(reading.error, None, "{document}");
        for (pointer, value) in wanted.as_object().unwrap() {
            assert_eq!(reading.config.pointer(pointer), Some(value), "{document}");
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn each_string_reaches_kubeadm_as_it_was_written() -> Result<()> {
    let mut rng = rng();
    // kubeadm reads these, but cannot write them into the manifest where we look. U+0085 comes out as a space.
    let text: Vec<_> = TEXT.iter().copied().filter(|part| !part.contains(['\u{7f}', '\u{85}', '\u{ffff}'])).collect();
    let (sources, values): (Vec<_>, Vec<_>) = (0..400).map(|_| string(&mut rng, &text)).unzip();
    let arguments = sources.iter().enumerate().map(|(i, value)| json!({"name": format!("a{i}"), "value": value}));
    let spec = json!({
        "clusterConfiguration": {"scheduler": {"extraArgs": arguments.collect::<Value>()}},
        "initConfiguration": {"localAPIEndpoint": {"advertiseAddress": "192.0.2.7"}},
    });
    let config = node::read_one(&render(&spec, Role::Init)?.value)?;

    let written = node::file(&config, "/run/kubeadm/kubeadm.yaml")?;
    let read = crate::kubeadm::scheduler_arguments(written)?;
    for (index, (source, value)) in sources.iter().zip(&values).enumerate() {
        let flag = format!("--a{index}=");
        let found = read.iter().find_map(|argument| argument.strip_prefix(&flag));
        assert_eq!(found, Some(value.replace('\u{85}', " ").as_str()), "{source:?}");
    }
    Ok(())
}

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "v1.zones", "v1.zones", "local_hostname", "x", "1", "01", "1.", "1.5", "0x", "1_0", "1e3", "'a'", "\"b'\"", "'\\d\\x41\\101'",
    "'\\x'", "'}}'", "'a\nb'", "true", "none", "loop", "[1]", "[]", "[1:]", "{'a': 1}", "()", "(1)", "(a=1)", "(a=1, a=2)",
    "(a=1, 2)", "(*x)", "(", ")", ".a", ".0", "|upper", "|length", "|nope", "|", "is defined", "is not odd", "is nope",
    "in", "not", "and", "if", "else", "+", "-", "~", "%", "==", "=", ",", ":", "recursive",
];
#[rustfmt::skip]
const TAGS: &[&str] = &[
    "{{ @ }}", "{{ @ }}", "{{- @ -}}", "{{+ @}}", "{% if @ %}a{% endif %}", "{% for x in @ %} b\n{% endfor %}",
    "{% for @ in [1] %}{% endfor %}", "{% set x = @ %}", "{% set @ = 1 %}", "{% with x = @ %}{{ x }}{% endwith %}",
    "{% do @ %}", "{% @ %}", "{% macro m@ %}{% endmacro %}", "{% if 1 %}", "{%- if 0 -%}", "{% elif 1 %}", "{% else %}",
    "{% endif %}", "{%+ endif +%}", "{% for y in 'ab' %}", "{% endfor %}", "{% raw %}", "{%- raw -%}", "{% endraw %}",
    "{%- endraw -%}", "{% filter upper %}", "{% endfilter %}", "{% set x %}", "{% endset %}", "{# c #}", "{#- c -#}",
    "{#", "#}", "{", "}", "%", " ", "\n", "\n ", "c\"", "\\",
];

/// Jinja2 itself judges what is valid here, so this finds where our reading of its grammar differs.
#[test]
#[ignore = "needs the lab"]
fn near_jinja_is_either_evaluated_as_jinja2_would_or_kept_with_a_warning() -> Result<()> {
    let mut rng = rng();
    let mut tag = || {
        let words: Vec<_> = (0..rng.random_range(1..4)).map(|_| *WORDS.choose(&mut rng).unwrap()).collect();
        TAGS.choose(&mut rng).unwrap().replace('@', &words.join(" "))
    };
    let sources: Vec<String> = (0..900).map(|index| (0..=index % 5).map(|_| tag()).collect()).collect();
    let render = |source| render(&json!({"files": [{"path": "/a", "content": source}]}), Role::Worker);
    let rendered = sources.iter().map(render).collect::<Result<Vec<_>>>()?;
    let ours = node::cloud_init(&rendered.iter().map(|data| &data.value).collect::<Vec<_>>(), Depth::Yaml)?;
    let alone: Vec<_> = sources.iter().map(|source| format!("## template: jinja\n{source}$")).collect();

    let (mut faults, mut compared) = (Vec::new(), 0);
    for (((source, data), ours), alone) in
        sources.iter().zip(rendered).zip(ours).zip(node::cloud_init(&alone, Depth::Jinja)?)
    {
        let content = node::file(&ours.config, "/a").ok();
        if !ours.compiles || (ours.text.is_some() && content.is_none()) {
            faults.push(format!("{source:?} breaks the document: {:?}", ours.error));
        } else if data.warnings.is_empty() && alone.compiles {
            compared += 1;
            let expected = alone.text.as_deref().and_then(|text| text.strip_suffix('$'));
            faults.extend((content != expected).then(|| format!("{source:?} gives {content:?}, not {expected:?}")));
        } else if data.warnings.is_empty() {
            faults.push(format!("{source:?} is not valid, but gives no warning"));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(compared > 50, "only {compared} strings were valid");
    Ok(())
}
