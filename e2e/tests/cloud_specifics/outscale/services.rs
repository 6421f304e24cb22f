use capstan_api::infrastructure::Protocol::{Tcp, Udp};
use capstan_cloud::{BalancerRequest, Ingress, ServicePort, ServiceRef};
use capstan_simulators::world::{LoadBalancer, STRANGER};
use capstan_simulators::{ClusterSample, strings};

use super::*;

const WEB: ServicePort = ServicePort { protocol: Tcp, port: 80, node_port: 30_080 };
const TLS: ServicePort = ServicePort { protocol: Tcp, port: 443, node_port: 30_443 };
const OFFICE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 7);
const CERTIFICATE: &str = "orn:ows:idauth::123456789012:server-certificate/web";

pub fn service(number: u8, annotations: &[(&str, &str)]) -> ServiceRef {
    let annotation = |(key, value): &(&str, &str)| {
        (format!("service.beta.kubernetes.io/osc-load-balancer-{key}"), value.to_string())
    };
    ServiceRef {
        uid: format!("00000000-0000-4000-8000-{number:012}"),
        namespace: "default".into(),
        name: format!("web-{number}"),
        annotations: annotations.iter().map(annotation).collect(),
    }
}

pub fn ask<'a>(service: &'a ServiceRef, targets: &'a [Instance]) -> BalancerRequest<'a> {
    BalancerRequest {
        service,
        ports: &[WEB],
        source_ranges: &[],
        health_check_port: None,
        address: None,
        client_affinity: false,
        targets,
    }
}

async fn with_worker(cloud: &Cloud, spec: Value) -> Result<(Cluster, [Instance; 1])> {
    let cluster = cloud.cluster(spec).await?;
    let worker = cluster.machine("worker", json!({})).await?;
    Ok((cluster, [worker]))
}

