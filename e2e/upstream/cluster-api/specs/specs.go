package main

import (
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/test/e2e"
	"sigs.k8s.io/cluster-api/test/framework"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var specs = map[string]func(context.Context, run){
	"quick-start":          quickStart(false),
	"quick-start-topology": quickStart(true),
	"md-scale":             deploymentScale,
	"md-remediation":       deploymentRemediation,
	"kcp-remediation":      controlPlaneRemediation,
	"cluster-deletion":     clusterDeletion,
	"clusterclass-changes": classChanges,
	"clusterclass-rollout": classRollout,
	"cluster-upgrade":      clusterUpgrade,
	"node-drain":           nodeDrain,
	"kcp-adoption":         controlPlaneAdoption,
	"kcp-md-rollout":       controlPlaneAndDeploymentRollout,
	"scale":                scale,
}

func given[Input any](input Input) func() Input {
	return func() Input { return input }
}

func quickStart(hasClass bool) func(context.Context, run) {
	return func(ctx context.Context, r run) {
		e2e.QuickStartSpec(ctx, given(e2e.QuickStartSpecInput{
			E2EConfig: r.config, ClusterctlConfigPath: r.clusterctlConfig, BootstrapClusterProxy: r.management,
			ArtifactFolder: r.artifacts, InfrastructureProvider: &r.provider, Flavor: &r.name,
			ControlPlaneWaiters: waiters,
			PostMachinesProvisioned: func(_ framework.ClusterProxy, namespace, cluster string) {
				checkMetadata(ctx, r, namespace, cluster, hasClass)
			},
		}))
	}
}

func deploymentScale(ctx context.Context, r run) {
	e2e.MachineDeploymentScaleSpec(ctx, given(e2e.MachineDeploymentScaleSpecInput{
		E2EConfig: r.config, ClusterctlConfigPath: r.clusterctlConfig, BootstrapClusterProxy: r.management,
		ArtifactFolder: r.artifacts, InfrastructureProvider: &r.provider, Flavor: r.name,
		ControlPlaneWaiters: waiters,
	}))
}

func deploymentRemediation(ctx context.Context, r run) {
	e2e.MachineDeploymentRemediationSpec(ctx, given(e2e.MachineDeploymentRemediationSpecInput{
		E2EConfig: r.config, ClusterctlConfigPath: r.clusterctlConfig, BootstrapClusterProxy: r.management,
		ArtifactFolder: r.artifacts, InfrastructureProvider: &r.provider, Flavor: &r.name,
		ControlPlaneWaiters: waiters,
	}))
}

func controlPlaneRemediation(ctx context.Context, r run) {
	e2e.KCPRemediationSpec(ctx, given(e2e.KCPRemediationSpecInput{
		E2EConfig: r.config, ClusterctlConfigPath: r.clusterctlConfig, BootstrapClusterProxy: r.management,
		ArtifactFolder: r.artifacts, InfrastructureProvider: &r.provider, Flavor: &r.name,
	}))
}

func clusterDeletion(ctx context.Context, r run) {
	e2e.ClusterDeletionSpec(ctx, given(e2e.ClusterDeletionSpecInput{
		E2EConfig: r.config, ClusterctlConfigPath: r.clusterctlConfig, BootstrapClusterProxy: r.management,
		ArtifactFolder: r.artifacts, InfrastructureProvider: &r.provider, Flavor: &r.name,
		ControlPlaneWaiters: waiters,
		ClusterDeletionPhases: []e2e.ClusterDeletionPhase{
			phase("Machine", "MachineDeployment", "MachineSet"),
			phase("Machine", controlPlaneKind),
			phase("CapstanCluster", "CapstanCluster"),
		},
	}))
}

// phase covers the objects of some kinds and the Machines that they own. The spec holds back those of the kind `held`.
func phase(held string, kinds ...string) e2e.ClusterDeletionPhase {
	isCovered := func(owner metav1.OwnerReference) bool { return slices.Contains(kinds, owner.Kind) }
	return e2e.ClusterDeletionPhase{
		ObjectFilter: func(object corev1.ObjectReference, owners []metav1.OwnerReference) bool {
			return slices.Contains(kinds, object.Kind) || object.Kind == "Machine" && slices.ContainsFunc(owners, isCovered)
		},
		BlockingObjectFilter: func(object corev1.ObjectReference, _ []metav1.OwnerReference) bool {
			return object.Kind == held
		},
	}
}

func classChanges(ctx context.Context, r run) {
	verbose := map[string]any{"spec.template.spec.verbosity": int64(2)}
	e2e.ClusterClassChangesSpec(ctx, given(e2e.ClusterClassChangesSpecInput{
		E2EConfig: r.config, ClusterctlConfigPath: r.clusterctlConfig, BootstrapClusterProxy: r.management,
		ArtifactFolder: r.artifacts, InfrastructureProvider: &r.provider, Flavor: r.name,
		ControlPlaneWaiters: waiters,

		// This one changes in place. The rollout spec replaces control-plane machines.
		ModifyControlPlaneFields: map[string]any{"spec.machineTemplate.spec.deletion.nodeDrainTimeoutSeconds": int64(90)},

		ModifyMachineDeploymentBootstrapConfigTemplateFields: verbose,
		ModifyMachineDeploymentInfrastructureMachineTemplateFields: map[string]any{
			"spec.template.spec.podman.imagePullPolicy": "Never",
		},
		ModifyMachinePoolBootstrapConfigTemplateFields: verbose,
		ModifyMachinePoolInfrastructureMachinePoolTemplateFields: map[string]any{
			"spec.template.spec.template.podman.imagePullPolicy": "Never",
		},
	}))
}

func classRollout(ctx context.Context, r run) {
	e2e.ClusterClassRolloutSpec(ctx, given(e2e.ClusterClassRolloutSpecInput{
		E2EConfig: r.config, ClusterctlConfigPath: r.clusterctlConfig, BootstrapClusterProxy: r.management,
		ArtifactFolder: r.artifacts, InfrastructureProvider: &r.provider, Flavor: r.name,
		ControlPlaneWaiters: waiters, FilterMetadataBeforeValidation: withoutOurAnnotations,
	}))
}

// withoutOurAnnotations hides the operators' own records from a spec that compares metadata exactly.
func withoutOurAnnotations(object client.Object) clusterv1.ObjectMeta {
	annotations := maps.Clone(object.GetAnnotations())
	maps.DeleteFunc(annotations, func(key, _ string) bool {
		return strings.HasPrefix(key, "capstan.cluster.x-k8s.io/") ||
			key == clusterv1.PreTerminateDeleteHookAnnotationPrefix+"/capstan-load-balancer"
	})
	return clusterv1.ObjectMeta{Labels: object.GetLabels(), Annotations: annotations}
}

func clusterUpgrade(ctx context.Context, r run) {
	e2e.ClusterUpgradeConformanceSpec(ctx, given(e2e.ClusterUpgradeConformanceSpecInput{
		E2EConfig: r.config, ClusterctlConfigPath: r.clusterctlConfig, BootstrapClusterProxy: r.management,
		ArtifactFolder: r.artifacts, InfrastructureProvider: &r.provider, Flavor: &r.name,
		ControlPlaneWaiters: waiters, WorkerMachineCount: new(int64(1)),
		// The conformance tests pull their images from a registry.
		SkipConformanceTests: true,
	}))
}

func nodeDrain(ctx context.Context, r run) {
	e2e.NodeDrainTimeoutSpec(ctx, given(e2e.NodeDrainTimeoutSpecInput{
		E2EConfig: r.config, ClusterctlConfigPath: r.clusterctlConfig, BootstrapClusterProxy: r.management,
		ArtifactFolder: r.artifacts, InfrastructureProvider: &r.provider, Flavor: &r.name,
		ControlPlaneWaiters: waiters,
	}))
}

// The specs below are for upstream's kinds, and so keep its own waiters.

func controlPlaneAdoption(ctx context.Context, r run) {
	e2e.KCPAdoptionSpec(ctx, given(e2e.KCPAdoptionSpecInput{
		E2EConfig: r.config, ClusterctlConfigPath: r.clusterctlConfig, BootstrapClusterProxy: r.management,
		ArtifactFolder: r.artifacts, InfrastructureProvider: &r.provider, Flavor: &r.name,
	}))
}

func controlPlaneAndDeploymentRollout(ctx context.Context, r run) {
	e2e.KCPAndMachineDeploymentRolloutSpec(ctx, given(e2e.KCPAndMachineDeploymentRolloutSpecInput{
		E2EConfig: r.config, ClusterctlConfigPath: r.clusterctlConfig, BootstrapClusterProxy: r.management,
		ArtifactFolder: r.artifacts, InfrastructureProvider: &r.provider, Flavor: r.name,
	}))
}

func scale(ctx context.Context, r run) {
	// The in-memory class has no variable for it.
	delete(r.config.Variables, e2e.CoreDNSVersionUpgradeTo)
	e2e.ScaleSpec(ctx, given(e2e.ScaleSpecInput{
		E2EConfig: r.config, ClusterctlConfigPath: r.clusterctlConfig, BootstrapClusterProxy: r.management,
		ArtifactFolder: r.artifacts, InfrastructureProvider: &r.provider, Flavor: &r.name,
		WorkerPerMachineDeploymentCount: new(int64(1)), FailFast: true,
	}))
}
