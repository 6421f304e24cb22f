//! Each provider upgraded alone under a running cluster, to a release whose kinds have one more field.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::{items, name, text};
use capstan_lab::lab::Lab;
use capstan_lab::release::{
    BOOTSTRAP, CONTROL_PLANE, INFRASTRUCTURE, LOCAL_REGISTRY, NEW_FIELD, NEXT_VERSION, PROVIDERS, Provider, Stamp,
    VERSION,
};
use capstan_lab::scenario::{self, Cluster, Shape};
use capstan_lab::{progress, wait};
use serde_json::{Value, json};

use crate::support::{PATIENCE, machine_names, resources};

const MOTTO: &str = "from the next release";
const CONTROL_PLANE_KIND: &str = "capstancontrolplane";

#[test]
#[ignore = "needs the lab"]
fn providers_are_upgraded_one_at_a_time_in_either_order() -> Result<()> {
    let (lab, shape) = (Lab::current()?, Shape::new(1, 1));
    scenario::run("upgrades", shape, |cluster| {
        cluster.apply()?;
        lab.with_next_release(|| {
            cluster.wait_for(shape, PATIENCE)?;
            let before = (machine_names(cluster)?, resources(cluster, &cluster.podman_filter()?)?);
            let mut trial = Trial { cluster, before, marked: Vec::new(), round: 0 };
            trial.control_plane_last()?;
            trial.older_operators_under_the_newer_kinds()?;
            lab.upgrade(&PROVIDERS, VERSION)?;
            trial.control_plane_first()?;
            cluster.wait_for(shape, PATIENCE)
        })
    })
}

/// A provider's kinds, each with the path to the part that gains the field.
fn places(provider: Provider) -> &'static [(&'static str, &'static [&'static str])] {
    match provider {
        BOOTSTRAP => &[("capstanconfig", &["spec", "capstan"])],
        CONTROL_PLANE => &[(CONTROL_PLANE_KIND, &["spec", "kubeadmConfigSpec", "capstan"])],
        _ => &[("capstancluster", &["spec"]), ("capstanmachine", &["spec"])],
    }
}

struct Trial<'a> {
    cluster: &'a Cluster,
    before: (BTreeSet<String>, BTreeSet<String>),
    /// The providers whose objects have the new field set.
    marked: Vec<Provider>,
    round: usize,
}

