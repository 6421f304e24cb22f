//! Files with `contentFormat: Template`: Go templates whose one datum is `.controlPlane.version`.
//!
//! They run inside the operator, so each way for a template to take time or memory has a bound.

use std::fmt;

use anyhow::{Result, anyhow, bail};
use capstan_api::version::Version;
use gotmpl::{MissingKey, Template, TemplateError, Value, tmap};

const MAX_OUTPUT_BYTES: usize = 1 << 20;
const MAX_STRING_BYTES: usize = 4096;
const MAX_ITERATIONS: u64 = 1000;
const STRING_FUNCTIONS: [&str; 6] = ["print", "printf", "println", "html", "js", "urlquery"];
const CALLS: [&str; 3] = ["define", "template", "block"];
const MISSING: &str = "<no value>";

/// The errors of a `secret` template say no more than where the fault is.
pub fn expand(source: &str, control_plane_version: Option<&str>, secret: bool) -> Result<String> {
    let describe = |error: TemplateError| match error {
        TemplateError::Write => anyhow!("it expands to more than {MAX_OUTPUT_BYTES} bytes"),
        TemplateError::RangeIterLimit => anyhow!("it loops more than {MAX_ITERATIONS} times"),
        TemplateError::Parse { line, .. } | TemplateError::Lex { line, .. } if secret => {
            anyhow!("line {line} is not valid")
        }
        _ if secret => anyhow!("it fails; the cause is left out, as it would quote the Secret"),
        TemplateError::MissingKey { key } if key == "controlPlane" => {
            anyhow!(".controlPlane is not set, as the Cluster has no control plane with a version")
        }
        TemplateError::MissingKey { key } => anyhow!("it reads .{key}, but there is only .controlPlane.version"),
        error => anyhow!("{error}"),
    };
    let data = match control_plane_version {
        Some(version) => tmap! { "controlPlane" => tmap! { "version" => version.parse::<Version>()?.to_string() } },
        None => tmap! {},
    };

    // Templates that call each other can run for ever without printing a byte.
    let mut actions = source.split("{{").skip(1).map(|action| action.trim_start_matches('-').trim_start());
    if let Some(keyword) = actions.find_map(|action| CALLS.into_iter().find(|keyword| action.starts_with(keyword))) {
        bail!("{keyword} is not supported");
    }
    let template = Template::new("content").max_range_iters(MAX_ITERATIONS);
    let bound = |template: Template, name| template.func(name, move |arguments| call_bounded(name, arguments));
    let template = STRING_FUNCTIONS.into_iter().fold(template, bound).parse(source).map_err(describe)?;

    let mut output = Bounded(String::new());
    template.execute_fmt(&mut output, &data).map_err(describe)?;
    // Testing for a missing key is fine, but printing one would put Go's placeholder in the file.
    if output.0.contains(MISSING) && !source.contains(MISSING) {
        template.missing_key(MissingKey::Error).execute_fmt(&mut Bounded(String::new()), &data).map_err(describe)?;
        bail!("it prints a value that is not set");
    }
    Ok(output.0)
}

/// Calls a built-in function, which the crate offers only through a template.
fn call_bounded(name: &str, arguments: &[Value]) -> gotmpl::Result<Value> {
    let too_long = || TemplateError::Exec(format!("{name} handles at most {MAX_STRING_BYTES} bytes"));
    if arguments.iter().map(|argument| argument.to_string().len()).sum::<usize>() > MAX_STRING_BYTES {
        return Err(too_long());
    }
    let references: Vec<_> = (0..arguments.len()).map(|index| format!("(index . {index})")).collect();
    let result = gotmpl::execute(&format!("{{{{{name} {}}}}}", references.join(" ")), &Value::List(arguments.into()))?;
    if result.len() > MAX_STRING_BYTES { Err(too_long()) } else { Ok(Value::String(result.into())) }
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_OUTPUT_BYTES {
            return Err(fmt::Error);
        }
        self.0.push_str(text);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expands_the_usual_forms() {
        for (source, version, expected) in [
            ("v={{ .controlPlane.version }}\n", Some("1.34.3"), "v=v1.34.3\n"),
            ("a {{- /* why */ -}} b", None, "ab"),
            ("{{ if .controlPlane }}yes{{ else }}no{{ end }}", None, "no"),
            ("{{ with .controlPlane }}{{ slice .version 1 | printf \"%q\" }}{{ end }}", Some("v1.2.3"), "\"1.2.3\""),
            ("{{ $v := .controlPlane.version }}{{ if eq $v \"v1.2.3\" }}={{ end }}", Some("v1.2.3"), "="),
            ("{{ \"{{\" }} v1.region }} {{`{{ ds }}`}}", None, "{{ v1.region }} {{ ds }}"),
        ] {
            assert_eq!(expand(source, version, false).unwrap(), expected, "{source}");
        }
    }

    #[test]
    fn names_what_it_refuses() {
        let doubling = format!("{{{{ $x := \"ab\" }}}}{}", "{{ $x = print $x $x }}".repeat(64));
        let flood = format!("{{{{ range 999 }}}}{}{{{{ end }}}}", "x".repeat(2000));
        for (source, cause) in [
            ("{{ .cluster.name }}", ".cluster"),
            ("{{ .controlPlane.replicas }}", ".replicas"),
            ("{{ .controlPlane.version | trimPrefix \"v\" }}", "trimPrefix"),
            ("{{ ds.meta_data.hostname }}", "ds"),
            ("{{ define \"a\" }}x{{ end }}", "define"),
            ("{{ template \"content\" . }}{{ template \"content\" . }}", "template"),
            ("{{ range 999 }}{{ range 999 }}{{ end }}{{ end }}", "loops"),
            (&doubling, "print handles at most"),
            (&flood, "expands to more than"),
        ] {
            let error = expand(source, Some("v1.34.3"), false).unwrap_err().to_string();
            assert!(error.contains(cause), "{source}: {error}");
        }
        assert!(expand("{{ .controlPlane.version }}", None, false).unwrap_err().to_string().contains("not set"));
    }

    #[test]
    fn does_not_quote_a_secret() {
        for source in ["{{ hunter2 }}", "{{ .hunter2 }}", "{{ $hunter2 }}", "{{ \"hunter2 }}"] {
            assert!(!expand(source, None, true).unwrap_err().to_string().contains("hunter2"));
        }
    }
}
