package main

import (
	"context"

	"github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	"sigs.k8s.io/cluster-api/test/framework"
	"sigs.k8s.io/cluster-api/test/framework/clusterctl"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const controlPlaneKind = "CapstanControlPlane"

type (
	applyInput  = clusterctl.ApplyCustomClusterTemplateAndWaitInput
	applyResult = clusterctl.ApplyCustomClusterTemplateAndWaitResult
)

// waiters replace upstream's, which look for a KubeadmControlPlane.
var waiters = clusterctl.ControlPlaneWaiters{
	WaitForControlPlaneInitialized: func(ctx context.Context, input applyInput, result *applyResult) {
		awaitControlPlane(ctx, input, result, func(g gomega.Gomega, found *controlplanev1.KubeadmControlPlane) {
			g.Expect(ptr.Deref(found.Status.Initialization.ControlPlaneInitialized, false)).To(gomega.BeTrue())
		})
	},
	WaitForControlPlaneMachinesReady: func(ctx context.Context, input applyInput, result *applyResult) {
		awaitControlPlane(ctx, input, result, func(g gomega.Gomega, found *controlplanev1.KubeadmControlPlane) {
			status := found.Status
			counts := []*int32{status.Replicas, status.UpToDateReplicas, status.ReadyReplicas, status.AvailableReplicas}
			g.Expect(counts).To(gomega.HaveEach(gomega.Equal(found.Spec.Replicas)))
		})
		framework.AssertControlPlaneFailureDomains(ctx, framework.AssertControlPlaneFailureDomainsInput{
			Lister: input.ClusterProxy.GetClient(), Cluster: result.Cluster,
		})
	},
}

// awaitControlPlane reads ours into upstream's type, whose fields it shares, until `check` passes.
func awaitControlPlane(
	ctx context.Context, input applyInput, result *applyResult,
	check func(gomega.Gomega, *controlplanev1.KubeadmControlPlane),
) {
	key := client.ObjectKey{Namespace: input.Namespace, Name: result.Cluster.Spec.ControlPlaneRef.Name}
	gomega.Eventually(func(g gomega.Gomega) {
		ours := &unstructured.Unstructured{}
		ours.SetGroupVersionKind(controlplanev1.GroupVersion.WithKind(controlPlaneKind))
		g.Expect(input.ClusterProxy.GetClient().Get(ctx, key, ours)).To(gomega.Succeed())
		result.ControlPlane = &controlplanev1.KubeadmControlPlane{}
		g.Expect(runtime.DefaultUnstructuredConverter.FromUnstructured(ours.Object, result.ControlPlane)).To(gomega.Succeed())
		check(g, result.ControlPlane)
	}, input.WaitForControlPlaneIntervals...).Should(gomega.Succeed(), func() string {
		return framework.PrettyPrint(result.ControlPlane)
	})
}
