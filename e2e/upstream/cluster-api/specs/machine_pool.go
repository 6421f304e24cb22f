//go:build e2e

package main

import (
	"context"

	"sigs.k8s.io/cluster-api/test/e2e"
)

// Upstream keeps this one spec behind the build tag.
func init() {
	specs["machine-pool"] = machinePool
}

func machinePool(ctx context.Context, r run) {
	e2e.MachinePoolSpec(ctx, given(e2e.MachinePoolInput{
		E2EConfig: r.config, ClusterctlConfigPath: r.clusterctlConfig, BootstrapClusterProxy: r.management,
		ArtifactFolder: r.artifacts, InfrastructureProvider: &r.provider, Flavor: &r.name,
		ControlPlaneWaiters: waiters,
	}))
}
