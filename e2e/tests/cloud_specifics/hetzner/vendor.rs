use anyhow::Result;
use capstan_simulators::vendor;

use super::Project;

#[tokio::test]
#[ignore = "needs the lab"]
async fn hetzners_own_client_works_against_the_simulator() -> Result<()> {
    let project = Project::new()?;
    let output = vendor::run(&["hcloud==2.27.0"], include_str!("vendor.py"), &project.credentials)?;
    assert_eq!(output.trim(), "done");
    project.finish(&[]).await
}
