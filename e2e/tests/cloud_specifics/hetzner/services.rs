use std::collections::BTreeSet;

use anyhow::Result;
use capstan_api::infrastructure::Protocol;
use capstan_cloud::{Balancer, BalancerRequest, ErrorKind, Ingress, Instance, Reach, ServicePort, ServiceRef};
use capstan_simulators::calls::{Fault, When};
use serde_json::{Value, json};

use super::{Cluster, Project, assert_refused, each};

pub const WEB: [ServicePort; 1] = [tcp(80)];

const fn tcp(port: u16) -> ServicePort {
    ServicePort { protocol: Protocol::Tcp, port, node_port: 30000 + port }
}

pub fn service(number: u8, annotations: &[(&str, &str)]) -> ServiceRef {
    let annotation = |(name, value): &(&str, &str)| (format!("load-balancer.hetzner.cloud/{name}"), value.to_string());
    ServiceRef {
        uid: format!("{number:08}-0000-4000-8000-000000000000"),
        annotations: annotations.iter().map(annotation).collect(),
        ..ServiceRef::default()
    }
}

pub fn asking<'a>(service: &'a ServiceRef, ports: &'a [ServicePort], targets: &'a [Instance]) -> BalancerRequest<'a> {
    BalancerRequest {
        service,
        ports,
        targets,
        source_ranges: &[],
        health_check_port: None,
        address: None,
        client_affinity: false,
    }
}

/// Ensures a Service twice, and requires that the second time only reads.
pub async fn settle(project: &Project, cluster: &Cluster, request: BalancerRequest<'_>) -> Result<(Balancer, Value)> {
    let first = cluster.backend.ensure_service(&request).await?;
    let writes = project.writes();
    assert_eq!((cluster.backend.ensure_service(&request).await?, project.writes()), (first.clone(), writes));
    Ok((first, project.newest("load_balancers")))
}

