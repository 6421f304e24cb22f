//! Defaulting, validating and conversion webhooks.

mod tls;

use std::fmt::Display;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::post;
use axum::{Json, Router};
use capstan_api::admission::{Admit, Change, Findings, check};
use capstan_api::contract::annotation;
use capstan_api::meta::Meta;
use capstan_budget::Budget;
use kube::api::{ApiResource, DynamicObject};
use kube::core::Status;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use kube::core::conversion::{ConversionRequest, ConversionResponse, ConversionReview};
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::{Metrics, Object, explain, merge_patch, shallow};

/// A conversion request can hold a whole list.
const BODY_LIMIT: usize = 64 << 20;

type Request = AdmissionRequest<DynamicObject>;
type Review = Json<AdmissionReview<DynamicObject>>;

#[derive(Clone)]
struct Shared {
    client: Client,
    metrics: Metrics,
}

/// The webhooks that an operator serves.
#[derive(Default)]
pub struct Webhooks(Router<Shared>);

impl Webhooks {
    /// Serves `/mutate/<plural>` and `/validate/<plural>`.
    pub fn admit<K: Object<DynamicType = ()> + Admit>(self) -> Self {
        self.admit_as::<K>(&ApiResource::erase::<K>(&()), |_| {})
    }

    /// The same for a kind that has the fields of `K`. `before_comparison` adds to the defaults in a dry run by which
    /// the topology controller looks for changes.
    pub fn admit_as<K: Object + Admit>(self, resource: &ApiResource, before_comparison: fn(&mut K)) -> Self {
        let mutate =
            move |review: Bytes| answer(review, move |request| async move { default(&request, before_comparison) });
        let validate = |State(shared): State<Shared>, review: Bytes| {
            answer(
                review,
                |request| async move { Ok(verdict::<K>(&request, validate::<K>(&request)?, &shared.metrics)) },
            )
        };
        let plural = &resource.plural;
        Self(
            self.0
                .route(&format!("/mutate/{plural}"), post(mutate))
                .route(&format!("/validate/{plural}"), post(validate)),
        )
    }

    /// Serves `/validate/<plural>/scale`, which holds a new `spec.replicas` to the kind's own rules.
    pub fn scale<K: Object + Admit>(self, resource: ApiResource) -> Self {
        let path = format!("/validate/{}/scale", resource.plural);
        let validate = |State(shared): State<Shared>, review: Bytes| {
            answer(review, |request| async move {
                let findings = validate_scale::<K>(&request, shared.client, &resource).await?;
                Ok(verdict::<K>(&request, findings, &shared.metrics))
            })
        };
        Self(self.0.route(&path, post(validate)))
    }

    /// Serves `/convert`. `convert` takes an object and the `apiVersion` that is wanted.
    pub fn convert<E: Display + 'static>(self, convert: fn(Value, &str) -> Result<Value, E>) -> Self {
        let handle = move |Json(review): Json<ConversionReview>| async move {
            let failure = |cause: &dyn Display| Status::failure(&cause.to_string(), "ConversionFailed");
            let mut request = match ConversionRequest::from_review(review) {
                Ok(request) => request,
                Err(cause) => return Json(ConversionResponse::invalid(failure(&cause)).into_review()),
            };
            let objects = std::mem::take(&mut request.objects).into_iter();
            let converted: Result<_, _> = objects.map(|object| convert(object, &request.desired_api_version)).collect();
            let response = ConversionResponse::for_request(request);
            Json(match converted {
                Ok(objects) => response.success(objects).into_review(),
                Err(cause) => response.failure(failure(&cause)).into_review(),
            })
        };
        Self(self.0.route("/convert", post(handle)))
    }

    pub(crate) async fn serve(
        self,
        address: SocketAddr,
        directory: &Path,
        client: Client,
        metrics: Metrics,
    ) -> Result<()> {
        let routes = self.0.layer(DefaultBodyLimit::max(BODY_LIMIT)).with_state(Shared { client, metrics });
        tls::serve(address, directory, routes).await
    }
}

async fn answer<F>(review: Bytes, decide: impl FnOnce(Request) -> F) -> Review
where
    F: Future<Output = Result<AdmissionResponse>>,
{
    let Some(request) = request_in(&review) else {
        return Json(AdmissionResponse::invalid("the review holds no request").into_review());
    };
    let blank = AdmissionResponse::from(&request);
    Json(decide(request).await.unwrap_or_else(|cause| blank.deny(explain(&cause))).into_review())
}

