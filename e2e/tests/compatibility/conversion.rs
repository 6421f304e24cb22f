//! Converted charts, trees and modules, built by the tools that users build them with.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use capstan_lab::command::Run;
use capstan_lab::{cmd, tools};

/// Requires that each build gives the same text after the conversion as before it, kinds aside.
fn compare(source: &str, builds: &mut [Command]) -> Result<()> {
    let copy = tempfile::tempdir()?;
    let original = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/compatibility/sources").join(source);
    cmd!("cp", "--recursive", "--no-target-directory", original, copy.path()).run()?;
    let mut build_all = || -> Result<Vec<String>> {
        builds.iter_mut().map(|build| build.current_dir(copy.path()).env("HOME", copy.path()).text()).collect()
    };
    let before = build_all()?;
    let conversion = cmd!(tools::workspace_binary("capstan")?, "convert", "--in-place", copy.path()).output()?;
    assert!(conversion.status.success() && conversion.stderr.is_empty(), "{conversion:?}");

    for (before, after) in before.iter().zip(build_all()?) {
        assert!(before.contains("KubeadmControlPlane") && before.contains("KubeadmConfigTemplate"), "{before}");
        let expected = before.replace("KubeadmCon", "CapstanCon");
        assert_eq!(documents(&after), documents(&expected));
    }
    Ok(())
}

/// Helm and kustomize sort their output by kind.
fn documents(text: &str) -> Vec<&str> {
    let mut documents: Vec<_> = text.split("---\n").map(str::trim).collect();
    documents.sort_unstable();
    documents
}

#[test]
#[ignore = "needs the lab"]
fn a_chart_builds_to_the_same_objects() -> Result<()> {
    let helm = tools::helm()?;
    let plain = cmd!(helm, "template", "shop", ".");
    let other_branches = cmd!(helm, "template", "shop", ".", "--set=legacy=true", "--set=bootstrapKind=null");
    compare("chart", &mut [plain, other_branches])
}

#[test]
#[ignore = "needs the lab"]
fn a_kustomize_tree_builds_to_the_same_objects() -> Result<()> {
    let kustomize = tools::kustomize()?;
    compare("tree", &mut [cmd!(kustomize, "build", "base"), cmd!(kustomize, "build", "overlay")])
}

#[test]
#[ignore = "needs the lab"]
fn a_terraform_module_builds_to_the_same_objects() -> Result<()> {
    compare("terraform", &mut [cmd!(tools::tofu()?, "plan", "-no-color")])
}
