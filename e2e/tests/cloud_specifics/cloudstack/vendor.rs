//! Another's client works against the simulator, so the simulator cannot merely agree with ours.

use anyhow::Result;
use capstan_simulators::cloudstack::ISOLATED_OFFERING;
use capstan_simulators::vendor;
use serde_json::{Value, json};

use super::Cloud;

#[test]
#[ignore = "needs the lab"]
fn the_python_client_builds_and_removes_a_deployment() -> Result<()> {
    let cloud = Cloud::new()?;
    cloud.simulator().configure(|settings| settings.role = None);
    let mut environment = cloud.account.credentials();
    environment.extend(cloud.account.template_variables());
    environment.insert("network-offering".into(), ISOLATED_OFFERING.into());
    let seen: Value = serde_json::from_str(&vendor::run(&["cs==5.2.0"], include_str!("vendor.py"), &environment)?)?;
    let expected = json!({
        "states": ["Running", "Running", "Running"],
        "paged": 3,
        "outside the project": {},
        "tagged": 1,
        "members": 2,
        "opened": 80,
        "errors": {
            "wrong secret": 401,
            "expired": 401,
            "large page": 431,
            "same name": 431,
            "same port": 537,
            "network in use": 530,
        },
    });
    assert_eq!(seen, expected);
    cloud.require_only(&[])
}
