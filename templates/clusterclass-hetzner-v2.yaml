# Clusters on Hetzner Cloud. Each needs a credentials Secret in its namespace, and a CNI of your choice.
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: hetzner-v2
spec:
  infrastructure:
    templateRef:
      apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
      kind: CapstanClusterTemplate
      name: hetzner-v2
  controlPlane:
    templateRef:
      apiVersion: controlplane.cluster.x-k8s.io/v1beta2
      kind: CapstanControlPlaneTemplate
      name: hetzner-v2-control-plane
    machineInfrastructure:
      templateRef:
        apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
        kind: CapstanMachineTemplate
        name: hetzner-v2-control-plane
    healthCheck:
      checks:
        nodeStartupTimeoutSeconds: 1800
        unhealthyNodeConditions:
          - {type: Ready, status: Unknown, timeoutSeconds: 300}
          - {type: Ready, status: "False", timeoutSeconds: 1800}
      remediation:
        # More at once points to the network or a missing CNI, which new machines would not mend.
        triggerIf:
          unhealthyLessThanOrEqualTo: 2
  workers:
    machineDeployments:
      - class: default-worker
        healthCheck:
          checks:
            nodeStartupTimeoutSeconds: 1800
            unhealthyNodeConditions:
              - {type: Ready, status: Unknown, timeoutSeconds: 300}
              - {type: Ready, status: "False", timeoutSeconds: 1800}
          remediation:
            triggerIf:
              unhealthyLessThanOrEqualTo: 2
        bootstrap:
          templateRef:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: CapstanConfigTemplate
            name: hetzner-v2-worker
        infrastructure:
          templateRef:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
            kind: CapstanMachineTemplate
            name: hetzner-v2-worker
  variables:
    - name: credentials
      required: true
      schema:
        openAPIV3Schema:
          type: string
          description: The Secret, in the Cluster's namespace, that holds the project's API token.
          minLength: 1
          default: hetzner-credentials
    - name: sshKeys
      required: true
      schema:
        openAPIV3Schema:
          type: array
          description: The names of the project's SSH keys that may log in as root.
          items:
            type: string
    - name: location
      required: true
      schema:
        openAPIV3Schema:
          type: string
          description: Where the servers and the load balancer go.
          minLength: 1
          default: fsn1
    - name: controlPlaneType
      required: true
      schema:
        openAPIV3Schema:
          type: string
          description: The server type of control-plane machines.
          minLength: 1
          default: cpx22
    - name: workerType
      required: true
      schema:
        openAPIV3Schema:
          type: string
          description: The server type of workers.
          minLength: 1
          default: cpx22
    - name: image
      required: false
      schema:
        openAPIV3Schema:
          type: object
          description: The machines' image. By default it is the snapshot that is labelled with the Kubernetes version.
          minProperties: 1
          maxProperties: 1
          properties:
            id:
              type: integer
              format: int64
            name:
              type: string
            labels:
              type: object
              additionalProperties:
                type: string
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
    - name: location
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
            kind: CapstanClusterTemplate
            matchResources:
              infrastructureCluster: true
          jsonPatches:
            - op: replace
              path: /spec/template/spec/hetzner/location
              valueFrom:
                variable: location
    - name: sshKeys
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
            kind: CapstanMachineTemplate
            matchResources:
              controlPlane: true
              machineDeploymentClass:
                names: [default-worker]
          jsonPatches:
            - op: add
              path: /spec/template/spec/hetzner/sshKeys
              valueFrom:
                variable: sshKeys
    - name: controlPlaneType
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
            kind: CapstanMachineTemplate
            matchResources:
              controlPlane: true
          jsonPatches:
            - op: replace
              path: /spec/template/spec/hetzner/type
              valueFrom:
                variable: controlPlaneType
    - name: workerType
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
            kind: CapstanMachineTemplate
            matchResources:
              machineDeploymentClass:
                names: [default-worker]
          jsonPatches:
            - op: replace
              path: /spec/template/spec/hetzner/type
              valueFrom:
                variable: workerType
    - name: image
      enabledIf: "{{ if .image }}true{{ end }}"
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
            kind: CapstanMachineTemplate
            matchResources:
              controlPlane: true
              machineDeploymentClass:
                names: [default-worker]
          jsonPatches:
            - op: add
              path: /spec/template/spec/hetzner/image
              valueFrom:
                variable: image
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
  name: hetzner-v2
spec:
  template:
    spec:
      identityRef:
        name: hetzner-credentials
      hetzner:
        location: fsn1
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: CapstanControlPlaneTemplate
metadata:
  name: hetzner-v2-control-plane
spec:
  template:
    spec:
      rollout:
        before:
          certificatesExpiryDays: 45
      kubeadmConfigSpec:
        capstan:
          strict: true
        initConfiguration:
          # A load balancer may take minutes to pass traffic.
          timeouts:
            controlPlaneComponentHealthCheckSeconds: 1200
            kubernetesAPICallSeconds: 600
          localAPIEndpoint:
            advertiseAddress: PRIVATE_ADDRESS
          nodeRegistration:
            kubeletExtraArgs:
              - name: cloud-provider
                value: external
        joinConfiguration:
          timeouts:
            controlPlaneComponentHealthCheckSeconds: 1200
            kubernetesAPICallSeconds: 600
            discoverySeconds: 600
          controlPlane:
            localAPIEndpoint:
              advertiseAddress: PRIVATE_ADDRESS
          nodeRegistration:
            kubeletExtraArgs:
              - name: cloud-provider
                value: external
        preKubeadmCommands:
          # Left to itself, kubeadm would put etcd and the API server at the public address, which the firewall closes.
          - |
            for try in $(seq 60); do
              address=$(ip -4 -o address | grep -oP -m1 'inet \K(10|192\.168|172\.(1[6-9]|2\d|3[01]))\.[\d.]+') && break
              sleep 1
            done
            [ -n "$address" ] || { echo "The server has no address in the private network" >&2; exit 1; }
            sed -i "s/PRIVATE_ADDRESS/$address/" /run/kubeadm/kubeadm*.yaml
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanMachineTemplate
metadata:
  name: hetzner-v2-control-plane
spec:
  template:
    spec:
      hetzner:
        type: cpx22
        placementGroup: control-plane
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanMachineTemplate
metadata:
  name: hetzner-v2-worker
spec:
  template:
    spec:
      hetzner:
        type: cpx22
        placementGroup: workers
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: CapstanConfigTemplate
metadata:
  name: hetzner-v2-worker
spec:
  template:
    spec:
      capstan:
        strict: true
      joinConfiguration:
        timeouts:
          kubernetesAPICallSeconds: 600
          discoverySeconds: 600
        nodeRegistration:
          kubeletExtraArgs:
            - name: cloud-provider
              value: external
      preKubeadmCommands:
        # Without its private address, a Node would be ready and out of reach.
        - |
          for try in $(seq 60); do
            address=$(ip -4 -o address | grep -oP -m1 'inet \K(10|192\.168|172\.(1[6-9]|2\d|3[01]))\.[\d.]+') && break
            sleep 1
          done
          [ -n "$address" ] || { echo "The server has no address in the private network" >&2; exit 1; }
