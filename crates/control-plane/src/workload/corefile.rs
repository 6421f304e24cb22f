//! Whether a Corefile uses something that a newer CoreDNS refuses to start with.

use capstan_api::control_plane::coredns::Release;

/// The release that removed a plugin, or one option of it. Complete up to `coredns::NEWEST_KNOWN`.
const REMOVED: [(Release, &str, Option<&str>); 9] = [
    ((1, 5, 0), "proxy", None),
    ((1, 7, 0), "federation", None),
    ((1, 7, 0), "kubernetes", Some("resyncperiod")),
    ((1, 7, 0), "kubernetes", Some("upstream")),
    ((1, 8, 0), "kubernetes", Some("transfer")),
    ((1, 8, 0), "file", Some("transfer")),
    ((1, 8, 0), "auto", Some("transfer")),
    ((1, 12, 4), "header", Some("set")),
    ((1, 12, 4), "header", Some("clear")),
];

/// Names the first thing in use that was removed after `from` and by `to`. An unknown `from` counts as the oldest.
pub fn removed_between(corefile: &str, from: Option<Release>, to: Option<Release>) -> Option<String> {
    let used = directives(corefile);
    let (release, plugin, option) = REMOVED.into_iter().find(|(release, plugin, option)| {
        from < Some(*release) && Some(*release) <= to && used.contains(&(plugin, *option))
    })?;
    let (major, minor, patch) = release;
    let option = option.map(|option| format!("the {option} option of ")).unwrap_or_default();
    Some(format!("{option}the {plugin} plugin, which v{major}.{minor}.{patch} removed"))
}

/// Each plugin, and each option with its plugin. Both are the first word of a line, at depths one and two.
fn directives(corefile: &str) -> Vec<(&str, Option<&str>)> {
    let mut found = Vec::new();
    let mut depth = 0_usize;
    let mut plugin = "";
    for line in corefile.lines() {
        let mut first = true;
        for word in line.split_whitespace().take_while(|word| !word.starts_with('#')) {
            match word {
                "{" => depth += 1,
                "}" => depth = depth.saturating_sub(1),
                _ if first && depth == 1 => {
                    plugin = word;
                    found.push((plugin, None));
                }
                _ if first && depth == 2 => found.push((plugin, Some(word))),
                _ => {}
            }
            first = word == "{";
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    const COREFILE: &str = "
        proxy:53 {
            # federation {
            kubernetes cluster.local {
                upstream
            }
            rewrite name proxy federation
            transfer { to * }
        }";

    #[test]
    fn only_a_step_over_a_removal_in_use_is_refused() {
        let removed = |from, to| removed_between(COREFILE, Some(from), Some(to));
        let refusal = "the upstream option of the kubernetes plugin, which v1.7.0 removed";
        assert_eq!(removed((1, 4, 0), (1, 12, 1)).as_deref(), Some(refusal));
        assert_eq!(removed((1, 4, 0), (1, 6, 9)), None);
        assert_eq!(removed((1, 7, 0), (1, 99, 0)), None);
        assert_eq!(removed((1, 12, 1), (1, 6, 0)), None);
    }

    #[test]
    fn a_removed_plugin_is_named() {
        let removed = removed_between(". { proxy . /etc/resolv.conf\n}", None, Some((1, 5, 0)));
        assert_eq!(removed.as_deref(), Some("the proxy plugin, which v1.5.0 removed"));
    }
}
