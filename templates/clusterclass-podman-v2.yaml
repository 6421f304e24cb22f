# Clusters on Podman whose pod network needs no add-on. Each needs a credentials Secret in its namespace.
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: podman-v2
spec:
  infrastructure:
    templateRef:
      apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
      kind: CapstanClusterTemplate
      name: podman-v2
  controlPlane:
    templateRef:
      apiVersion: controlplane.cluster.x-k8s.io/v1beta2
      kind: CapstanControlPlaneTemplate
      name: podman-v2-control-plane
    machineInfrastructure:
      templateRef:
        apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
        kind: CapstanMachineTemplate
        name: podman-v2-control-plane
    healthCheck:
      checks:
        nodeStartupTimeoutSeconds: 600
        unhealthyNodeConditions:
          - {type: Ready, status: Unknown, timeoutSeconds: 300}
          - {type: Ready, status: "False", timeoutSeconds: 600}
      remediation:
        # More at once points to the network or a missing CNI, which new machines would not mend.
        triggerIf:
          unhealthyLessThanOrEqualTo: 2
  workers:
    machineDeployments:
      - class: default-worker
        healthCheck:
          checks:
            nodeStartupTimeoutSeconds: 600
            unhealthyNodeConditions:
              - {type: Ready, status: Unknown, timeoutSeconds: 300}
              - {type: Ready, status: "False", timeoutSeconds: 600}
          remediation:
            triggerIf:
              unhealthyLessThanOrEqualTo: 2
        bootstrap:
          templateRef:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: CapstanConfigTemplate
            name: podman-v2-worker
        infrastructure:
          templateRef:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
            kind: CapstanMachineTemplate
            name: podman-v2-worker
    machinePools:
      - class: default-worker
        bootstrap:
          templateRef:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: CapstanConfigTemplate
            name: podman-v2-worker
        infrastructure:
          templateRef:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
            kind: CapstanMachinePoolTemplate
            name: podman-v2-pool
  variables:
    - name: credentials
      required: true
      schema:
        openAPIV3Schema:
          type: string
          description: The Secret, in the Cluster's namespace, that holds Podman's URL and client certificate.
          minLength: 1
          default: podman-credentials
    - name: nodeImage
      required: true
      schema:
        openAPIV3Schema:
          type: string
          description: The machines' image. With no tag or digest, its tag is the Kubernetes version.
          minLength: 1
          default: localhost/capstan-node
    - name: limits
      required: false
      schema:
        openAPIV3Schema:
          type: object
          description: Caps on what each machine may use. By default there are none.
          minProperties: 1
          properties:
            cpu:
              type: string
              description: Processor time in cores, such as "2" or 1500m.
            memory:
              type: string
              description: Memory, such as 4Gi.
    - name: coreDNSImageTag
      required: false
      schema:
        openAPIV3Schema:
          type: string
          description: The version of CoreDNS. Without it, CoreDNS stays as kubeadm first installed it.
          minLength: 1
    - name: snapshots
      required: false
      schema:
        openAPIV3Schema:
          type: object
          description: Snapshots of etcd, as in a control plane's spec.capstan.etcd.snapshots. By default none are taken.
          required: [store, recipients]
          properties:
            recipients:
              type: array
              description: The age public keys to which each snapshot is encrypted, with the cluster's CAs.
              minItems: 1
              items: {type: string}
            store:
              type: object
              required: [bucket, secretName]
              properties:
                bucket: {type: string}
                prefix: {type: string}
                secretName: {type: string}
                virtualHosted: {type: boolean}
            schedule: {type: string, default: "0 */6 * * *"}
            timeZone: {type: string}
            keep: {type: integer, minimum: 1}
            beforeUpgrade: {type: boolean}
            after: {type: string, format: date-time}
    - name: maintenanceWindow
      required: false
      schema:
        openAPIV3Schema:
          type: object
          description: When the control plane may start a rollout. By default it starts at once.
          required: [schedule, durationSeconds]
          properties:
            schedule: {type: string}
            durationSeconds: {type: integer, minimum: 60}
            timeZone: {type: string}
  patches:
    - name: credentials
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
            kind: CapstanClusterTemplate
            matchResources:
              infrastructureCluster: true
          jsonPatches:
            - op: replace
              path: /spec/template/spec/identityRef/name
              valueFrom:
                variable: credentials
    - name: nodeImage
      definitions:
        - selector: &machines
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
            kind: CapstanMachineTemplate
            matchResources:
              controlPlane: true
              machineDeploymentClass:
                names: [default-worker]
          jsonPatches:
            - op: replace
              path: /spec/template/spec/podman/image
              valueFrom:
                variable: nodeImage
        - selector: &pools
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
            kind: CapstanMachinePoolTemplate
            matchResources:
              machinePoolClass:
                names: [default-worker]
          jsonPatches:
            - op: replace
              path: /spec/template/spec/template/podman/image
              valueFrom:
                variable: nodeImage
    - name: limits
      enabledIf: "{{ if .limits }}true{{ end }}"
      definitions:
        - selector: *machines
          jsonPatches:
            - op: add
              path: /spec/template/spec/podman/limits
              valueFrom:
                variable: limits
        - selector: *pools
          jsonPatches:
            - op: add
              path: /spec/template/spec/template/podman/limits
              valueFrom:
                variable: limits
    - name: coreDNSImageTag
      enabledIf: "{{ if .coreDNSImageTag }}true{{ end }}"
      definitions:
        - selector: &control-plane
            apiVersion: controlplane.cluster.x-k8s.io/v1beta2
            kind: CapstanControlPlaneTemplate
            matchResources:
              controlPlane: true
          jsonPatches:
            - op: add
              path: /spec/template/spec/kubeadmConfigSpec/clusterConfiguration/dns
              valueFrom:
                template: "imageTag: {{ toJson .coreDNSImageTag }}"
    - name: podMasquerade
      description: Masquerades what leaves the Cluster's pod range. The CNI plugins would also masquerade between nodes.
      definitions:
        - selector: *control-plane
          jsonPatches:
            - op: add
              path: /spec/template/spec/kubeadmConfigSpec/files/-
              valueFrom: &masquerade
                template: |
                  {{- $pods := index .builtin.cluster.network.pods 0 }}
                  path: /etc/pod-masquerade.nft
                  content: |
                    table ip pod-masquerade
                    flush table ip pod-masquerade
                    table ip pod-masquerade {
                      chain postrouting {
                        type nat hook postrouting priority srcnat + 1
                        ip saddr {{ $pods }} ip daddr != {{ $pods }} masquerade
                      }
                    }
        - selector:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: CapstanConfigTemplate
            matchResources:
              machineDeploymentClass:
                names: [default-worker]
              machinePoolClass:
                names: [default-worker]
          jsonPatches:
            - op: add
              path: /spec/template/spec/files/-
              valueFrom: *masquerade
    - name: care
      enabledIf: "{{ if or .snapshots .maintenanceWindow }}true{{ end }}"
      definitions:
        - selector:
            apiVersion: controlplane.cluster.x-k8s.io/v1beta2
            kind: CapstanControlPlaneTemplate
            matchResources:
              controlPlane: true
          jsonPatches:
            - op: add
              path: /spec/template/spec/capstan
              valueFrom:
                template: |
                  {{- with .snapshots }}
                  etcd:
                    snapshots: {{ toJson . }}
                  {{- end }}
                  {{- with .maintenanceWindow }}
                  maintenanceWindow: {{ toJson . }}
                  {{- end }}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanClusterTemplate
