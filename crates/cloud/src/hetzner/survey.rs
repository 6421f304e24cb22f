//! What can be known before anything is made.

use super::catalogue::Location;
use super::{Hetzner, servers};
use crate::{InstanceRequest, Survey, SurveyRequest, Topic, Verdict};

impl Hetzner {
    pub(super) async fn survey_project(&self, request: &SurveyRequest<'_>, survey: &mut Survey) {
        if !survey.log_in(self.client.offered::<Location>(&[]).await) {
            return;
        }
        survey.skip(Topic::Permissions, "only a write shows whether the token may write");
        match survey.note(Topic::Zones, self.network_zone().await) {
            Some(_) => drop(survey.note(Topic::Network, self.check_network(request.cluster.pod_ranges).await)),
            None => survey.skip(Topic::Network, "it depends on the locations"),
        }
        if self.settings.has_load_balancer() {
            survey.note(Topic::Type, self.require_balancer_type(self.settings.load_balancer_type()).await);
        }
        survey.skip(Topic::Quota, "Hetzner shows a project's limits only in its console");
        for group in request.groups {
            survey.turn_to(Some(&group.name));
            self.survey_server(&group.request, survey).await;
        }
    }

    async fn survey_server(&self, request: &InstanceRequest<'_>, survey: &mut Survey) {
        let settings = match servers::settings(request.spec) {
            Ok(settings) => settings,
            Err(error) => return survey.add(Topic::Machine, Verdict::Failed(error)),
        };
        let location = request.failure_domain.unwrap_or(self.location());
        survey.note(Topic::Machine, self.require_ssh_keys(settings).await);
        match self.server_type(settings.server_type()).await {
            Ok(kind) => {
                survey.note(Topic::Type, kind.require_in(location).and_then(|()| kind.require_in_stock(location)));
                let version = request.kubernetes_version.as_ref();
                survey.note(Topic::Image, self.image(settings.image.as_ref(), version, &kind).await);
            }
            Err(error) => {
                survey.add(Topic::Type, Verdict::Failed(error));
                survey.skip(Topic::Image, "it depends on the type's architecture");
            }
        }
    }
}