impl Trial<'_> {
    fn control_plane_last(&mut self) -> Result<()> {
        for provider in [INFRASTRUCTURE, BOOTSTRAP] {
            self.upgrade(provider)?;
            self.mark(provider)?;
            self.check()?;
        }
        // The newer control plane would rightly replace a Machine whose config has a value that its own spec lacks.
        self.cluster.edit("cluster", &json!({"paused": true}))?;
        self.upgrade(CONTROL_PLANE)?;
        self.mark(CONTROL_PLANE)?;
        self.cluster.edit("cluster", &json!({"paused": false}))?;
        self.check()
    }

    /// As when an image is rolled back in a hurry.
    fn older_operators_under_the_newer_kinds(&mut self) -> Result<()> {
        progress!("Running the older images under the newer kinds");
        for provider in PROVIDERS {
            let (deployment, image) = (format!("deployment/{}", provider.name()), Stamp::default().image(provider));
            let client = self.cluster.management.in_namespace(&provider.namespace());
            client.command(&["set", "image", &deployment, &format!("manager={image}")]).run()?;
        }
        PROVIDERS.into_iter().try_for_each(|provider| self.wait_for_image(provider, VERSION))?;
        self.check()?;
        PROVIDERS.into_iter().try_for_each(|provider| self.unmark(provider))
    }

    fn control_plane_first(&mut self) -> Result<()> {
        self.upgrade(CONTROL_PLANE)?;
        // This asks for a rollout, whose first config the older bootstrap provider would store without the field.
        self.mark(CONTROL_PLANE)?;
        wait::until("the control plane to wait for the bootstrap provider", PATIENCE, || {
            let status = self.cluster.only(CONTROL_PLANE_KIND)?["status"].to_string();
            ensure!(status.contains("the bootstrap provider is too old"), "its status is {status}");
            Ok(())
        })?;
        self.check()?;
        self.unmark(CONTROL_PLANE)?;
        self.upgrade(BOOTSTRAP)?;
        self.check()?;
        self.upgrade(INFRASTRUCTURE)?;
        self.mark(INFRASTRUCTURE)?;
        self.check()
    }

    fn upgrade(&self, provider: Provider) -> Result<()> {
        let refusal = self.write(provider, json!(MOTTO)).err().context("the older release has the field already")?;
        ensure!(format!("{refusal:#}").contains("unknown field"), "{refusal:#}");
        let images = || PROVIDERS.into_iter().filter(|other| *other != provider).map(|other| self.images(other));
        let others = images().collect::<Result<Vec<_>>>()?;
        self.cluster.lab.upgrade(&[provider], NEXT_VERSION)?;
        self.wait_for_image(provider, NEXT_VERSION)?;
        ensure!(images().collect::<Result<Vec<_>>>()? == others, "another provider changed too");
        Ok(())
    }

    fn images(&self, provider: Provider) -> Result<Vec<String>> {
        let pods = self.cluster.management.in_namespace(&provider.namespace()).list("pods")?;
        Ok(pods.iter().map(|pod| text(&pod["spec"]["containers"][0]["image"]).to_owned()).collect())
    }

    fn wait_for_image(&self, provider: Provider, version: &str) -> Result<()> {
        wait::until(&format!("{} to run {version} alone", provider.name()), PATIENCE, || {
            let images = self.images(provider)?;
            ensure!(images == [Stamp::new(LOCAL_REGISTRY, version)?.image(provider)], "its pods run {images:?}");
            Ok(())
        })
    }

    fn mark(&mut self, provider: Provider) -> Result<()> {
        self.marked.push(provider);
        wait::until("the new field to be accepted", 60, || self.write(provider, json!(MOTTO)))
    }

    fn unmark(&mut self, provider: Provider) -> Result<()> {
        self.marked.retain(|marked| *marked != provider);
        self.write(provider, Value::Null)
    }

    /// Sets the new field on all of a provider's objects, and fails where the API server would drop it.
    fn write(&self, provider: Provider, value: Value) -> Result<()> {
        for (kind, path) in places(provider) {
            let patch =
                path.iter().rev().fold(json!({NEW_FIELD: value}), |inner, key| json!({*key: inner})).to_string();
            for object in self.cluster.management.list(kind)? {
                let arguments = ["patch", kind, name(&object), "--type=merge", "--patch", &patch];
                self.cluster.management.command(&arguments).arg("--warnings-as-errors").run()?;
            }
        }
        Ok(())
    }

    /// Has the operators write to the objects, and then looks for the field and for any new Machine.
    fn check(&mut self) -> Result<()> {
        self.round += 1;
        self.pass_a_label_down()?;
        self.have_finalizers_restored()?;
        for (kind, path) in self.marked.iter().flat_map(|provider| places(*provider)) {
            for object in self.cluster.management.list(kind)? {
                let part = path.iter().fold(&object, |part, key| &part[key]);
                ensure!(part[NEW_FIELD] == MOTTO, "{kind} {} has lost the field: {part}", name(&object));
            }
        }
        let now = (machine_names(self.cluster)?, resources(self.cluster, &self.cluster.podman_filter()?)?);
        ensure!(now == self.before, "{:?} became {now:?}", self.before);
        Ok(())
    }

    /// The control plane writes it to the other two providers' objects.
    fn pass_a_label_down(&self) -> Result<()> {
        let edit = json!({"machineTemplate": {"metadata": {"labels": {"round": self.round.to_string()}}}});
        wait::until("the control plane to take an edit", 60, || self.cluster.edit(CONTROL_PLANE_KIND, &edit))?;
        wait::until("the label to reach a config and a CapstanMachine", PATIENCE, || {
            let found =
                self.cluster.management.select("capstanconfigs,capstanmachines", &format!("round={}", self.round))?;
            ensure!(found.len() == 2, "{} have it", found.len());
            Ok(())
        })
    }

    fn have_finalizers_restored(&self) -> Result<()> {
        let (management, kinds) = (&self.cluster.management, "capstanclusters,capstanmachines,capstancontrolplanes");
        for object in management.list(kinds)? {
            let removal = json!({"metadata": {"finalizers": null}});
            wait::until("a finalizer to be removed", 60, || {
                management.patch(text(&object["kind"]), name(&object), &removal)
            })?;
        }
        wait::until("the finalizers to come back", PATIENCE, || {
            for object in management.list(kinds)? {
                ensure!(!items(&object["metadata"]["finalizers"]).is_empty(), "{} has none", name(&object));
            }
            Ok(())
        })
    }
}