metadata:
  name: podman-v2
spec:
  template:
    spec:
      identityRef:
        name: podman-credentials
      cloudControllers:
        route: true
      podman: {}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: CapstanControlPlaneTemplate
metadata:
  name: podman-v2-control-plane
spec:
  template:
    spec:
      rollout:
        before:
          certificatesExpiryDays: 45
      kubeadmConfigSpec:
        capstan:
          strict: true
          kubeletConfiguration:
            # The disk is the host's.
            evictionHard: {nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%}
          kubeProxyConfiguration:
            # So is the connection table.
            conntrack: {maxPerCore: 0}
        clusterConfiguration:
          apiServer:
            # For a port forwarded from the load balancer.
            certSANs: [localhost, 127.0.0.1]
        initConfiguration:
          nodeRegistration:
            ignorePreflightErrors: [SystemVerification]
            kubeletExtraArgs:
              - name: cloud-provider
                value: external
        joinConfiguration:
          nodeRegistration:
            ignorePreflightErrors: [SystemVerification]
            kubeletExtraArgs:
              - name: cloud-provider
                value: external
        files:
          # containerd fills in the Node's pod range. The raw block keeps cloud-init's Jinja from trying first.
          - path: /etc/containerd/routed.conflist.template
            content: |
              {
                "cniVersion": "0.4.0",
                "name": "routed",
                "plugins": [
                  {
                    "type": "ptp",
                    "ipam": {
                      "type": "host-local",
                      "dataDir": "/run/cni-addresses",
                      "subnet": "{% raw %}{{.PodCIDR}}{% endraw %}",
                      "routes": [{"dst": "0.0.0.0/0"}]
                    }
                  },
                  {"type": "portmap", "capabilities": {"portMappings": true}}
                ]
              }
          # Has containerd make its CNI configuration from the template. A drop-in would replace its whole CRI section.
          - path: /etc/containerd/use-routed-network.sh
            content: |
              set -eu
              config=/etc/containerd/config.toml
              template=/etc/containerd/routed.conflist.template
              case $(sed -n 's/^version *= *\([0-9]*\).*/\1/p' "$config") in
                2) plugin=io.containerd.grpc.v1.cri ;;
                3 | 4) plugin=io.containerd.cri.v1.runtime ;;
                *) echo "$config must exist and say version = 2, 3 or 4" >&2; exit 1 ;;
              esac
              table="^\s*\[plugins\..$plugin.\.cni]"
              grep -q "$table" "$config" || printf '\n[plugins."%s".cni]\n' "$plugin" >>"$config"
              sed -i -e '/^\s*conf_template\b/d' -e "/$table/a conf_template = '$template'" "$config"
              if ! containerd config dump | grep -qF "$template"; then
                echo "containerd takes no conf_template from $config; a file that it imports may override it" >&2
                exit 1
              fi
          - path: /etc/systemd/system/pod-masquerade.service
            content: |
              [Unit]
              Description=Masquerade traffic that leaves the pod range
              Before=kubelet.service
              [Service]
              Type=oneshot
              RemainAfterExit=yes
              ExecStart=nft -f /etc/pod-masquerade.nft
              [Install]
              WantedBy=multi-user.target
        preKubeadmCommands:
          - systemctl enable --now pod-masquerade.service
          - sh /etc/containerd/use-routed-network.sh
          - systemctl restart containerd
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanMachineTemplate
metadata:
  name: podman-v2-control-plane
