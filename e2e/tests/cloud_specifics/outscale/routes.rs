use std::collections::BTreeSet;

use capstan_cloud::Route;
use capstan_simulators::ClusterSample;

use super::*;

fn pod(node: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 244, node, 5)
}

fn route(node: u8, gateway: Ipv4Addr) -> Route {
    Route { destination: format!("10.244.{node}.0/24").parse().unwrap(), gateway: gateway.into() }
}

async fn set(cluster: &Cluster, routes: &[Route]) -> Result<Vec<String>> {
    let failures = cluster.backend.set_routes(&BTreeSet::from_iter(routes.iter().copied()), &[PODS.parse()?]).await?;
    Ok(failures.into_keys().collect())
}

fn destinations(cloud: &Cloud) -> BTreeSet<String> {
    let tables = cloud.all("RouteTables");
    let routes =
        tables.iter().flat_map(|table| table["Routes"].as_array().unwrap()).filter(|route| route["VmId"].is_string());
    routes.map(|route| route["DestinationIpRange"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn pods_reach_each_other_across_every_route_table() -> Result<()> {
    let cloud = Cloud::new()?;
    let mut cluster = cloud.cluster(json!({})).await?;
    let control = private(&cluster.machine("control", json!({})).await?);
    let worker = private(&cluster.machine("worker", json!({"publicIPv4": true})).await?);
    cloud.settle().await?;
    assert!(!cloud.admits(pod(0), pod(1), 80));
    let routes = [route(0, control), route(1, worker)];
    assert_eq!(set(&cluster, &routes).await?, [""; 0]);
    let writes = cloud.writes();
    cluster.ensure().await?;
    set(&cluster, &routes).await?;
    assert_eq!(cloud.writes(), writes);
    for (from, to) in [(pod(0), pod(1)), (pod(1), pod(0)), (control, pod(1)), (pod(1), control)] {
        assert!(cloud.admits(from, to, 80), "{from} to {to}");
    }

    // A new VM has the old one's address and pod range, so only the route's VM shows that it is stale.
    cluster.backend.delete_instance("control").await?;
    assert_eq!(private(&cluster.machine("control-next", json!({})).await?), control);
    cloud.settle().await?;
    set(&cluster, &routes).await?;
    assert!(cloud.admits(pod(1), pod(0), 80));
    set(&cluster, &[]).await?;
    assert_eq!(destinations(&cloud), BTreeSet::new());
    cloud.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn clusters_in_one_net_leave_each_others_routes_alone() -> Result<()> {
    let mut cloud = Cloud::new()?;
    let settings = cloud.as_user(|cloud| cloud.account.cluster_spec(ClusterSample::BroughtNetwork))?;
    let one = cloud.cluster(json!({"outscale": settings})).await?;
    let two = cloud.cluster(json!({"outscale": settings, "clusterID": "two"})).await?;
    let (first, second) = (one.machine("first", json!({})).await?, two.machine("second", json!({})).await?);
    cloud.settle().await?;
    let outside = json!({
        "RouteTableId": cloud.newest("RouteTables")["RouteTableId"], "DestinationIpRange": "192.168.0.0/24",
        "VmId": vm_id(&second),
    });
    cloud.console().call("CreateRoute", outside)?;

    assert_eq!(set(&one, &[route(0, private(&first))]).await?, [""; 0]);
    assert_eq!(set(&two, &[route(0, private(&second)), route(1, private(&second))]).await?, ["second"]);
    assert_eq!(destinations(&cloud), ["10.244.0.0/24", "10.244.1.0/24", "192.168.0.0/24"].map(String::from).into());
    set(&two, &[]).await?;
    assert_eq!(destinations(&cloud), ["10.244.0.0/24", "192.168.0.0/24"].map(String::from).into());
    cloud.finish(&[&one, &two]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn vms_that_others_made_get_routes_and_load_balancers_from_inside_the_cluster() -> Result<()> {
    let mut cloud = Cloud::new()?;
    let network = cloud.as_user(|cloud| cloud.account.cluster_spec(ClusterSample::BroughtNetwork))?["network"].take();
    let group = cloud
        .make("SecurityGroup", json!({"NetId": network["id"], "SecurityGroupName": "nodes", "Description": "Nodes"}))?;
    // More than fit on a page.
    let vms = json!({
        "ImageId": OWN_IMAGE, "SubnetId": network["subnets"][1]["id"],
        "SecurityGroupIds": [group["SecurityGroupId"]], "MaxVmsCount": 30,
    });
    cloud.make("Vms", vms)?;
    cloud.settle().await?;
    assert_eq!(cloud.open(json!({}), Reach::Cluster)?.backend.instances().await?, []);

    let inside = cloud.open(json!({}), Reach::Account)?;
    let nodes = inside.backend.instances().await?;
    assert_eq!(nodes.len(), 30);
    assert_eq!(set(&inside, &[route(0, private(&nodes[0])), route(1, private(&nodes[29]))]).await?, [""; 0]);
    assert!(cloud.admits(pod(0), pod(1), 80));

    let service = services::service(1, &[]);
    let request = services::ask(&service, &nodes);
    assert_refused(inside.backend.ensure_service(&request).await, ErrorKind::InvalidSpec, "tag one OscK8sRole/service");
    let tags = json!([{"Key": "OscK8sRole/service", "Value": ""}]);
    cloud.console().call("CreateTags", json!({"ResourceIds": [network["subnets"][0]["id"]], "Tags": tags}))?;
    let before = cloud.account.inventory()?;
    inside.backend.ensure_service(&request).await?;
    cloud.settle().await?;
    assert_eq!(cloud.account.world()?.load_balancers[0].listeners[0].targets.len(), 30);
    inside.backend.delete_service(&service).await?;
    cloud.before = before;
    cloud.finish(&[]).await
}
