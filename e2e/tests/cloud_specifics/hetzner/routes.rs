use std::collections::BTreeMap;

use anyhow::Result;
use capstan_cloud::{Error, ErrorKind, Instance, Reach, Route};
use serde_json::json;

use super::{Cluster, PODS, Project, assert_refused, each, network};

async fn route(cluster: &Cluster, routes: &[(&str, &Instance)]) -> capstan_cloud::Result<BTreeMap<String, Error>> {
    let route = |(range, via): &(&str, &Instance)| Route {
        destination: range.parse().unwrap(),
        gateway: via.internal_ip.unwrap(),
    };
    cluster.backend.set_routes(&routes.iter().map(route).collect(), &[PODS.parse().unwrap()]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_shared_network_keeps_the_routes_of_others() -> Result<()> {
    let mut project = Project::new()?;
    let mut shared = network("shared", &["10.0.0.0/24"]);
    shared["routes"] = json!([{"destination": "0.0.0.0/0", "gateway": "10.0.0.200"}]);
    let settings = json!({"network": {"id": project.make("network", shared)?["id"]}});
    let one = project.cluster(json!({"hetzner": settings})).await?;
    let two = project.cluster(json!({"hetzner": settings, "clusterID": "two"})).await?;
    let (a, b, other) =
        (one.machine("a", json!({})).await?, one.machine("b", json!({})).await?, two.machine("a", json!({})).await?);
    let destinations = || each(&project.newest("networks")["routes"], "/destination");

    assert_eq!(route(&two, &[("10.244.9.0/24", &other)]).await?, BTreeMap::new());
    let failures = route(&one, &[("10.244.0.0/24", &a), ("10.244.9.0/24", &b)]).await?;
    assert_eq!((failures.len(), failures["b"].kind), (1, ErrorKind::NotAllowed));
    assert_eq!(destinations(), json!(["0.0.0.0/0", "10.244.9.0/24", "10.244.0.0/24"]));

    // The range moves to another server.
    assert_eq!(route(&one, &[("10.244.0.0/24", &b), ("fd00::/64", &a)]).await?["a"].kind, ErrorKind::Unsupported);
    assert_eq!(project.newest("networks")["routes"][2]["gateway"], b.internal_ip.unwrap().to_string());
    one.backend.delete_cluster().await?;
    assert_eq!(destinations(), json!(["0.0.0.0/0", "10.244.9.0/24"]));

    let calls = project.account.calls().log().len();
    route(&two, &[("10.244.9.0/24", &other)]).await?;
    assert_eq!(project.account.calls().log().len(), calls + 1);
    project.finish(&[&two]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_controller_inside_the_cluster_routes_in_the_network_that_its_secret_names() -> Result<()> {
    let mut project = Project::new()?;
    for name in ["other", "ours"] {
        let id = project.make("network", network(name, &["10.0.0.0/24"]))?["id"].take();
        project.make("server", json!({"name": name, "server_type": "cx23", "image": "debian-13", "networks": [id]}))?;
    }
    let unsure = project.open(json!({}), Reach::Account)?;
    let node = unsure.backend.instances().await?.pop().unwrap();
    assert_refused(route(&unsure, &[("10.244.0.0/24", &node)]).await, ErrorKind::InvalidSpec, "`network`");

    project.credentials.insert("network".into(), "ours".into());
    let cluster = project.open(json!({}), Reach::Account)?;
    assert_eq!(route(&cluster, &[("10.244.0.0/24", &node)]).await?, BTreeMap::new());
    assert_eq!(each(&json!(project.all("networks")), "/routes/0/gateway"), json!([null, "10.0.0.2"]));
    route(&cluster, &[]).await?;
    project.finish(&[]).await
}