spec:
  template:
    spec:
      podman:
        image: localhost/capstan-node
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanMachineTemplate
metadata:
  name: podman-v2-worker
spec:
  template:
    spec:
      podman:
        image: localhost/capstan-node
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanMachinePoolTemplate
metadata:
  name: podman-v2-pool
spec:
  template:
    spec:
      template:
        podman:
          image: localhost/capstan-node
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: CapstanConfigTemplate
metadata:
  name: podman-v2-worker
spec:
  template:
    spec:
      capstan:
        strict: true
        kubeletConfiguration:
          evictionHard: {nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%}
      joinConfiguration:
        nodeRegistration:
          ignorePreflightErrors: [SystemVerification]
          kubeletExtraArgs:
            - name: cloud-provider
              value: external
      files:
        - path: /etc/containerd/routed.conflist.template
          content: |
            {
              "cniVersion": "0.4.0",
              "name": "routed",
              "plugins": [
                {
                  "type": "ptp",
                  "ipam": {
                    "type": "host-local",
                    "dataDir": "/run/cni-addresses",
                    "subnet": "{% raw %}{{.PodCIDR}}{% endraw %}",
                    "routes": [{"dst": "0.0.0.0/0"}]
                  }
                },
                {"type": "portmap", "capabilities": {"portMappings": true}}
              ]
            }
        - path: /etc/containerd/use-routed-network.sh
          content: |
            set -eu
            config=/etc/containerd/config.toml
            template=/etc/containerd/routed.conflist.template
            case $(sed -n 's/^version *= *\([0-9]*\).*/\1/p' "$config") in
              2) plugin=io.containerd.grpc.v1.cri ;;
              3 | 4) plugin=io.containerd.cri.v1.runtime ;;
              *) echo "$config must exist and say version = 2, 3 or 4" >&2; exit 1 ;;
            esac
            table="^\s*\[plugins\..$plugin.\.cni]"
            grep -q "$table" "$config" || printf '\n[plugins."%s".cni]\n' "$plugin" >>"$config"
            sed -i -e '/^\s*conf_template\b/d' -e "/$table/a conf_template = '$template'" "$config"
            if ! containerd config dump | grep -qF "$template"; then
              echo "containerd takes no conf_template from $config; a file that it imports may override it" >&2
              exit 1
            fi
        - path: /etc/systemd/system/pod-masquerade.service
          content: |
            [Unit]
            Description=Masquerade traffic that leaves the pod range
            Before=kubelet.service
            [Service]
            Type=oneshot
            RemainAfterExit=yes
            ExecStart=nft -f /etc/pod-masquerade.nft
            [Install]
            WantedBy=multi-user.target
      preKubeadmCommands:
        - systemctl enable --now pod-masquerade.service
        - sh /etc/containerd/use-routed-network.sh
        - systemctl restart containerd