async fn newest(cloud: &Cloud) -> Result<LoadBalancer> {
    cloud.settle().await?;
    cloud.account.world()?.load_balancers.pop().context("there is no load balancer")
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_service_is_reached_from_its_source_ranges_and_leaves_nothing() -> Result<()> {
    let cloud = Cloud::new()?;
    let (mut cluster, targets) = with_worker(&cloud, json!({})).await?;
    let (web, before, node) = (service(1, &[]), cloud.account.inventory()?, private(&targets[0]));
    let made = cluster.backend.ensure_service(&ask(&web, &targets)).await?;
    let balancer = newest(&cloud).await?;
    assert_eq!((made.ingress, made.warnings), (vec![Ingress::Hostname(balancer.address.to_string())], vec![]));
    assert_eq!(balancer.name, "00000000000040008000000000000001");
    assert!(cloud.admits(STRANGER, balancer.address, 80) && cloud.admits(balancer.source, node, 30_080));

    let ranges = ["192.0.2.0/24".parse()?, "2001:db8::/32".parse()?];
    let ports = [TLS, ServicePort { protocol: Udp, ..WEB }];
    let changed = BalancerRequest {
        ports: &ports,
        source_ranges: &ranges,
        health_check_port: Some(31_000),
        client_affinity: true,
        ..ask(&web, &targets)
    };
    let warnings = cluster.backend.ensure_service(&changed).await?.warnings;
    assert!(warnings.len() == 2 && warnings[1].contains("UDP port 80"), "{warnings:?}");
    let writes = cloud.writes();
    cluster.ensure().await?;
    cluster.backend.ensure_service(&changed).await?;
    assert_eq!(cloud.writes(), writes);
    assert_eq!(
        [(OFFICE, 443), (OFFICE, 80), (STRANGER, 443)].map(|(from, port)| cloud.admits(from, balancer.address, port)),
        [true, false, false]
    );
    assert_eq!([30_443, 31_000, 30_080].map(|port| cloud.admits(balancer.source, node, port)), [true, true, false]);
    let check = cloud.newest("LoadBalancers")["HealthCheck"].take();
    assert_eq!(json!([check["Protocol"], check["Port"], check["Path"]]), json!(["HTTP", 31_000, "/healthz"]));

    assert_eq!(cluster.backend.service_uids().await?, [web.uid.clone()].into());
    cluster.backend.delete_service(&ServiceRef { uid: web.uid.clone(), ..ServiceRef::default() }).await?;
    assert_eq!(cloud.account.inventory()?, before);
    // The cluster takes a Service's load balancer with it.
    cluster.backend.ensure_service(&changed).await?;
    cloud.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn each_annotation_has_its_effect() -> Result<()> {
    let cloud = Cloud::new()?;
    let domains = json!([{"name": "eu-west-2a"}, {"name": "eu-west-2b"}]);
    let spec = json!({"failureDomains": domains, "cloudControllers": {"allowedLoadBalancers": [CERTIFICATE]}});
    let (cluster, targets) = with_worker(&cloud, spec).await?;
    let fixed = [("name", "shop"), ("internal", "true"), ("subregions", "eu-west-2b")];
    let changeable = [
        ("additional-resource-tags", "team=a,bare"),
        ("proxy-protocol", "30080"),
        ("ssl-cert", CERTIFICATE),
        ("ssl-ports", "443"),
        ("backend-protocol", "http"),
        ("healthcheck-protocol", "http"),
        ("healthcheck-port", "30100"),
        ("healthcheck-path", "/up"),
        ("healthcheck-interval", "7"),
        ("healthcheck-timeout", "3"),
        ("healthcheck-healthy-threshold", "4"),
        ("healthcheck-unhealthy-threshold", "5"),
        ("connection-idle-timeout", "900"),
        ("connection-draining-enabled", "true"),
        ("connection-draining-timeout", "20"),
        ("access-log-enabled", "true"),
    ];
    let ensure = async |service: ServiceRef| {
        cluster.backend.ensure_service(&BalancerRequest { ports: &[WEB, TLS], ..ask(&service, &targets) }).await
    };
    let warnings = ensure(service(1, &[&fixed[..], &changeable].concat())).await?.warnings;
    assert!(matches!(&warnings[..], [only] if only.contains("access-log-enabled has no effect")), "{warnings:?}");
    let (balancer, shown) = (newest(&cloud).await?, cloud.newest("LoadBalancers"));
    assert_eq!(
        (balancer.name.as_str(), balancer.internal, &shown["SubregionNames"]),
        ("shop", true, &json!(["eu-west-2b"]))
    );
    assert_eq!(["team", "bare"].map(|key| tag(&shown, key)), [Some("a"), Some("")]);
    assert_eq!(balancer.listeners.iter().map(|listener| listener.proxy_protocol).collect::<Vec<_>>(), [true, false]);
    let listeners = shown["Listeners"].as_array().unwrap();
    assert_eq!(each(listeners, "/LoadBalancerProtocol"), json!(["HTTP", "HTTPS"]));
    assert_eq!(each(listeners, "/ServerCertificateId"), json!([null, CERTIFICATE]));
    let check = json!({
        "Protocol": "HTTP", "Port": 30_100, "Path": "/up", "CheckInterval": 7, "Timeout": 3, "HealthyThreshold": 4,
        "UnhealthyThreshold": 5,
    });
    assert_eq!(shown["HealthCheck"], check);
    let attributes = |idle, drains, draining| {
        strings([
            ("ConnectionSettings.IdleTimeout", idle),
            ("ConnectionDraining.Enabled", drains),
            ("ConnectionDraining.Timeout", draining),
        ])
    };
    assert_eq!(cloud.console().balancer_attributes("shop"), attributes("900", "true", "20"));

    let warnings = ensure(service(1, &[])).await?.warnings;
    assert!(warnings.len() == 2 && warnings.iter().all(|warning| warning.contains("cannot change")), "{warnings:?}");
    assert!(newest(&cloud).await?.listeners.iter().all(|listener| !listener.proxy_protocol));
    assert_eq!(cloud.console().balancer_attributes("shop"), attributes("60", "false", "300"));

    let writes = cloud.writes();
    for bad in [
        ("name", "a b"),
        ("healthcheck-interval", "1"),
        ("proxy-protocol", "yes"),
        ("additional-resource-tags", "OscK8sService=a"),
    ] {
        assert_refused(ensure(service(2, &[bad])).await, ErrorKind::InvalidSpec, bad.0);
    }
    assert_eq!(cloud.writes(), writes);
    cloud.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_hosted_service_uses_only_what_the_account_has_lent_to_its_cluster() -> Result<()> {
    let mut cloud = Cloud::new()?;
    let settings = cloud.as_user(|cloud| cloud.account.cluster_spec(ClusterSample::BroughtNetwork))?;
    let net = &settings["network"]["id"];
    let id = |resource: &Value, key: &str| resource[key].as_str().unwrap().to_owned();
    let ips = [(); 3].map(|()| cloud.make("PublicIp", json!({})).unwrap());
    let subnet = id(&cloud.make("Subnet", json!({"NetId": net, "IpRange": "10.7.9.0/24"}))?, "SubnetId");
    let group =
        cloud.make("SecurityGroup", json!({"NetId": net, "SecurityGroupName": "extra", "Description": "Extra"}))?;
    let group = id(&group, "SecurityGroupId");
    cloud.make("SecurityGroupRule", json!({"SecurityGroupId": group, "Flow": "Inbound", "IpRange": "0.0.0.0/0"}))?;
    let tag_all = |ids: Value, key: &str| {
        cloud.console().call("CreateTags", json!({"ResourceIds": ids, "Tags": [{"Key": key, "Value": "web"}]}))
    };
    tag_all(json!([ips[1]["PublicIpId"]]), "OscK8sIPPool")?;

    let (cluster, targets) = with_worker(&cloud, json!({"outscale": settings})).await?;
    let other = cloud.cluster(json!({"clusterID": "two"})).await?;
    let (writes, ip_id, others) =
        (cloud.writes(), id(&ips[0], "PublicIpId"), id(&cloud.newest("LoadBalancers"), "LoadBalancerName"));
    let borrowings = [
        ("ip-id", &*ip_id),
        ("subnet-id", &subnet),
        ("extra-security-groups", &group),
        ("ip-pool", "web"),
        ("ssl-cert", CERTIFICATE),
        ("name", &others),
    ];
    for borrowing in borrowings {
        let outcome = cluster.backend.ensure_service(&ask(&service(1, &[borrowing]), &targets)).await;
        assert_refused(outcome, ErrorKind::NotAllowed, borrowing.1);
    }
    assert_eq!(cloud.writes(), writes);

    tag_all(json!([ip_id, ips[1]["PublicIpId"], ips[2]["PublicIpId"], subnet, group]), "OscK8sClusterID/one")?;
    let first = service(1, &[&borrowings[..3], &[("ingress-address", "both")]].concat());
    let expected =
        [Ingress::ProxiedAddress(address(&ips[0]["PublicIp"])?.into()), Ingress::Hostname(id(&ips[0], "PublicIp"))];
    assert_eq!(cluster.backend.ensure_service(&ask(&first, &targets)).await?.ingress, expected);
    let shown = cloud.newest("LoadBalancers");
    assert!(shown["Subnets"][0] == subnet && shown["SecurityGroups"].as_array().unwrap().contains(&json!(group)));

    let ranges = ["192.0.2.0/24".parse()?];
    let outcome =
        cluster.backend.ensure_service(&BalancerRequest { source_ranges: &ranges, ..ask(&first, &targets) }).await;
    assert_refused(outcome, ErrorKind::Unsupported, "lets in 0.0.0.0/0");
    assert_eq!(cloud.newest("LoadBalancers")["Listeners"], json!([]));

    let pooled = service(2, &[borrowings[3], ("ingress-address", "ip"), ("ingress-ipmode", "VIP")]);
    assert_eq!(
        cluster.backend.ensure_service(&ask(&pooled, &targets)).await?.ingress,
        [Ingress::Address(address(&ips[1]["PublicIp"])?.into())]
    );
    let (chosen, address) = (service(3, &[]), Some(address(&ips[2]["PublicIp"])?.into()));
    cluster.backend.ensure_service(&BalancerRequest { address, ..ask(&chosen, &targets) }).await?;
    assert_eq!(cloud.newest("LoadBalancers")["PublicIp"], ips[2]["PublicIp"]);
    cloud.finish(&[&cluster, &other]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn an_adopted_load_balancer_keeps_what_it_came_with_and_the_vendors_is_taken_over() -> Result<()> {
    let mut cloud = Cloud::new()?;
    let settings = cloud.as_user(|cloud| cloud.account.cluster_spec(ClusterSample::BroughtNetwork))?;
    let balancer = |name: &str, port: u16, tags: Value| {
        let listeners = json!([{"LoadBalancerPort": port, "BackendPort": port, "LoadBalancerProtocol": "TCP"}]);
        json!({
            "LoadBalancerName": name, "Subnets": [settings["network"]["subnets"][0]["id"]], "Listeners": listeners,
            "Tags": tags,
        })
    };
    let spec =
        json!({"outscale": settings, "cloudControllers": {"allowedLoadBalancers": ["mine", "namesakes", "vendors"]}});
    let (cluster, [worker]) = with_worker(&cloud, spec).await?;
    let targets = [worker, cluster.machine("control", json!({})).await?];
    cloud.make("LoadBalancer", balancer("mine", 6443, json!([])))?;
    cloud
        .console()
        .call("RegisterVmsInLoadBalancer", json!({"LoadBalancerName": "mine", "BackendVmIds": [vm_id(&targets[1])]}))?;
    cloud.settle().await?;
    let original = cloud.newest("LoadBalancers");

    let (first, second) = (service(1, &[("name", "mine"), ("proxy-protocol", "*")]), service(2, &[("name", "mine")]));
    let ports = [WEB, ServicePort { port: 6443, ..TLS }];
    let warnings =
        cluster.backend.ensure_service(&BalancerRequest { ports: &ports, ..ask(&first, &targets) }).await?.warnings;
    assert!(warnings[0].contains("already serves port 6443"), "{warnings:?}");
    cluster.backend.ensure_service(&BalancerRequest { ports: &[TLS], ..ask(&second, &targets[..1]) }).await?;
    let listeners = async || {
        anyhow::Ok(Vec::from_iter(
            newest(&cloud).await?.listeners.iter().map(|it| (it.port, it.proxy_protocol, it.targets.len())),
        ))
    };
    assert_eq!(listeners().await?, [(6443, false, 2), (80, true, 2), (443, false, 2)]);
    cluster.backend.delete_service(&first).await?;
    assert_eq!(listeners().await?, [(6443, false, 2), (443, false, 2)]);
    cluster.backend.delete_service(&second).await?;
    assert_eq!(cloud.newest("LoadBalancers"), original);

    // As in osc-ccm's `ccm/cloud/loadbalancer.go`.
    let vendors_tags = |service: &str, cluster: &str| json!([{"Key": "OscK8sService", "Value": service}, {"Key": format!("OscK8sClusterID/{cluster}"), "Value": "owned"}]);
    cloud.make("LoadBalancer", balancer("namesakes", 80, vendors_tags("web-4", "two")))?;
    let namesake = service(4, &[("name", "namesakes")]);
    let warnings = cluster.backend.ensure_service(&ask(&namesake, &targets)).await?.warnings;
    assert!(warnings[0].contains("already serves port 80"), "{warnings:?}");

    cloud.console().call("CreateLoadBalancer", balancer("vendors", 80, vendors_tags("web-3", "one")))?;
    let carried_over = service(3, &[("name", "vendors")]);
    assert_eq!(cluster.backend.ensure_service(&ask(&carried_over, &targets)).await?.warnings, [""; 0]);
    assert_eq!(each(cloud.newest("LoadBalancers")["Listeners"].as_array().unwrap(), "/BackendPort"), json!([30_080]));
    cluster.backend.ensure_service(&ask(&first, &targets)).await?;
    cloud.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_load_balancer_with_the_first_releases_tag_stays_ours_and_gets_the_vendors() -> Result<()> {
    let cloud = Cloud::new()?;
    let (cluster, targets) = with_worker(&cloud, json!({})).await?;
    let web = service(1, &[("name", "web")]);
    cluster.backend.ensure_service(&ask(&web, &targets)).await?;
    let released = json!([{"Key": "OscK8sService", "Value": "default/web-1"}]);
    cloud.console().call("CreateLoadBalancerTags", json!({"LoadBalancerNames": ["web"], "Tags": released}))?;

    assert_eq!(cluster.backend.ensure_service(&ask(&web, &targets)).await?.warnings, [""; 0]);
    assert_eq!(super::tag(&cloud.newest("LoadBalancers"), "OscK8sService"), Some("web-1"));
    cluster.backend.delete_service(&web).await?;
    assert_ne!(cloud.newest("LoadBalancers")["LoadBalancerName"], "web");
    cloud.finish(&[&cluster]).await
}
