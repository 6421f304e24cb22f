//! Files with `contentFormat: Template`: Go templates whose data are two versions.

use anyhow::{Result, anyhow, bail};
use capstan_api::version::Version;
use capstan_budget::Budget;
use capstan_budget::go_template::{self, Error};
use gotmpl::{MissingKey, TemplateError, tmap};

const MISSING: &str = "<no value>";

#[derive(Clone, Copy)]
pub struct Versions<'a> {
    pub machine: &'a str,
    pub control_plane: Option<&'a str>,
}

/// The errors of a `secret` template say no more than where the fault is.
pub fn expand(budget: &Budget, source: &str, versions: Versions, secret: bool) -> Result<String> {
    let datum = |version: &str| anyhow::Ok(tmap! { "version" => version.parse::<Version>()?.to_string() });
    let machine = datum(versions.machine)?;
    let data = match versions.control_plane {
        Some(version) => tmap! { "machine" => machine, "controlPlane" => datum(version)? },
        None => tmap! { "machine" => machine },
    };
    let run = |missing_key| {
        go_template::expand(budget, source, &data, missing_key).map_err(|error| match error {
            Error::Template(error) => describe(error, secret),
            limit => limit.into(),
        })
    };
    let output = run(MissingKey::default())?;
    // Testing for a missing key is fine, but printing one would put Go's placeholder in the file.
    if output.contains(MISSING) && !source.contains(MISSING) {
        run(MissingKey::Error)?;
        bail!("it prints a value that is not set");
    }
    Ok(output)
}

fn describe(error: TemplateError, secret: bool) -> anyhow::Error {
    match error {
        TemplateError::Parse { line, .. } | TemplateError::Lex { line, .. } if secret => {
            anyhow!("line {line} is not valid")
        }
        _ if secret => anyhow!("it fails; the cause is left out, as it would quote the Secret"),
        TemplateError::MissingKey { key } if key == "controlPlane" => {
            anyhow!(".controlPlane is not set, as the Cluster has no control plane with a version")
        }
        TemplateError::MissingKey { key } => {
            anyhow!("it reads .{key}, but there are only .controlPlane.version and .machine.version")
        }
        error => anyhow!("{error}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(source: &str, version: Option<&str>, secret: bool) -> Result<String> {
        super::expand(&Budget::default(), source, Versions { machine: "1.33.4", control_plane: version }, secret)
    }

    #[test]
    fn expands_the_usual_forms() {
        for (source, version, expected) in [
            ("v={{ .controlPlane.version }}\n", Some("1.34.3"), "v=v1.34.3\n"),
            ("{{ .machine.version }} {{ .controlPlane.version }}", Some("1.34.3"), "v1.33.4 v1.34.3"),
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
        let flood = format!("{{{{ range 999 }}}}{}{{{{ end }}}}", "x".repeat(5000));
        for (source, cause) in [
            ("{{ .cluster.name }}", ".cluster"),
            ("{{ .controlPlane.replicas }}", ".replicas"),
            ("{{ .controlPlane.version | trimPrefix \"v\" }}", "trimPrefix"),
            ("{{ ds.meta_data.hostname }}", "ds"),
            (&doubling, "print handles at most"),
            (&flood, "budget of 4 MiB"),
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
