//! What can be known before anything is made. A host has no zones, types or quotas.

use capstan_api::infrastructure::PullPolicy;

use super::{Podman, instances};
use crate::{Survey, SurveyRequest, Topic, Verdict};

impl Podman {
    pub(super) async fn survey_host(&self, request: &SurveyRequest<'_>, survey: &mut Survey) {
        if !survey.log_in(self.require_root().await) {
            return;
        }
        if self.settings.existing_network().is_some() {
            survey.note(Topic::Network, self.subnet().await);
        }
        if self.settings.has_load_balancer() {
            let (image, policy) = self.settings.load_balancer_image();
            self.survey_image(image, policy, survey).await;
        }
        for group in request.groups {
            survey.turn_to(Some(&group.name));
            let Some((settings, image)) = survey.note(Topic::Machine, instances::settings(&group.request)) else {
                continue;
            };
            for image in [&image].into_iter().chain(settings.preloaded_images()) {
                self.survey_image(image, settings.image_pull_policy.unwrap_or_default(), survey).await;
            }
            if settings.extra_mounts.is_some() {
                survey.skip(Topic::Machine, "Podman does not show whether the host has the paths of extraMounts");
            }
        }
    }

    async fn survey_image(&self, image: &str, policy: PullPolicy, survey: &mut Survey) {
        match self.must_pull(image, policy).await {
            Ok(false) => survey.add(Topic::Image, Verdict::Passed),
            Ok(true) => survey.skip(Topic::Image, format!("{image} is not on the host, and would be pulled")),
            Err(error) => survey.add(Topic::Image, Verdict::Failed(error)),
        }
    }
}
