//! `capstan render`: the bootstrap provider's renderer, fed from a file in place of a cluster.

mod secrets;
mod surroundings;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use capstan_api::admission::{Findings, Path};
use capstan_api::bootstrap::ConfigSpec;
use capstan_api::family::Family;
use capstan_api::version::Version;
use capstan_render::{self as render, Certificates, Input, UserData};
use clap::ValueEnum;
use serde_json::{Value, json};

use crate::kinds::{self, Kind};
use crate::manifest::{self, Object, Source};
use crate::{output, variables};
pub use secrets::Throwaway;
use surroundings::Surroundings;

/// No cluster knows this token.
const TOKEN: &str = "abcdef.0123456789abcdef";
/// Nor this key.
const CERTIFICATE_KEY: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

#[derive(clap::Args)]
pub struct Arguments {
    /// A YAML or JSON file, or - for standard input
    file: PathBuf,
    /// What the machine is to be
    #[arg(long)]
    role: Role,
    /// The machine's version [default: the one that the file gives]
    #[arg(long, value_name = "VERSION", value_parser = kinds::parse_version)]
    kubernetes_version: Option<Version>,
    /// How to print the user data
    #[arg(long, short, default_value = "text")]
    output: Output,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Role {
    /// The first control-plane machine
    Init,
    /// A control-plane machine that joins
    ControlPlane,
    /// A worker that joins
    Worker,
}

#[derive(Clone, Copy, ValueEnum)]
enum Output {
    /// As it is, under a heading if there are several objects
    Text,
    /// One {"kind", "name", "format", "value"} a line
    Json,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let source = Source::read(&arguments.file)?;
    let objects = manifest::objects_of(&source)?;
    let has_config = |object: &&Object| object.kind().is_empty() || Kind::meant_by(object.kind()).is_some();
    let configs: Vec<_> = objects.iter().filter(has_config).collect();
    ensure!(
        !configs.is_empty(),
        "{} holds no KubeadmConfig, KubeadmControlPlane, CapstanConfig or CapstanControlPlane, nor a template of one",
        source.name
    );
    if configs.iter().any(|object| variables::occur_in(object.name())) {
        output::warn("variables in text stay as written; to fill them in, pipe from `clusterctl generate yaml --from`");
    }

    for (object, meant) in objects.iter().filter_map(|object| Some((object, surroundings::misspelt_kind(object)?))) {
        output::warn(format_args!("{object}: kind: unknown (did you mean {meant}?), so the object is not used"));
    }

