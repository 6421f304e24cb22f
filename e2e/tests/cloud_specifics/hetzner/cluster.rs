use std::collections::BTreeSet;

use anyhow::Result;
use capstan_api::capi::ApiEndpoint;
use capstan_cloud::{ErrorKind, Reach};
use serde_json::json;

use super::{Project, assert_refused, each, network};

#[tokio::test]
#[ignore = "needs the lab"]
async fn each_setting_reaches_the_cloud_and_a_sound_cluster_is_only_read() -> Result<()> {
    let project = Project::new()?;
    let mut minimal = project.cluster(json!({"failureDomains": [{"name": "nbg1"}, {"name": "hel1"}]})).await?;
    let (balancer, made) = (project.newest("load_balancers"), project.newest("networks"));
    assert_eq!(minimal.endpoint.as_ref().unwrap().host, balancer["public_net"]["ipv4"]["ip"]);
    assert_eq!(balancer["location"]["name"], "nbg1");
    assert_eq!(
        (&made["ip_range"], each(&made["subnets"], "/ip_range")),
        (&json!("10.0.0.0/8"), json!(["10.0.0.0/24"]))
    );
    assert_eq!(project.newest("firewalls")["rules"], json!([]));
    let calls = project.account.calls().log().len();
    minimal.ensure().await?;
    assert_eq!(project.account.calls().log().len(), calls + 3);

    let mut spec = json!({"clusterID": "two", "hetzner": {
        "location": "ash",
        "network": {"cidr": "172.16.0.0/16", "subnet": "172.16.8.0/22"},
        "loadBalancer": {"internal": true, "port": 443},
        "firewallRules": [{"protocol": "ICMP", "sourceRanges": ["::/0", "192.0.2.0/24"]}],
    }});
    let first = project.cluster(spec.clone()).await?;
    assert_eq!(first.endpoint, Some(ApiEndpoint { host: "172.16.8.1".into(), port: 443 }));
    assert_eq!(each(&project.newest("networks")["subnets"], "/network_zone"), json!(["us-east"]));
    let balancer = project.newest("load_balancers");
    assert_eq!(balancer["public_net"]["enabled"], false);
    assert_eq!(each(&balancer["services"], "/destination_port"), json!([6444]));

    spec["hetzner"]["loadBalancer"]["type"] = json!("lb21");
    spec["hetzner"]["loadBalancer"]["algorithm"] = json!("LeastConnections");
    let rule =
        json!({"protocol": "UDP", "port": 500, "endPort": 510, "sourceRanges": ["192.0.2.0/24"], "description": "VPN"});
    spec["hetzner"]["firewallRules"].as_array_mut().unwrap().push(rule);
    let mut changed = project.open(spec, Reach::Cluster)?;
    changed.endpoint.clone_from(&first.endpoint);
    changed.ensure().await?;
    let (balancer, rules) = (project.newest("load_balancers"), project.newest("firewalls")["rules"].take());
    assert_eq!(balancer["load_balancer_type"]["name"], "lb21");
    assert_eq!(balancer["algorithm"]["type"], "least_connections");
    assert_eq!((each(&rules, "/protocol"), each(&rules, "/port")), (json!(["icmp", "udp"]), json!([null, "500-510"])));
    assert_eq!((&rules[1]["source_ips"], &rules[1]["description"]), (&json!(["192.0.2.0/24"]), &json!("VPN")));
    let writes = project.writes();
    changed.ensure().await?;
    assert_eq!(project.writes(), writes);
    project.finish(&[&minimal, &changed]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn with_a_supplied_endpoint_the_firewall_opens_the_api_port() -> Result<()> {
    let project = Project::new()?;
    let mut last = None;
    for (ranges, expected) in
        [(json!(null), json!(["0.0.0.0/0", "::/0"])), (json!(["192.0.2.0/24"]), json!(["192.0.2.0/24"]))]
    {
        let spec = json!({"hetzner": {"loadBalancer": {"enabled": false}, "allowedAPIRanges": ranges}});
        let cluster = last.insert(project.open(spec, Reach::Cluster)?);
        cluster.endpoint = Some(ApiEndpoint { host: "api.example.com".into(), port: 443 });
        cluster.ensure().await?;
        let rules = project.newest("firewalls")["rules"].take();
        assert_eq!((each(&rules, "/port"), each(&rules, "/source_ips")), (json!(["6444"]), json!([expected])));
    }
    assert!(project.all("load_balancers").is_empty());
    project.finish(&[&last.unwrap()]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_spec_that_cannot_work_creates_nothing() -> Result<()> {
    let mut project = Project::new()?;
    let id = project.make("network", network("mine", &["10.1.0.0/24"]))?["id"].take();
    for (spec, words) in [
        (json!({"hetzner": {"location": "ber1"}}), "no location \"ber1\""),
        (json!({"failureDomains": [{"name": "fsn1"}, {"name": "ash"}]}), "different network zones"),
        (json!({"hetzner": {"network": {"id": 7}}}), "no network with the ID 7"),
        (json!({"hetzner": {"network": {"id": id, "subnet": "10.2.0.0/24"}}}), "no subnet 10.2.0.0/24"),
        (json!({"hetzner": {"network": {"id": id}, "location": "sin"}}), "no subnet in ap-southeast"),
        (json!({"hetzner": {"network": {"subnet": "10.244.1.0/24"}}}), "overlaps the subnet"),
        (
            json!({"hetzner": {"network": {"cidr": "10.0.0.0/16"}}, "cloudControllers": {"route": true}}),
            "must lie within",
        ),
    ] {
        assert_refused(project.open(spec, Reach::Cluster)?.ensure().await, ErrorKind::InvalidSpec, words);
    }
    let mut cluster = project.open(json!({"hetzner": {"loadBalancer": {"type": "lb99"}}}), Reach::Cluster)?;
    assert_refused(cluster.ensure().await, ErrorKind::TypeUnavailable, "lb99");
    assert_eq!(project.writes(), 0);

    project.make("network", network("capstan-one", &[]))?;
    let mut cluster = project.open(json!({}), Reach::Cluster)?;
    assert_refused(cluster.ensure().await, ErrorKind::NameTaken, "capstan-one");
    project.credentials.insert("token".into(), project.console().read_only_token());
    let mut read_only = project.open(json!({"clusterID": "two"}), Reach::Cluster)?;
    assert_refused(read_only.ensure().await, ErrorKind::Denied, "token_readonly");
    project.finish(&[&cluster, &read_only]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_brought_networks_chosen_subnet_holds_everything() -> Result<()> {
    let mut project = Project::new()?;
    let id = project.make("network", network("mine", &["10.1.0.0/24", "10.2.0.0/24"]))?["id"].take();
    let settings = json!({"network": {"id": id, "subnet": "10.1.0.0/24"}, "loadBalancer": {"internal": true}});
    let mut cluster = project.cluster(json!({"hetzner": settings})).await?;
    assert_eq!(cluster.endpoint.as_ref().unwrap().host, "10.1.0.1");
    assert_eq!(project.newest("load_balancers")["public_net"]["enabled"], false);
    assert_eq!(cluster.machine("a", json!({})).await?.internal_ip, "10.1.0.2".parse().ok());

    let detach = format!("load_balancers/{}/actions/detach_from_network", project.newest("load_balancers")["id"]);
    project.console().call("POST", &detach, json!({"network": id}))?;
    cluster.ensure().await?;
    assert_eq!(each(&project.newest("load_balancers")["private_net"], "/ip"), json!(["10.1.0.1"]));
    project.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn an_api_server_leaves_the_endpoint_only_once_another_is_healthy() -> Result<()> {
    let project = Project::new()?;
    let cluster = project.cluster(json!({})).await?;
    let targets = || project.newest("load_balancers")["targets"].as_array().unwrap().len();
    cluster.machine("control-old", json!({})).await?;
    cluster.machine("worker", json!({})).await?;
    cluster.backend.sync_endpoint(6444, &BTreeSet::new()).await?;
    assert_eq!(targets(), 1);

    let (new, leaving) = (cluster.machine("control-new", json!({})).await?, BTreeSet::from(["control-old".to_owned()]));
    project.console().set_sick(&new.provider_id, true)?;
    for _ in 0..2 {
        assert_eq!((cluster.backend.sync_endpoint(6444, &leaving).await?, targets()), (leaving.clone(), 2));
    }
    project.console().set_sick(&new.provider_id, false)?;
    assert_eq!((cluster.backend.sync_endpoint(6444, &leaving).await?, targets()), (BTreeSet::new(), 1));
    assert_eq!(project.newest("load_balancers")["targets"][0]["server"]["id"], project.newest("servers")["id"]);
    project.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_projects_last_requests_are_kept_for_deletions() -> Result<()> {
    let mut project = Project::new()?;
    project.credentials.remove("request-burst");
    project.credentials.insert("requests-per-hour".into(), "600".into());
    let cluster = project.open(json!({}), Reach::Cluster)?;
    project.console().leave_requests(20);
    cluster.backend.instances().await?;
    let outcomes = futures::future::join_all((0..10).map(|_| cluster.backend.instances())).await;
    let held_back = outcomes.iter().flat_map(|it| it.as_ref().err()).filter(|it| it.kind == ErrorKind::Throttled);
    assert!(held_back.count() >= 5, "{outcomes:?}");
    capstan_cloud::urgently(cluster.backend.delete_cluster()).await?;
    assert_eq!(project.account.calls().count(|call| call.status == Some(429)), 0);
    Ok(())
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn new_rules_are_awaited_on_more_servers_than_one_call_can_ask_about() -> Result<()> {
    let project = Project::new()?;
    let cluster = project.cluster(json!({})).await?;
    for number in 0..30 {
        let labels = json!({"capstan.cluster.x-k8s.io/cluster-id": "one"});
        let server =
            json!({"name": format!("n{number}"), "server_type": "cx23", "image": "debian-13", "labels": labels});
        project.console().call("POST", "servers", server)?;
    }
    project.cluster(json!({"hetzner": {"firewallRules": [{"port": 22, "sourceRanges": ["192.0.2.0/24"]}]}})).await?;
    assert_eq!(each(&project.newest("firewalls")["rules"], "/port"), json!(["22"]));
    project.finish(&[&cluster]).await
}
