//! `capstan check`, on manifests that are made from the shipped templates.

use std::path::Path;

use anyhow::{Context, Result};
use capstan_lab::check::Report;
use capstan_lab::{cmd, kubectl, shipped, tools};
use capstan_simulators::calls::{Fault, Refusal, When};
use capstan_simulators::cloudstack::CloudStack;
use capstan_simulators::{Account, Cloud, ClusterSample, MachineSample, Site, UNKNOWN};
use serde_json::{Value, json};

use crate::scene::{CLUSTER, management, secret};

const MACHINES: usize = 5;
const NO_KUBECONFIG: &str = "/nonexistent";
const UNKNOWN_UUID: &str = "0b1f6a52-7c0e-4a39-9d5e-3f2a1c4b5d6e";

fn open(cloud: Cloud) -> Result<Account> {
    Account::open(cloud, &Site::in_sandbox(management()?.sandbox())?)
}

fn secret_name(account: &Account) -> String {
    format!("{}-credentials", account.cloud.name)
}

fn generate(account: &Account, file: &str) -> Result<Vec<Value>> {
    let own = account.template_variables();
    let common = [
        ("CLUSTER_NAME", CLUSTER),
        ("KUBERNETES_VERSION", tools::NEW_KUBERNETES),
        ("CONTROL_PLANE_MACHINE_COUNT", "3"),
        ("WORKER_MACHINE_COUNT", "2"),
    ];
    let variables = own.iter().map(|(name, value)| (name.as_str(), value.as_str())).chain(common);
    kubectl::parse(&shipped::generate(file, variables)?)
}

/// A cluster from the backend's template, without its Secret.
fn template(account: &Account, variant: &str) -> Result<Vec<Value>> {
    let flavor = if account.cloud.name == "podman" { String::new() } else { format!("-{}", account.cloud.name) };
    generate(account, &format!("cluster-template{flavor}{variant}.yaml"))
}

fn check(objects: &[Value], kubeconfig: &Path) -> Result<Report> {
    let mut capstan = cmd!(tools::workspace_binary("capstan")?);
    capstan.env("KUBECONFIG", kubeconfig);
    management()?.sandbox().within(|| Report::of(objects, capstan))
}

pub fn the_shipped_templates_pass_without_a_write(cloud: Cloud) -> Result<()> {
    let account = open(cloud)?;
    let before = account.inventory()?;
    let credentials = account.secret(&secret_name(&account));
    let class = generate(&account, &format!("clusterclass-{}-v2.yaml", cloud.name))?;

    // Here the Secret and the class are in the management cluster, as a fleet has them.
    let api = management()?.namespace(&format!("{}-check", cloud.name))?;
    api.create(&credentials)?;
    for variant in ["", "-topology"] {
        let mut objects = [template(&account, variant)?, class.clone()].concat();
        objects.iter_mut().for_each(|object| object["metadata"]["namespace"] = api.namespace().into());
        let report = check(&objects, &management()?.kubeconfig())?;
        report.require_no_failure()?;
        let passed = report.topics("passed");
        assert!(["credentials", "machine"].iter().all(|topic| passed.contains(topic)), "{report}");
        assert!(!report.topics("unchecked").contains(&"manifest"), "{report}");

        let alone = check(&objects, NO_KUBECONFIG.as_ref())?;
        alone.require_failure("credentials", "is not in the file")?;
    }
    assert_eq!(account.calls().count(|call| call.kind.is_write()), 0);
    assert_eq!(account.inventory()?, before);
    Ok(())
}

/// The backend's template, with the simulator's plainest cluster and machines in it.
#[derive(Clone)]
struct Manifest<'a> {
    account: &'a Account,
    objects: Vec<Value>,
}

impl<'a> Manifest<'a> {
    fn new(account: &'a Account) -> Result<Self> {
        let objects = [template(account, "")?, vec![account.secret(&secret_name(account))]].concat();
        let machine = account.machine_spec(MachineSample::Minimal)?.context("there is no minimal machine")?;
        Ok(Self { account, objects }.with_cluster(account.cluster_spec(ClusterSample::Minimal)?).with_machines(machine))
    }

    fn edit(&self, kind: &str, change: impl Fn(&mut Value)) -> Self {
        let mut edited = self.clone();
        edited.objects.iter_mut().filter(|object| object["kind"] == kind).for_each(change);
        edited
    }

    fn with_cluster(&self, settings: Value) -> Self {
        self.edit("CapstanCluster", |it| it["spec"][self.account.cloud.name] = settings.clone())
    }

