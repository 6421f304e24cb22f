//! Certificates that Hetzner gets from Let's Encrypt for a Service.

use anyhow::Result;
use capstan_cloud::{ErrorKind, Reach, ServiceRef};
use serde_json::{Value, json};

use super::services::{WEB, asking, assert_warns, service, settle};
use super::{Project, assert_refused, each};

fn managed(domains: &str) -> ServiceRef {
    let annotations =
        [("protocol", "https"), ("certificate-type", "managed"), ("http-managed-certificate-domains", domains)];
    service(1, &annotations)
}

fn served(balancer: &Value) -> &Value {
    &balancer["services"][0]["http"]["certificates"]
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_vendors_certificate_stays_in_use_and_targets_go_on_changing() -> Result<()> {
    let mut project = Project::new()?;
    let web = managed("b.example.com, A.example.com");
    let labels = json!({"hcloud-ccm/service-uid": web.uid});
    let domains = ["a.example.com", "b.example.com"];
    let certificate = json!({"name": "vendors", "type": "managed", "domain_names": domains, "labels": labels});
    let certificate = project.make("certificate", certificate)?["id"].take();
    let listener = json!({"protocol": "https", "listen_port": 80, "destination_port": 30080, "http": {"certificates": [certificate]}});
    let balancer = json!({
        "name": "vendors", "load_balancer_type": "lb11", "location": "fsn1", "labels": labels, "services": [listener],
    });
    project.console().call("POST", "load_balancers", balancer)?;
    project.make("server", json!({"name": "new", "server_type": "cx23", "image": "debian-13"}))?;

    let cluster = project.open(json!({}), Reach::Account)?;
    let (result, now) = settle(&project, &cluster, asking(&web, &WEB, &cluster.backend.instances().await?)).await?;
    assert_warns(&result, &[]);
    assert_eq!(served(&now), &json!([certificate]));
    assert_eq!(each(&now["targets"], "/type"), json!(["server"]));
    cluster.backend.delete_service(&web).await?;
    project.finish(&[]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_certificate_is_replaced_only_by_one_that_is_issued_and_goes_with_its_service() -> Result<()> {
    let project = Project::new()?;
    let allowed = json!({"allowedLoadBalancers": ["a.example.com", "*.example.com"]});
    let cluster = project.cluster(json!({"cloudControllers": allowed})).await?;
    let ensure = async |web: &ServiceRef| cluster.backend.ensure_service(&asking(web, &WEB, &[])).await;
    assert_refused(ensure(&managed("b.example.com")).await, ErrorKind::NotAllowed, "b.example.com");

    let mut first = managed("a.example.com");
    first.annotations.extend(service(1, &[("http-managed-certificate-acme-staging", "true")]).annotations);
    project.console().doom("issue_certificate", "dns_zone_not_found");
    assert_refused(ensure(&first).await, ErrorKind::Refused, "DNS zone not found");
    assert!(cluster.backend.service_uids().await?.contains(&first.uid));
    let (_, now) = settle(&project, &cluster, asking(&first, &WEB, &[])).await?;
    let old = project.newest("certificates");
    assert_eq!(served(&now), &json!([old["id"]]));
    assert_eq!(old["name"], format!("ccm-managed-certificate-{}", first.uid));
    assert_eq!(old["labels"]["HC-Use-Staging-CA"], "true");

    let second = managed("*.example.com");
    project.console().doom("issue_certificate", "dns_zone_not_found");
    assert_warns(&ensure(&second).await?, &["DNS zone not found"]);
    assert_eq!(served(&project.newest("load_balancers")), &json!([old["id"]]));
    let (_, now) = settle(&project, &cluster, asking(&second, &WEB, &[])).await?;
    let all = json!(project.all("certificates"));
    assert_eq!(each(&all, "/domain_names"), json!([["*.example.com"]]));
    assert_eq!(served(&now), &each(&all, "/id"));

    ensure(&service(1, &[])).await?;
    assert!(project.all("certificates").is_empty());
    ensure(&first).await?;
    cluster.backend.delete_service(&first).await?;
    assert!(project.all("certificates").is_empty());
    ensure(&first).await?;
    project.finish(&[&cluster]).await
}
