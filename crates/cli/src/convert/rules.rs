//! Which words are kinds that change, be the file YAML or a template of it.

use regex::Regex;

use crate::kinds::{Kind, VERSIONS};
use crate::pattern::{self, Pattern};
use crate::variables;

pub const THEIRS: &str = "Kubeadm";
pub const OURS: &str = "Capstan";
pub const GROUP_KEYS: [&str; 3] = ["apiVersion", "apiGroup", "group"];
/// Under these, a string holds YAML that is applied to objects.
pub const PATCH_KEYS: [&str; 3] = ["patch", "patchesStrategicMerge", "template"];
pub const NEW_CLASS_NAME: &str =
    "a class that is in use needs a new name, since Cluster API does not let its control plane change kind";
/// Under these, `kind` is somebody's own word, or a CRD's name for what it defines.
const FREE_KEYS: &str = "acceptedNames annotations commonAnnotations commonLabels data labels matchLabels names \
                         nodeSelector pairs selector stringData";

pub static KIND: Pattern =
    Pattern::new(|| pattern::compile(r"\bKubeadm(?:Config|ControlPlane)(?:Template)?(?:List)?\b"));
/// A JSON patch, as text, that sets a reference's kind. Its quotes and line breaks may be escaped.
pub static PATCHED_KIND: Pattern = Pattern::new(|| {
    pattern::compile(
        r#"Ref/kind(?:[\s,"']|\\[n"])+value[\\"']*\s*:[\s\\"']*(Kubeadm)(?:Config|ControlPlane)(?:Template)?\b"#,
    )
});

/// `kind` itself, or a chart's value such as `bootstrapKind`.
pub fn is_kind_key(key: &str) -> bool {
    key == "kind" || key.ends_with("Kind") || key.ends_with("_kind")
}

pub fn their_kind(name: &str) -> Option<Kind> {
    Kind::named(name.strip_suffix("List").unwrap_or(name)).filter(|_| name.starts_with(THEIRS))
}

/// `api` is the group or API version that stands beside the kind, and `parent` the key above it.
pub fn is_reference(kind: Kind, api: Option<&str>, parent: &str) -> bool {
    match api {
        Some(api) => api.split('/').next().is_some_and(|group| group == kind.group || is_unknown(group)),
        None => !FREE_KEYS.split_whitespace().any(|key| key == parent),
    }
}

pub fn version_remark(api: &str) -> Option<String> {
    let (_, version) = api.split_once('/')?;
    let is_old = !version.is_empty() && !VERSIONS.contains(&version) && !is_unknown(api);
    is_old.then(|| format!("Capstan serves only v1beta2 and v1beta1; move this from {version} first"))
}

fn is_unknown(text: &str) -> bool {
    variables::occur_in(text) || text.contains(['{', '(']) || text.starts_with("var.") || text.starts_with("local.")
}

/// What becomes of a kustomize target's kind, which is a regular expression.
#[derive(PartialEq)]
pub enum Target {
    Unrelated,
    Converts,
    /// Once converted, it would select infrastructure too.
    Widens,
}

pub fn target(parent: &str, expression: &str) -> Target {
    let selects = |expression: &str, kinds: &str| {
        Regex::new(&format!("^(?:{expression})$")).is_ok_and(|it| kinds.split(' ').any(|kind| it.is_match(kind)))
    };
    let theirs = "KubeadmConfig KubeadmConfigTemplate KubeadmControlPlane KubeadmControlPlaneTemplate";
    let infrastructure =
        "CapstanCluster CapstanClusterTemplate CapstanMachine CapstanMachineTemplate CapstanMachinePool";
    if !["target", "select", "reject"].contains(&parent) || !expression.contains(THEIRS) || !selects(expression, theirs)
    {
        return Target::Unrelated;
    }
    let widens = selects(&expression.replace(THEIRS, OURS), infrastructure) && !selects(expression, infrastructure);
    if widens { Target::Widens } else { Target::Converts }
}

impl super::Conversion {
    /// `written` is the text of a target's kind, at `start`.
    pub fn edit_target(&mut self, target: Target, start: usize, written: &str) {
        if target == Target::Unrelated {
            return;
        }
        self.edits.extend(written.match_indices(THEIRS).map(|(offset, _)| start + offset));
        if target == Target::Widens {
            self.remarks.insert((start, "this target now selects Capstan's infrastructure kinds too".to_owned()));
        }
    }

    /// Edits the first group of each match.
    pub fn edit_captures(&mut self, pattern: &Regex, start: usize, written: &str) {
        let found = pattern.captures_iter(written).filter_map(|captures| captures.get(1));
        self.edits.extend(found.map(|kind| start + kind.start()));
    }
}
