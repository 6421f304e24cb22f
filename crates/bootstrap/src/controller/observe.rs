//! Fills the plan's snapshot: from the caches at first, and then with whatever the plan asks for.

use std::sync::Arc;

use anyhow::{Context, Result};
use capstan_api::bootstrap::{CapstanConfigTemplate, Restore};
use capstan_api::capi::Cluster;
use capstan_api::contract::{CORE_GROUP, annotation};
use capstan_api::family::Config;
use capstan_api::joins::Turn;
use capstan_api::meta::{Meta, is_dns_subdomain};
use capstan_pki::{ClusterCertificates, Purpose, ca_pins};
use capstan_runtime::Key;
use capstan_runtime::certificates::{Certificates, Unavailable, key_pair, key_set};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, GroupVersionKind};

use super::{Controller, Pass, Target};
use crate::data::Data;
use crate::plan::{Keys, Observed, Owner, OwnerKind, Source};

const SKIP_CHECKS: &str = "machineset.cluster.x-k8s.io/skip-preflight-checks";

impl<'a> Pass<'a> {
    pub(super) fn new(controller: &'a Controller, config: Arc<Config>, cluster: Arc<Cluster>, owner: Owner) -> Self {
        let seen = Observed::new(config, cluster, owner, controller.token_lifetime);
        let mut pass = Self { controller, seen, data_secret: None, lock: None, skew_sources: Vec::new() };
        pass.saw_data(controller.secrets.get(pass.seen.config.ns(), pass.seen.data_name()));
        if pass.seen.owner.kind == OwnerKind::ControlPlaneMachine && !pass.seen.cluster.control_plane_initialized() {
            pass.seen.started_machine = pass.started_machine();
        }
        if pass.seen.owner.kind == OwnerKind::ControlPlaneMachine && pass.seen.config.spec.capstan.restore.is_some() {
            let machines = controller.machines.in_cluster(pass.seen.config.ns(), pass.seen.cluster.name());
            let other = machines.iter().find(|it| it.is_control_plane() && it.name() != pass.seen.owner.name);
            pass.seen.old_member = other.map(|machine| machine.name().to_owned());
        }
        if pass.seen.owner.is_pool() {
            let name = Purpose::ClusterCa.secret_name(pass.seen.cluster.name());
            let secret = controller.secrets.get(pass.seen.config.ns(), &name);
            pass.seen.ca_hashes = secret.and_then(|secret| ca_pins(&key_pair(&secret).ok()?.cert).ok());
        }
        if let Some(admitted) = pass.seen.owner.turn.admitted().filter(|_| !pass.seen.owner.has_joined) {
            let machines = controller.machines.in_cluster(pass.seen.config.ns(), pass.seen.cluster.name());
            let mut staying = machines.iter().filter(|it| it.is_control_plane() && !it.is_deleting());
            pass.seen.is_overtaken = staying.any(|it| Turn::of(it).admitted().is_some_and(|time| time > admitted));
        }
        pass
    }

    pub(super) async fn read(&mut self, source: Source) -> Result<()> {
        let config = self.seen.config.clone();
        let cluster = self.cluster_key();
        match source {
            Source::Data => {
                self.saw_data(self.live_secret(self.seen.data_name()).await?.map(Arc::new));
                self.seen.data_is_confirmed = true;
            }
            Source::Lock => self.read_lock().await?,
            Source::Secret(name) => {
                let entries = self.live_secret(&name).await?.map(|secret| secret.data.unwrap_or_default());
                let references: Vec<_> = config.spec.secret_references().collect();
                let is_wanted = |key: &String| references.iter().any(|(_, it)| it.name == name && it.key == *key);
                let entries = entries.map(|entries| {
                    entries.into_iter().filter(|(key, _)| is_wanted(key)).map(|(key, value)| (key, value.0)).collect()
                });
                self.seen.secrets.insert(name, entries);
            }
            Source::ClusterCa => self.seen.keys = Some(self.cluster_ca().await?.map(Keys::ClusterCa)),
            Source::Certificates => {
                let restore = config.spec.capstan.restore.as_ref();
                let loaded = match restore.and_then(|restore| restore.certificates_secret_name.as_deref()) {
                    Some(name) => self.snapshots_certificates(name).await?,
                    None => self.certificates(&cluster).load().await?,
                };
                self.seen.keys = Some(loaded.map(|all| Keys::All(Box::new(all))));
            }
            Source::ControlPlaneVersion => self.seen.control_plane_version = Some(self.control_plane_version().await?),
            Source::SkewExemption => self.seen.skew_is_allowed = Some(self.skew_is_allowed().await?),
            Source::Token(token) => {
                let expiry = self.workload(&token).await?.expiry(&token).await?;
                self.seen.expiries.insert(token.id().to_owned(), expiry);
            }
        }
        Ok(())
    }

