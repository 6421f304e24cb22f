//! The end of a boot log, fit for a condition. Many more people may read a Machine than its bootstrap Secret.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use capstan_api::contract::CRASH_MARKER;
use capstan_budget::{Budget, Exceeded, yaml};
use flate2::read::GzDecoder;
use regex::Regex;
use serde::Deserialize;
use serde_yaml::Value;

const HIDDEN: &str = "[hidden]";
const COMPONENTS: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];
const LINES: usize = 15;
/// A command often says why in words that no pattern knows, just before it fails.
const LINES_BEFORE_ERROR: usize = 3;
const LINE_LENGTH: usize = 400;
/// Far more than the lines that are shown, so that a key which ends in them is seen to begin.
const LARGEST_LOG: usize = 256 << 10;
/// Hiding anything shorter would garble the log.
const SHORTEST_SECRET: usize = 4;
/// The whole log is searched for each.
const STEPS_PER_WORD: usize = 200;
const SECRET_NAME: &str =
    r"(?i:passw(?:or)?d|passphrase|secret|token|credential|(?:api|access|private|certificate)[-_]?key)";

/// What looks like a secret wherever it came from. Groups are kept, one on each side.
static SHAPES: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let shapes = [
        r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*-----|\z)",
        r"\b[a-z0-9]{6}\.[a-z0-9]{16}\b",
        r"\beyJ[\w-]+\.[\w-]+\.[\w-]+",
        r"[A-Za-z0-9+]{32,}[A-Za-z0-9+/]*=*",
        r"(?m)^[A-Za-z0-9+/]{60,}=*$",
        r"(://[^\s/:@]*:)[^\s@/]+(@)",
        r"(?i)(authorization: *\w+ +)\S+",
        &format!(r#"({SECRET_NAME}[\w-]*["']?(?: *=|: )\s?|--[\w-]*{SECRET_NAME} )(?:"[^"\n]*"|'[^'\n]*'|\S+)"#),
    ];
    shapes.iter().filter_map(|shape| Regex::new(shape).ok()).collect()
});
static NAMED_VALUE: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(&format!(r#"{SECRET_NAME}[\w-]*["']? *[=:] *["']?([^\s"',]+)"#)).ok());
/// cloud-init's tables of addresses and routes, and the pictures of host keys.
static NOISE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"ci-info: |(?:^|\]: )[+|].{17}[+|]$").ok());
static ERROR: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?i)\b(?:error|fail(?:ed|ure)?|fatal|panic|cannot|not found)\b").ok());
static TERMINAL_CODE: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]").ok());

pub fn excerpt(log: &str, user_data: &str) -> String {
    let Given { words, lines, .. } = match Given::by(user_data) {
        Ok(given) => given,
        Err(exceeded) => return format!("(left out, since the user data cannot be searched for secrets: {exceeded})"),
    };
    let log = &log[log.ceil_char_boundary(log.len().saturating_sub(LARGEST_LOG))..];
    let mut log = TERMINAL_CODE.iter().fold(log.to_owned(), |log, code| code.replace_all(&log, "").into_owned());
    for shape in SHAPES.iter() {
        log = shape.replace_all(&log, format!("${{1}}{HIDDEN}${{2}}")).into_owned();
    }
    let mut words = Vec::from_iter(words);
    words.retain(|word| log.contains(word));
    words.sort_by_key(|word| std::cmp::Reverse(word.len()));
    let hide = |line: &str| {
        // A console's lines begin with the journal's time and program.
        let message = line.split_once("]: ").map_or(line, |(_, message)| message);
        let line = if lines.contains(line.trim()) || lines.contains(message.trim()) { HIDDEN } else { line };
        words.iter().fold(line.to_owned(), |line, word| line.replace(word, HIDDEN)).chars().take(LINE_LENGTH).collect()
    };
    let mut end: Vec<String> = Vec::new();
    let is_noise = |line: &&str| line.trim().is_empty() || NOISE.iter().any(|noise| noise.is_match(line));
    for line in log.lines().rev().filter(|line| !is_noise(line)).map(hide) {
        if end.last() != Some(&line) {
            end.push(line);
        }
        if end.len() == LINES {
            break;
        }
    }
    end.reverse();
    let first_error = end.iter().position(|line| ERROR.iter().any(|error| error.is_match(line))).unwrap_or_default();
    end[first_error.saturating_sub(LINES_BEFORE_ERROR)..].join("\n")
}

/// What each static pod that keeps exiting said last, by its name. It may hold secrets.
pub fn last_words(log: &str) -> BTreeMap<&str, &str> {
    let reports = log.lines().filter_map(|line| line.split_once(CRASH_MARKER)?.1.split_once(": "));
    reports.filter(|(component, _)| COMPONENTS.contains(component)).collect()
}

