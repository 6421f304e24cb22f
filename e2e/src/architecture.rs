//! Holds the source to the code map in `docs/architecture.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;

use crate::cache;
use crate::tools::repository;

/// Each file of a crate with its text, less the tests.
fn sources(name: &str) -> BTreeMap<String, String> {
    let folder = repository().join("crates").join(name).join("src");
    let read = |file: &Path| {
        let text = fs::read_to_string(file).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned();
        (file.strip_prefix(&folder).unwrap().display().to_string(), code)
    };
    let is_test = |file: &Path| file.strip_prefix(&folder).unwrap().iter().any(|it| it == "tests" || it == "tests.rs");
    cache::files(&folder).unwrap().iter().filter(|file| !is_test(file)).map(|file| read(file)).collect()
}

fn dependencies(name: &str) -> Vec<String> {
    let manifest = fs::read_to_string(repository().join("crates").join(name).join("Cargo.toml")).unwrap();
    let section = manifest.lines().skip_while(|line| *line != "[dependencies]").take_while(|line| !line.is_empty());
    section.map(|line| line.split(['.', ' ']).next().unwrap().to_owned()).collect()
}

fn require_absent(name: &str, pattern: &str) {
    let pattern = Regex::new(pattern).unwrap();
    for (file, code) in sources(name) {
        assert_eq!(pattern.find(&code).map(|found| found.as_str()), None, "in {name}'s {file}");
    }
}

#[test]
fn shared_crates_name_none_of_our_kinds() {
    for name in ["planner", "render", "runtime", "client"] {
        require_absent(name, "Capstan(Cluster|Config|ControlPlane|Machine|Restore)");
    }
}

#[test]
fn only_the_ways_in_tell_the_families_apart() {
    let family = Regex::new("Family::(Capstan|Kubeadm)").unwrap();
    require_absent("planner", family.as_str());
    require_absent("render", "Family");
    for name in ["bootstrap", "control-plane"] {
        let mut files = sources(name);
        files.retain(|file, code| family.is_match(code) && !["lib.rs", "objects.rs"].contains(&file.as_str()));
        assert_eq!(Vec::from_iter(files.keys()), [""; 0], "in {name}");
    }
}

#[test]
fn the_planner_and_the_renderer_do_no_input_or_output() {
    for name in ["planner", "render"] {
        require_absent(name, r"\basync fn|std::(fs|env|process)\b|(Timestamp|Instant|SystemTime)::now");
    }
}

#[test]
fn nothing_that_needs_no_operator_depends_on_one() {
    let operators = ["capstan-bootstrap", "capstan-control-plane", "capstan-infrastructure", "capstan-runtime"];
    for name in ["archive", "cli", "cloud", "planner", "render"] {
        let found = dependencies(name);
        assert!(found.contains(&"capstan-api".to_owned()), "{name} has {found:?}");
        assert!(!found.iter().any(|dependency| operators.contains(&dependency.as_str())), "{name} has {found:?}");
    }
}

#[test]
fn the_control_planes_parts_form_no_cycle() {
    let import = Regex::new(r"crate::(\{[^;]*\}|\w+)").unwrap();
    let mut uses: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for (file, code) in sources("control-plane") {
        let part = file.split(['/', '.']).next().unwrap();
        let paths = import.captures_iter(&code).map(|found| found.get(1).unwrap().as_str());
        let used = paths.flat_map(|path| path.split(['{', '}', ',', ' ', '\n', ':'])).filter(|used| *used != part);
        uses.entry(part.to_owned()).or_default().extend(used.map(str::to_owned));
    }
    assert!(uses["pass"].contains("subject"), "the imports were not found");

    // Whatever is left once every part that uses no other has been taken away is in a cycle, or above one.
    while let Some(leaf) = uses.keys().find(|part| uses[*part].iter().all(|used| !uses.contains_key(used))).cloned() {
        uses.remove(&leaf);
    }
    assert_eq!(uses, BTreeMap::new());
}