/// What is nested too deep to read is left out. Enough is kept for the object to be refused as too deep.
fn request_in(review: &[u8]) -> Option<Request> {
    let review = shallow::read(&mut serde_json::Deserializer::from_slice(review), &[]).ok()?;
    serde_json::from_value::<AdmissionReview<DynamicObject>>(review.value).ok()?.try_into().ok()
}

fn parse<K: Object>(object: &DynamicObject) -> Result<K> {
    let object = serde_json::to_value(object)?;
    // The code that tracks the path is large, and stays on disk until an object needs it.
    K::deserialize(&object).or_else(|_| serde_path_to_error::deserialize(&object)).map_err(|error| anyhow!("{error}"))
}

fn default<K: Object + Admit>(request: &Request, before_comparison: fn(&mut K)) -> Result<AdmissionResponse> {
    let response = AdmissionResponse::from(request);
    let raw = request.object.as_ref().context("the request holds no object")?;
    // The schema is checked after this webhook, and names a missing or mistyped field better than we can.
    let Ok(mut object) = parse::<K>(raw) else { return Ok(response) };
    let before = serde_json::to_value(&object)?;
    object.apply_defaults(request.old_object.as_ref().and_then(|old| parse(old).ok()).as_ref());
    if is_topology_dry_run(request) {
        before_comparison(&mut object);
    }
    let Some(defaults) = merge_patch::between(&before, &serde_json::to_value(&object)?) else { return Ok(response) };
    // Going through the raw object keeps the fields that this release does not know.
    let raw = serde_json::to_value(raw)?;
    let mut defaulted = raw.clone();
    json_patch::merge(&mut defaulted, &defaults);
    Ok(response.with_patch(json_patch::diff(&raw, &defaulted))?)
}

fn validate<K: Object + Admit>(request: &Request) -> Result<Findings> {
    let raw = request.object.as_ref().context("the request holds no object")?;
    // A rule that is newer than a stored object must not stop its finalizers and owners from changing.
    if request.old_object.as_ref().is_some_and(|old| old.data.get("spec") == raw.data.get("spec")) {
        return Ok(Findings::default());
    }
    if let Err(exceeded) = Budget::default().spend_on(&raw.data["spec"]) {
        let mut findings = Findings::default();
        findings.error("spec", exceeded.to_string());
        return Ok(findings);
    }
    let old = request.old_object.as_ref().and_then(|old| parse::<K>(old).ok());
    let topology_dry_run = is_topology_dry_run(request);
    Ok(check(&parse(raw)?, Change { old: old.as_ref(), topology_dry_run, kind: Some(&request.kind.kind) }))
}

fn is_topology_dry_run(request: &Request) -> bool {
    request.dry_run && request.object.as_ref().is_some_and(|it| it.annotation(annotation::TOPOLOGY_DRY_RUN).is_some())
}

async fn validate_scale<K: Object + Admit>(
    request: &Request,
    client: Client,
    resource: &ApiResource,
) -> Result<Findings> {
    let scale = request.object.as_ref().context("the request holds no object")?;
    let api = Api::<DynamicObject>::namespaced_with(client, scale.ns(), resource);
    let mut object = api.get(&request.name).await.context("reading the object to scale")?;
    let old = parse(&object)?;
    // A Scale leaves out a count of zero.
    let replicas = scale.data["spec"]["replicas"].as_i64().unwrap_or(0);
    json_patch::merge(&mut object.data, &json!({"spec": {"replicas": replicas}}));
    Ok(check::<K>(&parse(&object)?, Change::update(&old)))
}

fn verdict<K: Admit>(request: &Request, findings: Findings, metrics: &Metrics) -> AdmissionResponse {
    let mut response = AdmissionResponse::from(request);
    if let Some(refusal) = findings.refusal() {
        response = response.deny(refusal);
        response.result.code = 422;
    }
    let without_effect =
        request.object.iter().flat_map(|object| K::conversion_warnings(&object.metadata, request.namespace.as_deref()));
    response.warnings = Some(findings.warnings.iter().map(ToString::to_string).chain(without_effect).collect());
    metrics.admitted(&request.kind.kind, response.allowed);
    response
}
