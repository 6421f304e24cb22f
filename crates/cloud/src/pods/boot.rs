//! What a machine boots from, and what its console says of the boot. Reading a log takes fewer rights than an exec.

use std::collections::BTreeMap;

use base64::prelude::*;
use capstan_api::contract::BOOTSTRAP_SENTINEL;
use capstan_api::infrastructure::SEED_VOLUME;
use serde_json::json;

use crate::user_data::{self, CLOUD_INIT_SETTINGS, Form};
use crate::{BootProgress, InstanceRequest, Result};

const SUCCEEDED: &str = "capstan: bootstrap succeeded";
const FAILED: &str = "capstan: bootstrap failed";
/// A Secret holds 1 MiB, of which the other files take a little. This counts base64.
const USER_DATA_LIMIT: usize = (1000 << 10) / 3 * 4;

/// A privileged pod shares its host's cgroup namespace, so the machine takes a new one.
pub fn command() -> Vec<String> {
    ["unshare", "--cgroup", "sh", &format!("{}/boot.sh", SEED_VOLUME.1)].map(String::from).into()
}

/// The data of the machine's Secret, in base64.
pub fn seed(request: &InstanceRequest<'_>, name: &str, provider_id: &str) -> Result<BTreeMap<&'static str, String>> {
    user_data::require_cloud_init(request)?;
    let encode = |(Form::Plain(data) | Form::Gzip(data)): Form<'_>| Some(BASE64_STANDARD.encode(data));
    let user_data = user_data::fit(request, USER_DATA_LIMIT, encode)?;
    // In block form, since the pod appends its address.
    let meta_data = [("instance-id", name), ("local-hostname", name), ("provider-id", provider_id)];
    let meta_data = meta_data.map(|(key, value)| format!("{key}: {}\n", json!(value))).concat();
    let report = format!(
        "[Unit]
Description=Say how the bootstrap data ended
After=cloud-final.service
[Service]
Type=oneshot
StandardOutput=tty
ExecStart=/bin/sh -c 'echo; test -e {BOOTSTRAP_SENTINEL} && echo {SUCCEEDED} || echo {FAILED}'
"
    );
    let files = [
        ("boot.sh", include_str!("boot.sh")),
        ("cloud.cfg", CLOUD_INIT_SETTINGS),
        ("meta-data", &meta_data),
        ("capstan-report.service", &report),
    ];
    let files = files.map(|(name, text)| (name, BASE64_STANDARD.encode(text)));
    Ok(files.into_iter().chain([("user-data", user_data)]).collect())
}

pub fn progress(console: &str) -> BootProgress {
    // Others write to the console too, so the report need not have a line to itself.
    match (console.contains(SUCCEEDED), console.contains(FAILED)) {
        (_, true) => BootProgress::Failed,
        (true, false) => BootProgress::Succeeded,
        (false, false) => BootProgress::Running,
    }
}

/// cloud-init's lines, or all if it has written none. They lose the journal's prefix, which would keep a line of a
/// secret file from being recognised.
pub fn log(console: &str) -> String {
    let from_cloud_init = |line| Some(str::split_once(line, " cloud-init[")?.1.split_once("]: ")?.1);
    let lines: Vec<_> = console.lines().filter_map(from_cloud_init).collect();
    if lines.is_empty() { console.to_owned() } else { lines.join("\n") }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONSOLE: &str = "[  OK  ] Started cloud-init-main.service\r\n[ 5.1] cloud-init[102]: a[1]: went wrong\r\n";

    #[test]
    fn only_the_report_ends_a_boot() {
        assert_eq!(progress(CONSOLE), BootProgress::Running);
        assert_eq!(progress(&format!("{CONSOLE}{SUCCEEDED}\r\n[  OK  ] Finished")), BootProgress::Succeeded);
        assert_eq!(progress(&format!("{CONSOLE}{FAILED}\r\n")), BootProgress::Failed);
    }

    #[test]
    fn the_log_is_cloud_inits_own_lines_if_there_are_any() {
        assert_eq!(log(CONSOLE), "a[1]: went wrong");
        assert_eq!(log("this image has no cloud-init"), "this image has no cloud-init");
    }
}
