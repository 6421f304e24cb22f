# Clusters on Podman whose pod network needs no add-on. Each needs a credentials Secret in its namespace.
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: podman
spec:
  infrastructure:
    templateRef:
      apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
      kind: CapstanClusterTemplate
      name: podman
  controlPlane:
    templateRef:
      apiVersion: controlplane.cluster.x-k8s.io/v1beta2
      kind: CapstanControlPlaneTemplate
      name: podman-control-plane
    machineInfrastructure:
      templateRef:
        apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
        kind: CapstanMachineTemplate
        name: podman-control-plane
  workers:
    machineDeployments:
      - class: default-worker
        bootstrap:
          templateRef:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: CapstanConfigTemplate
            name: podman-worker
        infrastructure:
          templateRef:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
            kind: CapstanMachineTemplate
            name: podman-worker
    machinePools:
      - class: default-worker
        bootstrap:
          templateRef:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: CapstanConfigTemplate
            name: podman-worker
        infrastructure:
          templateRef:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
            kind: CapstanMachinePoolTemplate
            name: podman-pool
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
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanClusterTemplate
metadata:
  name: podman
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
  name: podman-control-plane
spec:
  template:
    spec:
      kubeadmConfigSpec:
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
              - name: eviction-hard
                value: nodefs.available<0%,nodefs.inodesFree<0%,imagefs.available<0%
        joinConfiguration:
          nodeRegistration:
            ignorePreflightErrors: [SystemVerification]
            kubeletExtraArgs:
              - name: cloud-provider
                value: external
              - name: eviction-hard
                value: nodefs.available<0%,nodefs.inodesFree<0%,imagefs.available<0%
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
          # A drop-in would replace containerd's whole CRI section.
          - sed -i '/grpc.v1.cri".cni]/a conf_template = "/etc/containerd/routed.conflist.template"' /etc/containerd/config.toml
          - systemctl restart containerd
          # Only the first machine has this file. A container may not resize the host's connection table.
          - |
            if [ -f /run/kubeadm/kubeadm.yaml ]; then cat >>/run/kubeadm/kubeadm.yaml <<EOF

            ---
            apiVersion: kubeproxy.config.k8s.io/v1alpha1
            kind: KubeProxyConfiguration
            conntrack: {maxPerCore: 0}
            EOF
            fi
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanMachineTemplate
metadata:
  name: podman-control-plane
spec:
  template:
    spec:
      podman:
        image: localhost/capstan-node
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanMachineTemplate
metadata:
  name: podman-worker
spec:
  template:
    spec:
      podman:
        image: localhost/capstan-node
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanMachinePoolTemplate
metadata:
  name: podman-pool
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
  name: podman-worker
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          ignorePreflightErrors: [SystemVerification]
          kubeletExtraArgs:
            - name: cloud-provider
              value: external
            - name: eviction-hard
              value: nodefs.available<0%,nodefs.inodesFree<0%,imagefs.available<0%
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
        - sed -i '/grpc.v1.cri".cni]/a conf_template = "/etc/containerd/routed.conflist.template"' /etc/containerd/config.toml
        - systemctl restart containerd
