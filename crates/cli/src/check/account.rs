//! Has a cluster's backend look at its account.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use capstan_api::admission::{self, Admit, Change};
use capstan_api::infrastructure::{CapstanCluster, CapstanClusterSpec, CapstanMachine, CapstanMachineSpec};
use capstan_cloud::{
    ClusterRequest, Credentials, ErrorKind, InstanceRequest, MachineGroup, Policy, Survey, SurveyRequest, Topic,
    Verdict,
};
use kube::CustomResourceExt;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::admit;
use super::blueprint::{Blueprint, Machines};
use super::secrets::Secrets;
use crate::manifest::Object;
use crate::schema::Check;
use crate::topology::items;

const DEADLINE: Duration = Duration::from_secs(300);
/// The operator's own IDs end in a hash, so nothing in an account has this one.
const NEW_CLUSTER: &str = "capstan-check";

/// Returns the backend's name.
pub async fn check(
    cluster: &Object,
    blueprint: &Blueprint,
    secrets: &mut Secrets<'_, '_>,
    survey: &mut Survey,
) -> Option<&'static str> {
    let mut spec = admit(survey, admitted::<CapstanCluster>(blueprint.infrastructure.as_ref()?))?.spec;
    spec.cluster_id.get_or_insert_with(|| NEW_CLUSTER.to_owned());
    let mut machines = Vec::new();
    for group in &blueprint.machines {
        survey.turn_to(Some(&group.name));
        let typed = admitted::<CapstanMachine>(&group.spec).and_then(|it| Ok((it.spec, places(group, &spec)?)));
        machines.extend(admit(survey, typed).map(|(spec, places)| Placed { group, spec, places }));
    }
    survey.turn_to(None);
    match secrets.read(&spec.identity_ref.name).await {
        Ok(credentials) => ask(&cluster.value["spec"]["clusterNetwork"], &spec, &machines, &credentials, survey).await,
        Err(error) => {
            survey.add(Topic::Credentials, Verdict::Failed(ErrorKind::InvalidCredentials.with(format!("{error:#}"))))
        }
    }
    spec.backend().map(|backend| backend.field())
}

struct Placed<'a> {
    group: &'a Machines,
    spec: CapstanMachineSpec,
    /// The failure domains that they are spread over. `None` is the cluster's own place.
    places: Vec<Option<String>>,
}

/// An object with this spec, if the API server and the webhook would take it.
fn admitted<K: Admit + CustomResourceExt + DeserializeOwned>(spec: &Value) -> Result<K> {
    let crd = json!(K::crd());
    let kind = crd["spec"]["names"]["kind"].as_str().unwrap_or_default();
    let mut object = json!({"metadata": {"name": NEW_CLUSTER}, "spec": spec});
    let mut check = Check::new("spec");
    check.object(&mut object, &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]);
    let refuse = |refusal| anyhow!("its {kind} would be refused: {refusal}");
    check.findings.refusal().map_or(Ok(()), |refusal| Err(refuse(refusal)))?;
    let object: K = serde_json::from_value(object).with_context(|| format!("its {kind} cannot be read"))?;
    admission::check(&object, Change::create()).refusal().map_or(Ok(object), |refusal| Err(refuse(refusal)))
}

fn places(group: &Machines, cluster: &CapstanClusterSpec) -> Result<Vec<Option<String>>> {
    let offered = cluster.failure_domains.as_deref().unwrap_or_default();
    if let Some(name) = group.domains.iter().find(|name| offered.iter().all(|domain| domain.name != **name)) {
        anyhow::bail!("its failure domain {name} is not among the CapstanCluster's spec.failureDomains");
    }
    let mut names = group.domains.clone();
    if group.is_control_plane {
        names.extend(offered.iter().filter(|it| it.control_plane != Some(false)).map(|it| it.name.clone()));
    }
    Ok(if names.is_empty() { vec![None] } else { names.into_iter().map(Some).collect() })
}

pub fn work_only_in_the_operator(credentials: &Credentials) -> bool {
    let names_socket = credentials.get("url").is_some_and(|url| url.trim_ascii().starts_with(b"unix://"));
    names_socket || credentials.contains_key("serviceAccount")
}

async fn ask(
    network: &Value,
    spec: &CapstanClusterSpec,
    machines: &[Placed<'_>],
    credentials: &Credentials,
    survey: &mut Survey,
) {
    if work_only_in_the_operator(credentials) {
        return survey.skip(Topic::Credentials, "they work only inside the operator's pod, so nothing else was tried");
    }
    let backend = match capstan_cloud::open(spec, credentials, &Policy::default()) {
        Ok(backend) => backend,
        Err(error) => return survey.add(Topic::Credentials, Verdict::Failed(error)),
    };
    let api_server_port = network["apiServerPort"].as_u64().and_then(|port| port.try_into().ok()).unwrap_or(6443);
    let pod_ranges = items(&network["pods"]["cidrBlocks"]).iter().filter_map(|range| range.as_str()?.parse().ok());
    let pod_ranges: Vec<_> = pod_ranges.collect();
    let groups: Vec<_> = machines.iter().flat_map(|machines| machines.groups(api_server_port)).collect();
    let cluster = ClusterRequest { published: None, api_server_port, pod_ranges: &pod_ranges };
    if tokio::time::timeout(DEADLINE, backend.survey(&SurveyRequest { cluster, groups: &groups }, survey))
        .await
        .is_err()
    {
        let problem = format!("the checks did not end in {} s", DEADLINE.as_secs());
        survey.add(Topic::Credentials, Verdict::Failed(ErrorKind::Unreachable.with(problem)));
    }
}

impl Placed<'_> {
    fn groups(&self, api_server_port: u16) -> impl Iterator<Item = MachineGroup<'_>> {
        let Machines { name, count, version, is_control_plane, .. } = self.group;
        let shares = self.places.len() as u64;
        self.places.iter().zip(0..).map(move |(place, index)| MachineGroup {
            name: place.as_ref().map_or_else(|| name.clone(), |place| format!("{name} in {place}")),
            count: count.saturating_sub(index).div_ceil(shares),
            request: InstanceRequest {
                machine: NEW_CLUSTER,
                spec: &self.spec,
                kubernetes_version: version.as_str().and_then(|text| crate::kinds::parse_version(text).ok()),
                control_plane: *is_control_plane,
                api_server_port,
                cluster_addresses: Vec::new(),
                group: None,
                failure_domain: place.as_deref(),
                user_data: b"#cloud-config\n",
                ignition: false,
            },
        })
    }
}