    pub(super) fn saw_data(&mut self, secret: Option<Arc<Secret>>) {
        self.seen.data = secret.as_ref().map(|secret| Data::new(secret, &self.seen.config, self.seen.cluster.name()));
        self.data_secret = secret;
    }

    pub(super) fn certificates<'k>(&'k self, cluster: &'k Key) -> Certificates<'k> {
        Certificates {
            secrets: &self.controller.secrets,
            cluster,
            external_etcd: self.seen.has_external_etcd(),
            is_live: self.seen.owner.is_made_in_rotation,
        }
    }

    async fn snapshots_certificates(&self, name: &str) -> Result<Result<ClusterCertificates, Unavailable>> {
        let Some(secret) = self.live_secret(name).await? else {
            return Ok(Err(Unavailable::Missing { secret: name.to_owned() }));
        };
        let invalid = |cause: String| Unavailable::Invalid { secret: name.to_owned(), cause };
        let keys = key_set(&secret, Restore::KEYS_PREFIX);
        let fault = keys.0.iter().find_map(|(purpose, pair)| purpose.check(pair, false, Timestamp::now()).err());
        Ok(match fault {
            Some(fault) => Err(invalid(fault.to_string())),
            None => keys.into_certificates().ok_or_else(|| invalid("it lacks one of the four key pairs".into())),
        })
    }

    fn started_machine(&self) -> Option<String> {
        let (Controller { machines, configs, .. }, namespace) = (self.controller, self.seen.config.ns());
        let has_data = |name| configs.get(namespace, name)?.status.as_ref()?.data_secret_name.as_ref().map(drop);
        let machines = machines.in_cluster(namespace, self.seen.cluster.name());
        let others: Vec<_> = machines.iter().map(|machine| Owner::machine(machine, self.seen.config.family)).collect();
        let mut others = others.iter().filter(|other| other.name != self.seen.owner.name);
        let started =
            others.find(|other| other.shows_cluster_started(other.config.as_deref().and_then(has_data).is_some()));
        started.map(|other| other.name.clone())
    }

    /// A name that no Secret can have must not become part of a URL.
    async fn live_secret(&self, name: &str) -> Result<Option<Secret>> {
        if !is_dns_subdomain(name) {
            return Ok(None);
        }
        self.controller.secrets.get_live(self.seen.config.ns(), name).await
    }

    /// A worker needs no key, so the CA's may be kept elsewhere.
    async fn cluster_ca(&self) -> Result<Result<String, Unavailable>> {
        let cluster = self.cluster_key();
        let name = Purpose::ClusterCa.secret_name(&cluster.name);
        let Some(secret) = self.certificates(&cluster).secret(Purpose::ClusterCa).await? else {
            return Ok(Err(Unavailable::Missing { secret: name }));
        };
        let checked = key_pair(&secret).and_then(|pair| ca_pins(&pair.cert).map(|_| pair.cert));
        Ok(checked.map_err(|cause| Unavailable::Invalid { secret: name, cause: cause.to_string() }))
    }

    async fn control_plane_version(&mut self) -> Result<Option<String>> {
        let Some(reference) = &self.seen.cluster.spec.control_plane_ref else { return Ok(None) };
        let (references, namespace) = (&self.controller.operator.references, self.seen.config.ns());
        let control_plane = references.get(namespace, reference).await?;
        let control_plane =
            control_plane.with_context(|| format!("the {} {} does not exist", reference.kind, reference.name))?;
        let resource = references.resource(&reference.api_group, &reference.kind).await?;
        self.skew_sources.push(Target { resource, key: Key::new(namespace, &reference.name) });
        Ok(control_plane.data["spec"]["version"].as_str().map(str::to_owned))
    }

    /// As in core, the MachineSet's annotation counts, and without one that of the template.
    async fn skew_is_allowed(&mut self) -> Result<bool> {
        let (config, client) = (&self.seen.config, &self.controller.operator.client);
        let machine_set = self.seen.owner.machine_set.as_deref().map(|name| Target {
            resource: ApiResource::from_gvk(&GroupVersionKind::gvk(CORE_GROUP, "v1beta2", "MachineSet")),
            key: Key::new(config.ns(), name),
        });
        let template = config.annotation(annotation::CLONED_FROM_NAME);
        let template = template.map(|name| Target {
            resource: config.family.resource::<CapstanConfigTemplate>(),
            key: Key::new(config.ns(), name),
        });
        for target in machine_set.into_iter().chain(template).filter(|target| is_dns_subdomain(&target.key.name)) {
            let object = target.api(client.clone()).get_opt(&target.key.name).await;
            let object = object.with_context(|| format!("reading {} {}", target.resource.kind, target.key.name))?;
            self.skew_sources.push(target);
            if let Some(skipped) =
                object.as_ref().and_then(|object| object.annotation(SKIP_CHECKS)).filter(|list| !list.is_empty())
            {
                return Ok(skipped.split(',').any(|check| ["All", "KubeadmVersionSkew"].contains(&check.trim())));
            }
        }
        Ok(false)
    }
}
