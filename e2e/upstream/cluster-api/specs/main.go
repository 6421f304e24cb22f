// Runs one of Cluster API's e2e specs against the management cluster in $KUBECONFIG.
// The tests in e2e/tests/ecosystem/specs.rs write its flavor, start it and read its report.
package main

import (
	"context"
	"flag"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"
	"sigs.k8s.io/cluster-api/test/e2e"
	"sigs.k8s.io/cluster-api/test/framework"
	"sigs.k8s.io/cluster-api/test/framework/clusterctl"
	ctrl "sigs.k8s.io/controller-runtime"
)

// run holds what every spec is given.
type run struct {
	config     *clusterctl.E2EConfig
	management framework.ClusterProxy
	// The name of the spec, and of the flavor that it uses.
	name             string
	provider         string
	clusterctlConfig string
	artifacts        string
}

func main() {
	var r run
	flag.StringVar(&r.name, "spec", "", "the spec to run, which is also the name of its flavor")
	flag.StringVar(&r.provider, "provider", "", "the infrastructure provider that has the flavor, as name:version")
	flag.StringVar(&r.clusterctlConfig, "clusterctl-config", "", "the file that says where that provider is")
	flag.StringVar(&r.artifacts, "artifacts", "", "the folder for report.json and the objects that the spec dumps")
	oldVersion := flag.String("old-kubernetes", "", "the version that an upgrade starts from")
	newVersion := flag.String("kubernetes", "", "the version of every other cluster")
	coreDNS := flag.String("coredns", "", "the CoreDNS tag that an upgrade ends with")
	flag.Parse()

	declare, known := specs[r.name]
	if !known {
		log.Fatalf("there is no spec %q; choose from %v", r.name, slices.Sorted(maps.Keys(specs)))
	}
	// Upstream would fall back to the user's own cluster.
	kubeconfig := os.Getenv("KUBECONFIG")
	if kubeconfig == "" {
		log.Fatal("KUBECONFIG must name the management cluster")
	}

	gomega.RegisterFailHandler(ginkgo.Fail)
	// Some waits take no interval, such as the quick start's for a pool, and would give up after a second.
	gomega.SetDefaultEventuallyTimeout(5 * time.Minute)
	gomega.SetDefaultEventuallyPollingInterval(time.Second)
	klog.SetOutput(ginkgo.GinkgoWriter)
	ctrl.SetLogger(klog.Background())
	scheme := runtime.NewScheme()
	framework.TryAddDefaultSchemes(scheme)
	r.management = framework.NewClusterProxy("management", kubeconfig, scheme)
	r.config = &clusterctl.E2EConfig{
		Intervals: intervals(),
		Variables: map[string]string{
			e2e.KubernetesVersion:            *newVersion,
			e2e.KubernetesVersionUpgradeFrom: *oldVersion,
			e2e.KubernetesVersionUpgradeTo:   *newVersion,
			e2e.CoreDNSVersionUpgradeTo:      *coreDNS,
		},
	}

	ginkgo.Describe(r.name, func() { declare(context.Background(), r) })
	suite, reporter := ginkgo.GinkgoConfiguration()
	reporter.Verbose, reporter.NoColor = true, true
	reporter.JSONReport = filepath.Join(r.artifacts, "report.json")
	if !ginkgo.RunSpecs(noTest{}, "Capstan", suite, reporter) {
		os.Exit(1)
	}
}

// intervals gives each wait its limit and its polling period.
func intervals() map[string][]string {
	all := map[string][]string{
		// The spec allows a machine one minute more than this to boot and answer its signal.
		"default/check-machines-stable":                {"20s", "2s"},
		"default/wait-resource-versions-become-stable": {"4m", "10s"},
		"default/wait-resource-versions-remain-stable": {"2m", "15s"},
	}
	for _, wait := range []string{
		"cluster", "control-plane", "control-plane-upgrade", "delete-cluster", "deployment-available",
		"machine-deleted", "machine-deployment-upgrade", "machine-pool-nodes", "machine-pool-upgrade",
		"machine-provisioned", "machine-remediation", "machine-upgrade", "machines", "nodes-ready", "worker-nodes",
	} {
		all["default/wait-"+wait] = []string{"10m", "2s"}
	}
	return all
}

// noTest stands in for the testing.T that Ginkgo expects. RunSpecs returns the same verdict.
type noTest struct{}

func (noTest) Fail() {}
