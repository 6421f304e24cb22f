//! The configuration of the kubelet and of kube-proxy, which a spec holds in free form.

use serde_json::{Map, Value};

use super::files::Document;

/// The newest Kubernetes whose fields are listed here.
const LISTED_RELEASE: &str = "v1.37";

pub struct Component {
    pub field: &'static str,
    api_version: &'static str,
    kind: &'static str,
    /// Its top-level fields.
    known: &'static str,
}

pub const KUBELET: Component = Component {
    field: "capstan.kubeletConfiguration",
    api_version: "kubelet.config.k8s.io/v1beta1",
    kind: "KubeletConfiguration",
    known: KUBELET_FIELDS,
};

pub const KUBE_PROXY: Component = Component {
    field: "capstan.kubeProxyConfiguration",
    api_version: "kubeproxy.config.k8s.io/v1alpha1",
    kind: "KubeProxyConfiguration",
    known: KUBE_PROXY_FIELDS,
};

impl Component {
    /// kubeadm passes over a misspelt field. An unlisted one is only warned of, since it may be newer than the list.
    pub fn document(&self, settings: &Map<String, Value>, warnings: &mut Vec<String>) -> Document {
        let Self { field, api_version, kind, known } = *self;
        let mut fields = Map::from_iter([("apiVersion".into(), api_version.into()), ("kind".into(), kind.into())]);
        let is_known = |name: &String| fields.contains_key(name) || known.split(' ').any(|listed| listed == name);
        for name in settings.keys().filter(|name| !is_known(name)) {
            warnings.push(format!("{field}.{name} is passed on, but Kubernetes {LISTED_RELEASE} has no such field"));
        }
        fields.extend(settings.clone());
        Document { field, value: fields.into() }
    }
}

const KUBELET_FIELDS: &str = "\
    address allowedUnsafeSysctls authentication authorization cgroupDriver cgroupRoot cgroupsPerQOS clusterDNS \
    clusterDomain configMapAndSecretChangeDetectionStrategy containerLogMaxFiles containerLogMaxSize \
    containerLogMaxWorkers containerLogMonitorInterval containerRuntimeEndpoint contentType cpuCFSQuota \
    cpuCFSQuotaPeriod cpuManagerPolicy cpuManagerPolicyOptions cpuManagerReconcilePeriod crashLoopBackOff \
    defaultPodSysctls enableContentionProfiling enableControllerAttachDetach enableDebugFlagsHandler \
    enableDebuggingHandlers enableProfilingHandler enableServer enableSystemLogHandler enableSystemLogQuery \
    enforceNodeAllocatable eventBurst eventRecordQPS evictionHard evictionMaxPodGracePeriod evictionMinimumReclaim \
    evictionPressureTransitionPeriod evictionSoft evictionSoftGracePeriod failCgroupV1 failSwapOn featureGates \
    fileCheckFrequency hairpinMode healthzBindAddress healthzPort httpCheckFrequency imageGCHighThresholdPercent \
    imageGCLowThresholdPercent imageMaximumGCAge imageMinimumGCAge imagePullCredentialsVerificationPolicy \
    imageServiceEndpoint iptablesDropBit iptablesMasqueradeBit kernelMemcgNotification kubeAPIBurst kubeAPIQPS \
    kubeReserved kubeReservedCgroup kubeletCgroups localStorageCapacityIsolation logging makeIPTablesUtilChains \
    maxOpenFiles maxParallelImagePulls maxPods memoryManagerPolicy memoryReservationPolicy memorySwap \
    memoryThrottlingFactor mergeDefaultEvictionSettings nodeLeaseDurationSeconds nodeStatusMaxImages \
    nodeStatusReportFrequency nodeStatusUpdateFrequency oomScoreAdj podCIDR podLogsDir podPidsLimit podsPerCore \
    port preloadedImagesVerificationAllowlist protectKernelDefaults providerID qosReserved readOnlyPort \
    registerNode registerWithTaints registryBurst registryPullQPS reservedMemory reservedSystemCPUs resolvConf \
    rotateCertificates runOnce runtimeRequestTimeout seccompDefault serializeImagePulls serverTLSBootstrap \
    showHiddenMetricsForVersion shutdownGracePeriod shutdownGracePeriodByPodPriority \
    shutdownGracePeriodCriticalPods singleProcessOOMKill staticPodPath staticPodURL staticPodURLHeader \
    streamingConnectionIdleTimeout syncFrequency systemCgroups systemReserved systemReservedCgroup tlsCertFile \
    tlsCipherSuites tlsCurvePreferences tlsMinVersion tlsPrivateKeyFile topologyManagerPolicy \
    topologyManagerPolicyOptions topologyManagerScope tracing userNamespaces volumePluginDir volumeStatsAggPeriod";

const KUBE_PROXY_FIELDS: &str = "\
    bindAddress bindAddressHardFail clientConnection clusterCIDR configSyncPeriod conntrack detectLocal \
    detectLocalMode enableProfiling featureGates healthzBindAddress hostnameOverride iptables ipvs logging \
    metricsBindAddress mode nftables nodePortAddresses oomScoreAdj portRange showHiddenMetricsForVersion \
    windowsRunAsService winkernel";
