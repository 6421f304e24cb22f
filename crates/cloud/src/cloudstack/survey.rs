//! What can be known before anything is made.

use serde::Deserialize;
use serde_json::Value;

use super::call::Call;
use super::catalogue::{self, Shelf};
use super::model::{Entry, Zone};
use super::{CloudStack, launch};
use crate::survey::{Allowance, Demand};
use crate::{ErrorKind, MachineGroup, Result, Survey, SurveyRequest, Topic, Verdict};

const ROLE: &str = include_str!("../../../../deploy/permissions/cloudstack.csv");
/// A cluster works without these.
const OPTIONAL: [&str; 4] = ["listAccounts", "listApis", "listCapabilities", "expungeVirtualMachine"];

#[derive(Deserialize)]
struct Command {
    name: String,
}

impl CloudStack {
    pub(super) async fn survey_account(&self, request: &SurveyRequest<'_>, survey: &mut Survey) {
        if !survey.log_in(self.zones().await) {
            return;
        }
        self.survey_role(survey).await;
        let Some(zones) = survey.note(self.source_of_zones(), self.checked_zones().await) else {
            return survey.skip(Topic::Machine, "networks, templates, offerings and quotas depend on the zones");
        };
        survey.note(Topic::Network, self.check_networks(&zones).await);
        let mut demand = self.shared_demand(&zones);
        for group in request.groups {
            survey.turn_to(Some(&group.name));
            if let Err(error) = self.survey_vms(group, &mut demand, survey).await {
                survey.add(Topic::Machine, Verdict::Failed(error));
            }
        }
        survey.note_quotas(self.allowances(&demand).await);
    }

    /// Where no zone is named, the network that was brought decides it.
    fn source_of_zones(&self) -> Topic {
        let brings_vpc = self.settings.vpc.as_ref().is_some_and(|vpc| vpc.brought().is_some());
        let brings_network = brings_vpc || self.settings.brought_network().is_some();
        if brings_network && self.settings.home_zone(&self.domains).is_none() { Topic::Network } else { Topic::Zones }
    }

    fn needed_commands(&self) -> Vec<&'static str> {
        let has_vpc = self.settings.vpc.is_some();
        let is_needed = |command: &&str| {
            let is_for_vpcs = command.contains("VPC") || command.contains("NetworkACL");
            let is_for_projects = *command == "listProjects";
            !OPTIONAL.contains(command)
                && (has_vpc || !is_for_vpcs)
                && (self.settings.project.is_some() || !is_for_projects)
        };
        ROLE.lines().filter_map(|rule| Some(rule.split_once(",allow,")?.0)).filter(is_needed).collect()
    }

    async fn survey_role(&self, survey: &mut Survey) {
        let mut denied = self.needed_commands();
        match self.client.unpaged::<Command>(Call::new("listApis")).await {
            Ok(allowed) => denied.retain(|command| allowed.iter().all(|it| it.name != *command)),
            Err(error) => {
                survey.skip(Topic::Permissions, format!("only the commands that list were tried, since {error}"));
                denied = self.denied_lists(denied).await;
            }
        }
        survey.note_denied(&denied);
    }

    async fn denied_lists(&self, commands: Vec<&'static str>) -> Vec<&'static str> {
        let mut denied = Vec::new();
        for command in commands.into_iter().filter(|command| command.starts_with("list")) {
            let outcome = self.client.tell(Call::new(command).with("page", 1).with("pagesize", 1)).await;
            denied.extend(outcome.is_err_and(|error| error.kind == ErrorKind::Denied).then_some(command));
        }
        denied
    }

    async fn survey_vms(&self, group: &MachineGroup<'_>, demand: &mut Demand, survey: &mut Survey) -> Result<()> {
        let settings = launch::settings(group.request.spec)?;
        let zone = self.zone_of(&group.request).await?;
        let template = survey.note(Topic::Image, self.look_up(Shelf::Template, &settings.image, Some(&zone)).await);
        let offering = self.look_up(Shelf::ComputeOffering, &settings.offering, Some(&zone)).await;
        let unknown = Entry::default();
        let size = offering.and_then(|it| catalogue::capacity(settings, &it, template.as_ref().unwrap_or(&unknown)));
        demand.add("vm", group.count, 1);
        demand.add("volume", group.count, 1 + u64::from(settings.data_disk().is_some()));
        let Some(size) = survey.note(Topic::Type, size) else { return Ok(()) };
        demand.add("cpu", group.count, size.cpu_millis / 1000);
        demand.add("memory", group.count, size.memory_bytes >> 20);
        demand.add("primarystorage", group.count, size.disk_bytes.unwrap_or(0) >> 30);
        demand.add("primarystorage", group.count, settings.data_disk().and_then(|it| it.size_gib).unwrap_or(0).into());
        match template {
            Some(_) => drop(survey.note(Topic::Machine, self.plan_in(settings, &zone).await)),
            None => survey.skip(Topic::Machine, "its other settings depend on the template"),
        }
        Ok(())
    }

    fn shared_demand(&self, zones: &[Zone]) -> Demand {
        let mut demand = Demand::default();
        let networks = zones.iter().filter(|zone| self.brought_in(zone).is_none()).count() as u64;
        let makes_vpc = self.settings.vpc.as_ref().is_some_and(|vpc| vpc.brought().is_none());
        demand.add("network", networks, 1);
        demand.add("vpc", networks, makes_vpc.into());
        demand.add("ip", networks, makes_vpc.into());
        demand.add("ip", self.settings.is_balanced().into(), self.settings.public_ip().is_none().into());
        demand
    }

    /// The owner's record says what is left of each resource: a number, or `Unlimited`.
    async fn allowances(&self, demand: &Demand) -> Result<Vec<Allowance>> {
        let owners: Vec<Value> = match self.client.project_id().await? {
            Some(id) => self.client.list_by_id(Call::new("listProjects").with("listall", true), id).await?,
            None => self.client.list(Call::new("listAccounts")).await?,
        };
        let [Value::Object(owner)] = owners.as_slice() else {
            return Err(ErrorKind::Refused.with("CloudStack does not say which account the keys belong to"));
        };
        let allowance = |(field, left): (&String, &Value)| {
            demand
                .against(field.strip_suffix("available")?, left.as_str()?.parse::<i64>().ok()?.try_into().unwrap_or(0))
        };
        Ok(owner.iter().filter_map(allowance).collect())
    }
}