fn items(list: &Value) -> &[Value] {
    list.as_sequence().map_or(&[], Vec::as_slice)
}

/// What the user data gave the machine. Any file may have come from a Secret.
#[derive(Default)]
struct Given {
    /// Hidden wherever they appear.
    words: BTreeSet<String>,
    /// Hidden where a whole line of the log repeats one.
    lines: BTreeSet<String>,
    budget: Budget,
}

/// Where cloud-init and Ignition keep their files.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Files {
    write_files: Vec<Value>,
    storage: Value,
    systemd: Value,
}

impl Given {
    fn by(user_data: &str) -> Result<Self, Exceeded> {
        let mut given = Self::default();
        let config: Files = match yaml::read(user_data) {
            Ok(config) => config,
            Err(yaml::Error::Exceeded(exceeded)) => return Err(exceeded),
            Err(yaml::Error::Malformed(_)) => {
                given.add_file(user_data);
                Files::default()
            }
        };
        given.add_named_values(user_data);
        for file in &config.write_files {
            let content = file["content"].as_str().unwrap_or_default();
            given.add_file(content);
            if file["encoding"].as_str().is_some_and(|encoding| encoding.ends_with("64")) {
                given.add_base64(content);
            }
        }
        for file in items(&config.storage["files"]) {
            // Version 3 keeps what is appended in a list of its own.
            let parts = items(&file["append"]).iter().chain([&file["contents"]]);
            parts.filter_map(|part| part["source"].as_str()).for_each(|url| given.add_data_url(url));
        }
        for unit in items(&config.systemd["units"]) {
            let parts = items(&unit["dropins"]).iter().chain([unit]);
            parts.filter_map(|part| part["contents"].as_str()).for_each(|content| given.add_file(content));
        }
        given.budget.check()?;
        Ok(given)
    }

    fn add_data_url(&mut self, url: &str) {
        let Some((form, data)) = url.strip_prefix("data:").and_then(|rest| rest.split_once(',')) else { return };
        let data = percent_encoding::percent_decode_str(data).decode_utf8_lossy();
        if form.ends_with(";base64") { self.add_base64(&data) } else { self.add_file(&data) }
    }

    fn add_base64(&mut self, content: &str) {
        if self.budget.check().is_err() {
            return;
        }
        let Ok(decoded) = STANDARD.decode(content.split_whitespace().collect::<String>()) else { return };
        let mut unzipped = Vec::new();
        // Text that is not gzip leaves this empty.
        let _ = GzDecoder::new(&decoded[..]).take(capstan_budget::MOST_BYTES as u64 + 1).read_to_end(&mut unzipped);
        self.add_file(&String::from_utf8_lossy(if unzipped.is_empty() { &decoded } else { &unzipped }));
    }

    fn add_file(&mut self, content: &str) {
        if self.budget.spend_bytes(content.len()).and(self.budget.spend_steps(content.lines().count())).is_err() {
            return;
        }
        self.add_named_values(content);
        self.lines.extend(content.lines().map(|line| line.trim().to_owned()));
        // A file that is one word is a password or a token.
        if let [word] = content.split_whitespace().collect::<Vec<_>>()[..] {
            self.add_word(word);
        }
    }

    fn add_named_values(&mut self, text: &str) {
        let values =
            NAMED_VALUE.iter().flat_map(|pattern| pattern.captures_iter(text)).filter_map(|found| found.get(1));
        values.for_each(|value| self.add_word(value.as_str()));
    }

