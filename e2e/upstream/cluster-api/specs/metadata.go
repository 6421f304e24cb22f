package main

import (
	"context"
	"slices"
	"strings"

	"github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	clusterctlcluster "sigs.k8s.io/cluster-api/cmd/clusterctl/client/cluster"
	"sigs.k8s.io/cluster-api/test/framework"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const credentials = "podman-credentials"

type (
	ownerCheck      = func(types.NamespacedName, []metav1.OwnerReference) error
	finalizerChecks = map[string]func(types.NamespacedName) []string
)

// checkMetadata runs the checks that upstream adds to its own quick start.
func checkMetadata(ctx context.Context, r run, namespace, cluster string, hasClass bool) {
	objects := clusterctlcluster.FilterClusterObjectsWithNameFilter(cluster)
	owners := ownerChecks(hasClass)
	framework.ValidateOwnerReferencesResilience(ctx, r.management, namespace, cluster, objects, owners)
	framework.ValidateOwnerReferencesOnUpdate(ctx, r.management, namespace, cluster, objects, owners)

	core := framework.CoreFinalizersAssertionWithLegacyClusters
	if hasClass {
		core = framework.CoreFinalizersAssertionWithClassyClusters
	}
	framework.ValidateFinalizersResilience(ctx, r.management, namespace, cluster, objects,
		core, framework.ExpFinalizersAssertion, ourFinalizers(clusterID(ctx, r, namespace)))

	// A pool's bootstrap data changes with its token. Upstream makes the same exception, by its own kind.
	settled := func(object unstructured.Unstructured) bool {
		return objects(object) && !(object.GetKind() == "Secret" && strings.HasPrefix(object.GetName(), cluster+"-mp-0-"))
	}
	framework.ValidateResourceVersionStable(ctx, framework.ValidateResourceVersionStableInput{
		ClusterProxy: r.management, Namespace: namespace, OwnerGraphFilterFunction: settled,
		WaitToBecomeStable: r.config.GetIntervals(r.name, "wait-resource-versions-become-stable"),
		WaitToRemainStable: r.config.GetIntervals(r.name, "wait-resource-versions-remain-stable"),
	})
}

// ownerChecks holds each of our kinds to upstream's own rule for the kind that it replaces.
func ownerChecks(hasClass bool) map[string]ownerCheck {
	ours := strings.NewReplacer("Kubeadm", "Capstan", "Dev", "Capstan")
	checks := map[string]ownerCheck{}
	for _, upstream := range []map[string]ownerCheck{
		framework.CoreOwnerReferenceAssertion,
		framework.ExpOwnerReferenceAssertions,
		framework.KubernetesReferenceAssertions,
		framework.KubeadmBootstrapOwnerReferenceAssertions,
		framework.KubeadmControlPlaneOwnerReferenceAssertions(hasClass),
		framework.DevInfraOwnerReferenceAssertions(hasClass),
	} {
		for kind, check := range upstream {
			checks[ours.Replace(kind)] = func(object types.NamespacedName, owners []metav1.OwnerReference) error {
				if kind == "Secret" && object.Name == credentials {
					// It is the user's, and may serve several clusters.
					return framework.HasExactOwners(owners)
				}
				return check(object, withUpstreamKinds(owners))
			}
		}
	}
	return checks
}

func withUpstreamKinds(owners []metav1.OwnerReference) []metav1.OwnerReference {
	theirs := strings.NewReplacer("CapstanCon", "KubeadmCon", "Capstan", "Dev")
	renamed := slices.Clone(owners)
	for i := range renamed {
		renamed[i].Kind = theirs.Replace(renamed[i].Kind)
	}
	return renamed
}

func ourFinalizers(clusterID string) finalizerChecks {
	only := func(finalizer string) func(types.NamespacedName) []string {
		return func(types.NamespacedName) []string { return []string{finalizer} }
	}
	return finalizerChecks{
		controlPlaneKind:     only("control-plane.capstan.cluster.x-k8s.io/machines"),
		"CapstanCluster":     only("capstan.cluster.x-k8s.io/cluster"),
		"CapstanMachine":     only("capstan.cluster.x-k8s.io/machine"),
		"CapstanMachinePool": only("capstan.cluster.x-k8s.io/machine-pool"),
		"Secret": func(secret types.NamespacedName) []string {
			if secret.Name == credentials {
				return []string{"capstan.cluster.x-k8s.io/cluster-" + clusterID}
			}
			return nil
		},
	}
}

func clusterID(ctx context.Context, r run, namespace string) string {
	clusters := &unstructured.UnstructuredList{}
	clusters.SetAPIVersion("infrastructure.cluster.x-k8s.io/v1beta2")
	clusters.SetKind("CapstanClusterList")
	gomega.Expect(r.management.GetClient().List(ctx, clusters, client.InNamespace(namespace))).To(gomega.Succeed())
	gomega.Expect(clusters.Items).To(gomega.HaveLen(1))
	id, _, err := unstructured.NestedString(clusters.Items[0].Object, "spec", "clusterID")
	gomega.Expect(err).NotTo(gomega.HaveOccurred())
	return id
}