    let index = surroundings::index(&objects);
    let (mut throwaway, mut failures) = (Throwaway::default(), 0);
    for object in &configs {
        let mut warnings = Vec::new();
        let file = Surroundings { object, index: &index };
        let version = arguments.kubernetes_version.as_ref();
        let outcome = user_data(file, arguments.role, version, &mut throwaway, &mut warnings);
        warnings.iter().for_each(|warning| output::warn(format_args!("{object}: {warning}")));
        match outcome.with_context(|| object.to_string()) {
            Ok(data) => output::print(present(object, &data, arguments.output, configs.len() > 1))?,
            Err(error) if configs.len() == 1 => return Err(error),
            Err(error) => {
                output::error(format_args!("{error:#}"));
                failures += 1;
            }
        }
    }
    ensure!(failures == 0, "{failures} of {} objects did not render", configs.len());
    Ok(())
}

/// Fails as admission or the renderer would. Placeholders stand in for every Secret.
pub fn rehearse(object: Object, role: Role, version: &Version, throwaway: &mut Throwaway) -> Result<()> {
    let objects = [object];
    let file = Surroundings { object: &objects[0], index: &surroundings::index(&objects) };
    user_data(file, role, Some(version), throwaway, &mut Vec::new()).map(drop)
}

fn present(object: &Object, data: &UserData, output: Output, is_one_of_several: bool) -> String {
    let (kind, name, value) = (object.kind(), object.name(), &data.value);
    let ending = if value.ends_with('\n') { "" } else { "\n" };
    match output {
        Output::Json => {
            format!("{}\n", json!({"kind": kind, "name": name, "format": data.format.as_str(), "value": value}))
        }
        Output::Text if is_one_of_several => format!("==> {kind} {name} <==\n{value}{ending}"),
        Output::Text => format!("{value}{ending}"),
    }
}

fn user_data(
    file: Surroundings<'_>,
    role: Role,
    given_version: Option<&Version>,
    throwaway: &mut Throwaway,
    warnings: &mut Vec<String>,
) -> Result<UserData> {
    let mut spec = config_spec(file.object, role, warnings)?;
    let version = match given_version {
        Some(version) => version.to_string(),
        None => file.kubernetes_version(warnings)?,
    };
    let mut cluster = file.cluster_facts();
    let stated = file.control_plane_version().filter(|_| given_version.is_none());
    cluster.control_plane_version = Some(stated.unwrap_or(version.clone()));

    let certificates = secrets::certificates(&file, &spec, role == Role::Worker, throwaway)?;
    let mut secrets = secrets::referenced(&file, &spec, warnings)?;
    if Family::of_kind(file.object.kind()).is_some_and(|family| family.conventions().is_shared) {
        render::read_as_upstream(&mut spec, &mut secrets);
    }
    let input = Input {
        spec: &spec,
        role: match role {
            Role::Init => render::Role::Init,
            Role::ControlPlane => render::Role::ControlPlane,
            Role::Worker => render::Role::Worker,
        },
        kubernetes_version: &version,
        cluster: &cluster,
        certificates: Certificates::All(&certificates),
        token: Some(TOKEN),
        certificate_key: has_keyless_joins(file.object).then_some(CERTIFICATE_KEY),
        is_staged: false,
        secrets: &secrets,
    };
    let data = render::render(&input).or_else(|error| {
        // The extra Ignition config is text to the schema, but has typed fields of its own.
        let mut spec = spec.clone();
        let additional = &mut spec.ignition.container_linux_config.additional_config;
        let settled = additional.as_deref().map(variables::with_typed_defaults);
        if std::mem::replace(additional, settled) == *additional {
            return Err(error);
        }
        warnings.push("additionalConfig: numbers and booleans take their variables' defaults".into());
        render::render(&Input { spec: &spec, ..input })
    })?;
    warnings.extend(data.warnings.iter().cloned());
    Ok(data)
}

/// Only a control plane asks for them.
fn has_keyless_joins(object: &Object) -> bool {
    let fields = ["/spec/capstan/keylessJoins", "/spec/template/spec/capstan/keylessJoins"];
    let chosen = fields.into_iter().find_map(|field| object.value.pointer(field)?.as_bool());
    let by_default = Family::of_kind(object.kind()).is_some_and(|family| family.conventions().acts_unasked);
    Kind::named(object.kind()).is_some_and(Kind::is_control_plane) && chosen.unwrap_or(by_default)
}

fn config_spec(object: &Object, role: Role, warnings: &mut Vec<String>) -> Result<ConfigSpec> {
    let Some(kind) = Kind::named(object.kind()) else {
        match Kind::meant_by(object.kind()) {
            Some(meant) => bail!("kind: unknown (did you mean {meant}?)"),
            None => bail!("kind: is required"),
        }
    };
    let current = kinds::current(object, warnings)?;
    if object.name().is_empty() {
        warnings.push("metadata.name: is missing, which the API server would refuse".into());
    }
    let config = kind.config.split('.').try_fold(&current, |value, step| value.get(step));
    let mut spec: ConfigSpec = serde_json::from_value(config.cloned().unwrap_or(json!({}))).context(kind.config)?;

    let mut findings = Findings::default();
    spec.validate(&Path::new(kind.config), &mut findings);
    // What a variable will hold cannot be judged here.
    findings.errors.retain(|finding| !text_at(&current, &finding.path).is_some_and(variables::occur_in));
    warnings.extend(findings.warnings.iter().map(ToString::to_string));
    ensure!(findings.errors.is_empty(), findings.refusal().unwrap_or_default());

    if role == Role::Worker && kind.is_control_plane() && spec.join_configuration.control_plane.take().is_some() {
        warnings.push(format!("{}.joinConfiguration.controlPlane: is left out for a worker", kind.config));
    }
    Ok(spec)
}

/// `path` is as in `spec.files[2].path`.
fn text_at<'a>(object: &'a Value, path: &str) -> Option<&'a str> {
    object.pointer(&format!("/{}", path.replace(['.', '['], "/").replace(']', "")))?.as_str()
}