#[track_caller]
pub fn assert_warns(balancer: &Balancer, words: &[&str]) {
    let has_all = words.iter().all(|word| balancer.warnings.iter().any(|warning| warning.contains(word)));
    assert!(has_all && balancer.warnings.len() == words.len(), "expected {words:?}: {:?}", balancer.warnings);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn each_annotation_has_its_effect_and_can_be_taken_back() -> Result<()> {
    let mut project = Project::new()?;
    let cluster = project.cluster(json!({})).await?;
    let nodes = [cluster.machine("a", json!({})).await?];
    let labels = json!({"capstan.cluster.x-k8s.io/cluster-id": "one"});
    let certificate = json!({"name": "site", "certificate": "PEM", "private_key": "PEM", "labels": labels});
    let certificate = project.make("certificate", certificate)?["id"].take();

    let plain = service(1, &[]);
    let (result, made) = settle(&project, &cluster, asking(&plain, &WEB, &nodes)).await?;
    let addresses = ["/public_net/ipv4/ip", "/public_net/ipv6/ip", "/private_net/0/ip"];
    let [ipv4, ipv6, private] = addresses.map(|at| made.pointer(at).unwrap().as_str().unwrap().parse().unwrap());
    assert_eq!(result, Balancer { ingress: [ipv4, ipv6, private].map(Ingress::Address).into(), warnings: vec![] });
    assert_eq!(made["name"], "a0000000100004000800000000000000");
    assert_eq!(each(&made["targets"], "/use_private_ip"), json!([true]));

    let https = [("protocol", "https"), ("http-certificates", "site"), ("http-redirect-http", "true")];
    let sticky = [
        ("protocol", "HTTP"),
        ("http-sticky-sessions", "1"),
        ("http-cookie-name", "k"),
        ("http-cookie-lifetime", "1h"),
    ];
    let check = [
        ("health-check-protocol", "https"),
        ("health-check-port", "8443"),
        ("health-check-interval", "1m"),
        ("health-check-timeout", "7s"),
        ("health-check-retries", "1"),
        ("health-check-http-path", "/up"),
        ("health-check-http-domain", "example.com"),
        ("http-status-codes", "200, 204"),
    ];
    let checked = json!({"protocol": "http", "port": 8443, "interval": 60, "timeout": 7, "retries": 1, "http": {
        "domain": "example.com", "path": "/up", "response": "", "status_codes": ["200", "204"], "tls": true,
    }});
    let http = |certificates, cookie, lifetime, redirect, sticky| {
        json!({
            "certificates": certificates, "cookie_name": cookie, "cookie_lifetime": lifetime,
            "redirect_http": redirect, "sticky_sessions": sticky,
        })
    };
    let cases: [(&[_], _, _); 8] = [
        (&[("name", "web")], "/name", json!("web")),
        (&[("type", "lb21")], "/load_balancer_type/name", json!("lb21")),
        (&[("algorithm-type", "least_connections")], "/algorithm/type", json!("least_connections")),
        (&[("uses-proxyprotocol", "true")], "/services/0/proxyprotocol", json!(true)),
        (&[("disable-public-network", "true")], "/public_net/enabled", json!(false)),
        (&check, "/services/0/health_check", checked),
        (&sticky, "/services/0/http", http(json!([]), "k", 3600, false, true)),
        (&https, "/services/0/http", http(json!([certificate]), "HCLBSTICKY", 300, true, false)),
    ];
    for (annotations, pointer, expected) in cases {
        let (result, now) = settle(&project, &cluster, asking(&service(1, annotations), &WEB, &nodes)).await?;
        assert_eq!((now.pointer(pointer), &now["id"]), (Some(&expected), &made["id"]), "{annotations:?}");
        assert_warns(&result, &[]);
    }
    let (_, now) = settle(&project, &cluster, asking(&plain, &WEB, &nodes)).await?;
    assert_eq!((&now["services"], &now["public_net"]), (&made["services"], &made["public_net"]));

    let cases: [(&[_], Vec<_>); 4] = [
        (&[("hostname", "web.example.com")], vec![Ingress::Hostname("web.example.com".into())]),
        (&[("ipv6-disabled", "true"), ("disable-private-ingress", "true")], vec![Ingress::Address(ipv4)]),
        (&[("uses-proxyprotocol", "true")], [ipv4, ipv6, private].map(Ingress::ProxiedAddress).into()),
        (&[("disable-public-network", "true")], vec![Ingress::Address(private)]),
    ];
    for (annotations, expected) in cases {
        assert_eq!(
            settle(&project, &cluster, asking(&service(1, annotations), &WEB, &nodes)).await?.0.ingress,
            expected
        );
    }

    let placed = service(2, &[("location", "hel1"), ("private-ipv4", "10.0.0.99"), ("disable-public-network", "true")]);
    let local = BalancerRequest { health_check_port: Some(31999), ..asking(&placed, &WEB, &nodes) };
    let (result, made) = settle(&project, &cluster, local).await?;
    assert_eq!(
        (result.ingress, &made["location"]["name"]),
        (vec![Ingress::Address("10.0.0.99".parse()?)], &json!("hel1"))
    );
    let check = &made["services"][0]["health_check"];
    assert_eq!((&check["port"], &check["http"]["path"]), (&json!(31999), &json!("/healthz")));
    assert_eq!(cluster.backend.service_uids().await?, BTreeSet::from([plain.uid.clone(), placed.uid]));
    cluster.backend.delete_service(&plain).await?;
    assert_eq!(project.all("load_balancers").len(), 2);
    project.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn what_cannot_be_done_is_said() -> Result<()> {
    let mut project = Project::new()?;
    let cluster = project.cluster(json!({})).await?;
    project.make("certificate", json!({"name": "theirs", "certificate": "PEM", "private_key": "PEM"}))?;
    let writes = project.writes();
    let cases: [(&[_], _, _); 5] = [
        (&[("uses-proxyprotocol", "maybe")], ErrorKind::InvalidSpec, "uses-proxyprotocol"),
        (&[("health-check-interval", "soon")], ErrorKind::InvalidSpec, "health-check-interval"),
        (&[("protocol", "https"), ("certificate-type", "managed")], ErrorKind::InvalidSpec, "certificate-domains"),
        (&[("protocol", "https"), ("http-certificates", "theirs")], ErrorKind::NotAllowed, "theirs"),
        (&[("name", "capstan-one")], ErrorKind::NotAllowed, "allowedLoadBalancers"),
    ];
    for (annotations, kind, words) in cases {
        assert_refused(cluster.backend.ensure_service(&asking(&service(1, annotations), &WEB, &[])).await, kind, words);
    }
    assert_eq!(project.writes(), writes);

    let gone = Instance { provider_id: "hcloud://7".into(), ..Instance::default() };
    let nodes = [gone, cluster.machine("a", json!({})).await?];
    cluster.backend.ensure_service(&asking(&service(1, &[]), &[tcp(81)], &[])).await?;
    let annotations =
        [("location", "hel1"), ("private-ipv4", "10.0.0.99"), ("use-private-ip", "false"), ("ipv4-rdns", "a.b")];
    let (demanding, ports) = (service(1, &annotations), [tcp(80), ServicePort { protocol: Protocol::Udp, ..tcp(53) }]);
    let request = BalancerRequest {
        address: "192.0.2.1".parse().ok(),
        client_affinity: true,
        ..asking(&demanding, &ports, &nodes)
    };
    let words = [
        "stays in fsn1",
        "private address",
        "use-private-ip",
        "ipv4-rdns",
        "UDP port 53",
        "loadBalancerIP",
        "sessionAffinity",
        "server 7",
    ];
    assert_warns(&cluster.backend.ensure_service(&request).await?, &words);
    let made = project.newest("load_balancers");
    assert_eq!(
        (each(&made["services"], "/listen_port"), each(&made["targets"], "/type")),
        (json!([80]), json!(["server"]))
    );

    let restricted = BalancerRequest { source_ranges: &["192.0.2.0/24".parse()?], ..request };
    assert_refused(cluster.backend.ensure_service(&restricted).await, ErrorKind::Unsupported, "source ranges");
    assert_eq!(project.newest("load_balancers")["services"], json!([]));
    project.finish(&[&cluster]).await
}

fn theirs(project: &mut Project, labels: Value) -> Result<Value> {
    let server = project.make("server", json!({"name": "theirs", "server_type": "cx23", "image": "debian-13"}))?;
    let balancer = json!({
        "name": "theirs", "load_balancer_type": "lb11", "location": "fsn1", "labels": labels,
        "services": [{"protocol": "tcp", "listen_port": 6443, "destination_port": 6443}],
        "targets": [{"type": "server", "server": {"id": server["id"]}}],
    });
    project.make("load_balancer", balancer)?;
    Ok(project.newest("load_balancers"))
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn an_adopted_load_balancer_ends_as_it_began() -> Result<()> {
    let mut project = Project::new()?;
    let spec = json!({"cloudControllers": {"allowedLoadBalancers": ["theirs"]}});
    let cluster = project.cluster(spec.clone()).await?;
    let (before, nodes) = (theirs(&mut project, json!({"team": "a"}))?, [cluster.machine("a", json!({})).await?]);
    let (first, second) = (service(1, &[("name", "theirs"), ("type", "lb31")]), service(2, &[("name", "theirs")]));
    let (result, _) = settle(&project, &cluster, asking(&first, &[tcp(80), tcp(6443)], &nodes)).await?;
    assert_warns(&result, &["port 6443", "keeps its type"]);
    assert_refused(
        cluster.backend.ensure_service(&asking(&second, &WEB, &nodes)).await,
        ErrorKind::NameTaken,
        "port 80",
    );
    let (_, now) = settle(&project, &cluster, asking(&second, &[tcp(443)], &nodes)).await?;
    assert_eq!(each(&now["services"], "/destination_port"), json!([6443, 30080, 30443]));

    let mut other = spec;
    other["clusterID"] = json!("two");
    let outcome = project.open(other, Reach::Cluster)?.backend.ensure_service(&asking(&second, &[tcp(81)], &[])).await;
    assert_refused(outcome, ErrorKind::NotAllowed, "another cluster's");

    cluster.backend.delete_service(&ServiceRef { uid: first.uid, ..ServiceRef::default() }).await?;
    let now = project.newest("load_balancers");
    assert_eq!(
        (each(&now["services"], "/listen_port"), each(&now["targets"], "/use_private_ip")),
        (json!([6443, 443]), json!([false, true]))
    );
    cluster.backend.delete_service(&second).await?;
    assert_eq!(project.newest("load_balancers"), before);

    // Whichever reply is lost, all that was added is known and can be taken back.
    for write in 1..=4 {
        project.account.calls().inject(When::NthWrite(write), Fault::LoseReply);
        let _ = cluster.backend.ensure_service(&asking(&second, &WEB, &nodes)).await;
        project.account.calls().clear();
        assert_eq!(cluster.backend.service_uids().await?, BTreeSet::from([second.uid.clone()]));
        cluster.backend.delete_service(&second).await?;
        assert_eq!(project.newest("load_balancers"), before, "after write {write}");
    }
    settle(&project, &cluster, asking(&second, &WEB, &nodes)).await?;
    project.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_vendors_load_balancer_carries_over_and_a_protected_one_stays() -> Result<()> {
    let mut project = Project::new()?;
    let web = service(1, &[("network-zone", "eu-central")]);
    let id = theirs(&mut project, json!({"hcloud-ccm/service-uid": web.uid}))?["id"].take();
    let cluster = project.open(json!({}), Reach::Account)?;
    let nodes = cluster.backend.instances().await?;
    let (_, now) = settle(&project, &cluster, asking(&web, &WEB, &nodes)).await?;
    assert_eq!((&now["id"], each(&now["services"], "/listen_port")), (&id, json!([80])));
    assert_eq!(each(&now["targets"], "/use_private_ip"), json!([false]));

    project.console().call(
        "POST",
        &format!("load_balancers/{id}/actions/change_protection"),
        json!({"delete": true}),
    )?;
    cluster.backend.delete_service(&web).await?;
    let now = project.newest("load_balancers");
    assert_eq!([&now["services"], &now["targets"], &now["labels"]], [&json!([]), &json!([]), &json!({})]);

    let (_, made) = settle(&project, &cluster, asking(&web, &WEB, &nodes)).await?;
    assert_eq!((made["id"] != id, &made["location"]["name"]), (true, &json!("fsn1")));
    project.check_calls()
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_vendors_load_balancer_stays_private_and_proxied_until_an_annotation_says_otherwise() -> Result<()> {
    let mut project = Project::new()?;
    let nodes = [project.cluster(json!({})).await?.machine("a", json!({})).await?];
    let web = service(1, &[]);
    // As hcloud-ccm makes it under `HCLOUD_LOAD_BALANCERS_DISABLE_PUBLIC_NETWORK` and `_USES_PROXYPROTOCOL`.
    let vendors = json!({
        "name": "theirs", "load_balancer_type": "lb11", "location": "fsn1",
        "labels": {"hcloud-ccm/service-uid": web.uid},
        "network": project.newest("networks")["id"], "public_interface": false,
        "services": [{"protocol": "tcp", "listen_port": 80, "destination_port": 30080, "proxyprotocol": true}],
    });
    project.make("load_balancer", vendors)?;
    let cluster = project.open(json!({}), Reach::Account)?;
    let state =
        |balancer: &Value| json!([balancer["public_net"]["enabled"], each(&balancer["services"], "/proxyprotocol")]);

    let (result, now) = settle(&project, &cluster, asking(&web, &[tcp(80), tcp(443)], &nodes)).await?;
    assert_eq!(state(&now), json!([false, [true, true]]));
    assert_eq!(result.ingress, [Ingress::ProxiedAddress(now["private_net"][0]["ip"].as_str().unwrap().parse()?)]);

    // A time with no listener must not make it forget.
    let restricted = BalancerRequest { source_ranges: &["192.0.2.0/24".parse()?], ..asking(&web, &WEB, &nodes) };
    assert_refused(cluster.backend.ensure_service(&restricted).await, ErrorKind::Unsupported, "source ranges");
    assert_eq!(state(&settle(&project, &cluster, asking(&web, &WEB, &nodes)).await?.1), json!([false, [true]]));

    let opened = service(1, &[("disable-public-network", "false"), ("uses-proxyprotocol", "false")]);
    let (_, now) = settle(&project, &cluster, asking(&opened, &WEB, &nodes)).await?;
    assert_eq!(state(&now), json!([true, [false]]));
    project.check_calls()
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_full_load_balancer_serves_the_nodes_that_fit_and_says_so() -> Result<()> {
    let mut project = Project::new()?;
    for number in 0..26 {
        project.make("server", json!({"name": format!("n{number}"), "server_type": "cx23", "image": "debian-13"}))?;
    }
    let cluster = project.open(json!({}), Reach::Account)?;
    let nodes = cluster.backend.instances().await?;
    let result = cluster.backend.ensure_service(&asking(&service(1, &[]), &WEB, &nodes)).await?;
    assert_warns(&result, &["a larger type"]);
    assert_eq!(project.newest("load_balancers")["targets"].as_array().unwrap().len(), 25);
    project.check_calls()
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_clusters_defaults_apply_where_no_annotation_speaks() -> Result<()> {
    let project = Project::new()?;
    let defaults =
        json!({"location": "hel1", "type": "lb21", "disable-public-network": "true", "uses-proxyprotocol": "true"});
    let cluster = project.cluster(json!({"hetzner": {"serviceDefaults": defaults}})).await?;
    let state = |balancer: &Value| {
        let pointers =
            ["/location/name", "/load_balancer_type/name", "/public_net/enabled", "/services/0/proxyprotocol"];
        json!(pointers.map(|pointer| balancer.pointer(pointer)))
    };
    let (result, made) = settle(&project, &cluster, asking(&service(1, &[]), &WEB, &[])).await?;
    assert_eq!(state(&made), json!(["hel1", "lb21", false, true]));
    assert_warns(&result, &[]);

    let own = service(2, &[("network-zone", "eu-central"), ("type", ""), ("disable-public-network", "false")]);
    let (result, made) = settle(&project, &cluster, asking(&own, &WEB, &[])).await?;
    assert_eq!(state(&made), json!(["fsn1", "lb21", true, true]));
    assert_warns(&result, &[]);
    project.finish(&[&cluster]).await
}
