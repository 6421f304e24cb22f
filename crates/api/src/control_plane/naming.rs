use capstan_budget::{Budget, go_template};
use gotmpl::{MissingKey, tmap};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::meta::is_dns_subdomain;

const DEFAULT_TEMPLATE: &str = "{{ .kubeadmControlPlane.name }}-{{ .random }}";
/// A Machine's name becomes a host name and a label value.
const NAME_LIMIT: usize = 63;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MachineNaming {
    /// A Go template for the name that a Machine shares with its infrastructure machine and its config. It must use
    /// `{{ .random }}`, which is five characters, and may use `{{ .cluster.name }}` and
    /// `{{ .kubeadmControlPlane.name }}`, this control plane's name. The default is that name, a dash and the random
    /// part. A result over 63 characters is cut, and ends in the random part.
    #[schemars(length(min = 1, max = 256))]
    pub template: Option<String>,
}

impl MachineNaming {
    /// The name for a new Machine, or what is wrong with the template.
    pub fn name(&self, cluster: &str, control_plane: &str, random: &str) -> Result<String, String> {
        let data = tmap! {
            "cluster" => tmap! { "name" => cluster },
            "kubeadmControlPlane" => tmap! { "name" => control_plane },
            "random" => random,
        };
        let template = self.template.as_deref().unwrap_or(DEFAULT_TEMPLATE);
        let name = go_template::expand(&Budget::for_a_name(), template, &data, MissingKey::Error);
        let mut name = name.map_err(|error| error.to_string())?;
        if !name.contains(random) {
            return Err("must use {{ .random }}, or machines would share a name".into());
        }
        if name.len() > NAME_LIMIT {
            name.truncate(name.floor_char_boundary(NAME_LIMIT.saturating_sub(random.len())));
            name.push_str(random);
        }
        if !is_dns_subdomain(&name) {
            return Err(format!("gives {name:?}, but a name has only lower-case letters, digits, '-' and '.'"));
        }
        Ok(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(template: &str) -> Result<String, String> {
        MachineNaming { template: Some(template.into()) }.name("production", "main", "x7k2q")
    }

    #[test]
    fn templates_are_gos() {
        assert_eq!(name(DEFAULT_TEMPLATE).unwrap(), "main-x7k2q");
        assert_eq!(name(r#"{{ slice .cluster.name 0 4 | printf "%s-cp" }}-{{.random}}"#).unwrap(), "prod-cp-x7k2q");
    }

    #[test]
    fn a_long_name_keeps_its_random_part() {
        let long = "a".repeat(70);
        assert_eq!(MachineNaming::default().name("c", &long, "x7k2q").unwrap(), format!("{}x7k2q", "a".repeat(58)));
    }

    #[test]
    fn a_template_that_gives_no_unique_valid_name_is_refused() {
        for bad in ["fixed", "{{ .zone }}-{{ .random }}", "{{ .random", "CP_{{ .random }}"] {
            assert!(name(bad).is_err(), "{bad}");
        }
    }
}
