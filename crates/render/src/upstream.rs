//! On upstream's kinds, an unchanged manifest must give a machine like those that upstream made from it.

use capstan_api::bootstrap::{ConfigSpec, Format};

use crate::Secrets;

/// Says outright what upstream takes a spec to mean, wherever the renderer would read it otherwise.
pub fn read_as_upstream(spec: &mut ConfigSpec, secrets: &mut Secrets) {
    for file in &mut spec.files {
        file.content = file.content.as_deref().map(as_block);
        let source = file.content_from.as_ref().map(|from| (from.secret.name.clone(), from.secret.key.clone()));
        if let Some(content) = source.and_then(|source| secrets.get_mut(&source))
            && let Ok(text) = str::from_utf8(content)
        {
            *content = as_block(text).into_bytes();
        }
    }
    if spec.format == Some(Format::Ignition) {
        spec.files.iter_mut().for_each(|file| file.append = None);
        // Upstream asks only whether the field is there.
        match spec.ntp.enabled {
            Some(_) => spec.ntp.enabled = Some(true),
            None => spec.ntp.servers.clear(),
        }
    }
}

/// Upstream pastes a file into a YAML block, which ends each line with LF and keeps one at the end.
fn as_block(text: &str) -> String {
    let text = text.replace("\r\n", "\n");
    let lines = text.trim_end_matches('\n');
    if lines.is_empty() { String::new() } else { format!("{lines}\n") }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn files_end_with_one_newline_and_ignition_keeps_upstreams_readings() {
        let from = |key| json!({"path": "/b", "contentFrom": {"secret": {"name": "s", "key": key}}});
        let files = json!([{"path": "/a", "content": "a\r\nb\n\n", "append": true}, from("text"), from("binary")]);
        let spec = json!({"format": "ignition", "files": files, "ntp": {"servers": ["time.example"]}});
        let mut spec: ConfigSpec = serde_json::from_value(spec).unwrap();
        let entry = |key: &str, value: &[u8]| (("s".to_owned(), key.to_owned()), value.to_vec());
        let mut secrets = Secrets::from([entry("text", b"token"), entry("binary", b"\xff")]);

        read_as_upstream(&mut spec, &mut secrets);
        assert_eq!(json!(spec.files[0]), json!({"path": "/a", "content": "a\nb\n"}));
        assert_eq!(secrets, Secrets::from([entry("text", b"token\n"), entry("binary", b"\xff")]));
        assert!(spec.ntp.servers.is_empty());
    }
}