    fn with_machines(&self, settings: Value) -> Self {
        let backend = self.account.cloud.name;
        self.edit("CapstanMachineTemplate", |it| it["spec"]["template"]["spec"][backend] = settings.clone())
    }

    fn check(&self) -> Result<Report> {
        check(&self.objects, NO_KUBECONFIG.as_ref())
    }
}

pub fn each_planted_fault_is_found(cloud: Cloud) -> Result<()> {
    let account = open(cloud)?;
    let sound = Manifest::new(&account)?;
    sound.check()?.require_no_failure()?;

    wrong_credentials(&sound)?;
    unknown_image_and_type(&sound)?;
    unknown_zone(&sound)?;
    unknown_network(&sound)?;
    let misspelt = sound.with_cluster(json!({"netwrok": {}}));
    misspelt.check()?.require_failure("manifest", "netwrok")?;
    small_quota(&sound)?;
    missing_permission(&sound)?;
    assert_eq!(account.calls().count(|call| call.kind.is_write()), 0);
    Ok(())
}

fn wrong_credentials(sound: &Manifest<'_>) -> Result<()> {
    let wrong = sound.account.wrong_credentials();
    let report = sound.edit("Secret", |it| *it = secret(&secret_name(sound.account), json!(wrong))).check()?;
    report.require_failure("credentials", "")?;
    for key in ["token", "access-key", "secret-key", "tls.key", "kubeconfig"] {
        assert!(wrong.get(key).is_none_or(|value| !report.to_string().contains(value.trim())), "{report}");
    }
    Ok(())
}

fn unknown_image_and_type(sound: &Manifest<'_>) -> Result<()> {
    for (sample, topic) in [(MachineSample::UnknownImage, "image"), (MachineSample::UnknownOffering, "type")] {
        let Some(settings) = sound.account.machine_spec(sample)? else { continue };
        sound.with_machines(settings).check()?.require_failure(topic, UNKNOWN)?;
    }
    Ok(())
}

fn unknown_zone(sound: &Manifest<'_>) -> Result<()> {
    let zone = match sound.account.cloud.name {
        "podman" => return Ok(()),
        "hetzner" => "xyz9",
        "outscale" => "eu-west-2z",
        _ => UNKNOWN,
    };
    let misplaced = sound.edit("CapstanCluster", |it| it["spec"]["failureDomains"] = json!([{"name": zone}]));
    misplaced.check()?.require_failure("zones", zone)
}

fn unknown_network(sound: &Manifest<'_>) -> Result<()> {
    let subnets = json!([{"id": "subnet-00000000", "roles": ["ControlPlane", "Worker"]}, {"id": "subnet-00000001", "roles": ["Public"]}]);
    let (network, words) = match sound.account.cloud.name {
        "pods" => return Ok(()),
        "hetzner" => (json!({"id": 987_654}), "987654"),
        "outscale" => (json!({"id": "vpc-00000000", "subnets": subnets}), "-0000000"),
        "cloudstack" => (json!({"id": UNKNOWN_UUID}), UNKNOWN_UUID),
        _ => (json!({"name": UNKNOWN}), UNKNOWN),
    };
    sound.with_cluster(json!({"network": network})).check()?.require_failure("network", words)
}

fn small_quota(sound: &Manifest<'_>) -> Result<()> {
    if sound.account.limit_instances(MACHINES - 1)? {
        return sound.check()?.require_failure("quota", &format!("needs {MACHINES}, and {} are left", MACHINES - 1));
    }
    assert!(!sound.check()?.topics("passed").contains(&"quota"));
    Ok(())
}

/// Hetzner shows a token's rights only to a write, and Podman has none.
fn missing_permission(sound: &Manifest<'_>) -> Result<()> {
    let deny = |call: &str| sound.account.calls().inject(When::Named(call.into()), Fault::Refuse(Refusal::Denied));
    let words = match sound.account.cloud.name {
        "outscale" => {
            deny("ReadRouteTables");
            "ReadRouteTables"
        }
        "pods" => {
            deny("GET persistentvolumeclaims");
            "persistentvolumeclaims"
        }
        "cloudstack" => {
            let mut role = capstan_simulators::permissions::cloudstack();
            role.remove("deployVirtualMachine");
            sound.account.downcast::<CloudStack>()?.configure(|settings| settings.role = Some(role));
            "deployVirtualMachine"
        }
        _ => return Ok(()),
    };
    sound.check()?.require_failure("permissions", words)
}