    fn add_word(&mut self, word: &str) {
        let is_secret = word.len() >= SHORTEST_SECRET && !["true", "false", "null"].contains(&word);
        if is_secret && !self.words.contains(word) && self.budget.spend_steps(STEPS_PER_WORD).is_ok() {
            self.words.insert(word.to_owned());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const USER_DATA: &str = r#"## template: jinja
#cloud-config
write_files:
- {path: /a, content: "opensesame\n"}
- {path: /b, content: "c3dvcmRmaXNo", encoding: base64}
- {path: /c, content: "[registry]\nlogin admin tiger\nDB_PASSWORD=hunter2\n"}
users:
- {name: a, passwd: "$6$salt$hash"}
"#;

    #[test]
    fn what_looks_like_a_secret_is_hidden() {
        let key = "ab".repeat(32);
        for (log, expected) in [
            ("[bootstrap-token] Using abcdef.0123456789abcdef", "[bootstrap-token] Using [hidden]"),
            (&format!("certificate key:\n{key}"), "certificate key:\n[hidden]"),
            ("a\n-----BEGIN EC PRIVATE KEY-----\nMHc=\n-----END EC PRIVATE KEY-----\nb", "a\n[hidden]\nb"),
            ("+ export API_TOKEN='a b' C=d", "+ export API_TOKEN=[hidden] C=d"),
            ("+ login --password x1 now", "+ login --password [hidden] now"),
            ("GET https://me:x1@example.com/", "GET https://me:[hidden]@example.com/"),
            ("> Authorization: Bearer x1", "> Authorization: Bearer [hidden]"),
        ] {
            assert_eq!(excerpt(log, ""), expected);
        }
    }

    #[test]
    fn it_starts_from_the_error_and_shows_no_table() {
        let table = "ci-info: |   1   |  fe80::/64  |    ::   |    eth0   |   U   |\n+----[SHA256]-----+\n";
        let told = "b\nc\nd\nFailed to start x.service: Unit x.service not found.\nCloud-init finished";
        assert_eq!(excerpt(&format!("a\n{table}{told}\n{}", table.repeat(20)), ""), told);
    }

    #[test]
    fn what_the_user_data_gave_is_hidden() {
        let log = "+ use opensesame swordfish\nlogin admin tiger\nbad login: hunter2\nusermod -p $6$salt$hash";
        assert_eq!(
            excerpt(log, USER_DATA),
            "+ use [hidden] [hidden]\n[hidden]\nbad login: [hidden]\nusermod -p [hidden]"
        );
    }

    #[test]
    fn what_ignitions_files_hold_is_hidden() {
        // The second is `swordfish` in gzip.
        let files = r#"[{"contents": {"source": "data:,opensesame%0A"}},
            {"contents": {"source": "data:;base64,H4sIAAAAAAACAysuzy9KScsszgAAU6kkwAkAAAA=", "compression": "gzip"}},
            {"append": [{"source": "data:,login%20admin%20tiger%0ADB_PASSWORD%3Dhunter2"}]}]"#;
        let user_data = format!(r#"{{"ignition": {{"version": "3.4.0"}}, "storage": {{"files": {files}}}}}"#);
        let log = "+ use opensesame swordfish\n[ 9.1] bash[7]: login admin tiger\nbad login: hunter2";
        assert_eq!(excerpt(log, &user_data), "+ use [hidden] [hidden]\n[hidden]\nbad login: [hidden]");
    }

    #[test]
    fn user_data_too_large_to_search_shows_no_log() {
        let aliases = format!("a: &a {}\nwrite_files: [{}]", "x".repeat(8000), ["{content: *a}"; 700].join(","));
        assert!(excerpt("opensesame", &aliases).starts_with("(left out"));
    }

    #[test]
    fn fuzz_boot_logs() {
        let logs = capstan_fuzz::text(&[
            "[ 9.1] cloud-init[7]: \x1b[0;32m+ login --password x1 https://me:x1@example.com/\r\n",
            "-----BEGIN EC PRIVATE KEY-----\nMHc=\n-----END EC PRIVATE KEY-----\nAuthorization: Bearer é",
            &format!("{CRASH_MARKER}etcd: token=abcdef.0123456789abcdef\n"),
        ]);
        let ignition =
            r#"{"storage": {"files": [{"contents": {"source": "data:;base64,H4sIAAAAAAACAysuzy9KScsszgAA"}}]}}"#;
        capstan_fuzz::check((logs, capstan_fuzz::text(&[USER_DATA, ignition])), |(log, user_data)| {
            let shown = excerpt(&log, &user_data);
            assert!(shown.lines().count() <= LINES && shown.lines().all(|line| line.chars().count() <= LINE_LENGTH));
            assert!(last_words(&log).len() <= COMPONENTS.len());
            assert!(!excerpt(&format!("{log}opensesame{log}"), USER_DATA).contains("opensesame"));
        });
    }

    #[test]
    fn each_components_latest_words_are_found() {
        let log = format!("{CRASH_MARKER}etcd: early\nother\n[ 9.1] cloud-init[7]: {CRASH_MARKER}etcd: late: flag\n");
        assert_eq!(last_words(&log), [("etcd", "late: flag")].into());
    }

    #[test]
    fn kubeadms_complaints_stay_readable() {
        let log = "error execution phase preflight: [preflight] Some fatal errors occurred:
\t[ERROR FileAvailable--etc-kubernetes-manifests-kube-apiserver.yaml]: /etc/kubernetes/manifests/kube-apiserver.yaml exists
could not find a JWS signature in the cluster-info ConfigMap for token ID \"abcdef\"";
        assert_eq!(excerpt(log, USER_DATA), log);
    }

    #[test]
    fn only_the_end_is_kept_without_terminal_codes() {
        let log: String = (1..=100).map(|line| format!("\x1b[0;32m{line}\x1b[0m\r\n\n")).collect();
        assert_eq!(excerpt(&log, ""), (86..=100).map(|line| line.to_string()).collect::<Vec<_>>().join("\n"));
        assert_eq!(excerpt(&"é ".repeat(9000), "").chars().count(), LINE_LENGTH);
    }
}
