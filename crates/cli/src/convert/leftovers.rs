//! Finds what still names upstream's kinds once a file is converted.

use super::Conversion;
use crate::manifest::lines;
use crate::pattern::{self, Pattern};

const FINALIZER: &str = "kubeadm.controlplane.cluster.x-k8s.io";
const STUCK: &str = "is the finalizer of upstream's controller, which would keep a CapstanControlPlane from ever being \
                     deleted; remove it, and whatever else the API server added to this dump";

/// A kind, or its resource as RBAC rules and kubectl name it. `kubeadmConfigSpec` is neither, and nor is the part of
/// a longer name.
static MENTION: Pattern = Pattern::new(|| {
    let kind = "Kubeadm(?:Config|ControlPlane)(?:Template)?(?:List)?";
    let resource = "kubeadm(?:config|controlplane)(?:template)?s?";
    let expression = r"Kubeadm[(.\[]";
    pattern::compile(&format!(r"(?:^|[^[:alnum:]-]|\\n)(?:({kind}|{resource})(?:$|[^[:alnum:]-])|({expression})\S)"))
});
static FILE_EXTENSION: Pattern = Pattern::new(|| pattern::compile(r"^\.(?:ya?ml|json|tf|tpl|tftpl)\b"));

pub fn report(text: &str, conversion: &mut Conversion) {
    conversion.prose.sort_by_key(|range| range.start);
    let remarks: Vec<_> = lines(text).filter_map(|(start, line)| remark(conversion, start, line)).collect();
    conversion.remarks.extend(remarks);
}

fn remark(conversion: &Conversion, start: usize, line: &str) -> Option<(usize, String)> {
    let code = if line.trim_start().starts_with('#') { "" } else { line.split(" # ").next()? };
    // Longer names begin alike, such as those of upstream's annotations.
    if code.split(FINALIZER).skip(1).any(|rest| !rest.starts_with('/')) {
        return Some((start, format!("{FINALIZER} {STUCK}")));
    }
    let mut words = MENTION.captures_iter(code).filter_map(|captures| captures.get(1).or(captures.get(2)));
    let word = words.find(|word| {
        let offset = start + word.start();
        !conversion.edits.contains(&offset)
            && !is_prose(conversion, offset)
            && !FILE_EXTENSION.is_match(&code[word.end()..])
    })?;
    let name = word.as_str().trim_end_matches(['(', '.', '[']);
    Some((start + word.start(), format!("{name} is left as it is; change it if it means the converted objects")))
}

fn is_prose(conversion: &Conversion, offset: usize) -> bool {
    let begun = conversion.prose.partition_point(|range| range.start <= offset);
    conversion.prose[..begun].last().is_some_and(|range| range.contains(&offset))
}
