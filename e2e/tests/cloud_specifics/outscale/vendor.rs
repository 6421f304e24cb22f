use capstan_simulators::{strings, vendor};

use super::*;

#[tokio::test]
#[ignore = "needs the lab"]
async fn outscales_own_client_works_against_the_simulator() -> Result<()> {
    let cloud = Cloud::new()?;
    cloud.console().allow_everything();
    let credentials = cloud.account.credentials();
    let names = [
        ("OSC_ACCESS_KEY", "access-key"),
        ("OSC_SECRET_KEY", "secret-key"),
        ("OSC_REGION", "region"),
        ("OSC_ENDPOINT_API", "url"),
    ];
    let environment = strings(names.map(|(variable, key)| (variable, credentials[key].as_str())));
    assert_eq!(vendor::run(&["osc-sdk-python==0.42.0"], include_str!("vendor.py"), &environment)?.trim(), "done");
    cloud.finish(&[]).await
}
