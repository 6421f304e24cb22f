# Clusters on OUTSCALE. Each needs a credentials Secret in its namespace, and a CNI of your choice.
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: outscale-v2
spec:
  infrastructure:
    templateRef:
      apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
      kind: CapstanClusterTemplate
      name: outscale-v2
  controlPlane:
    templateRef:
      apiVersion: controlplane.cluster.x-k8s.io/v1beta2
      kind: CapstanControlPlaneTemplate
      name: outscale-v2-control-plane
    machineInfrastructure:
      templateRef:
        apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
        kind: CapstanMachineTemplate
        name: outscale-v2-control-plane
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
            name: outscale-v2-worker
        infrastructure:
          templateRef:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
            kind: CapstanMachineTemplate
            name: outscale-v2-worker
  variables:
    - name: credentials
      required: true
      schema:
        openAPIV3Schema:
          type: string
          description: The Secret, in the Cluster's namespace, that holds the account's keys and region.
          minLength: 1
          default: outscale-credentials
    - name: image
      required: true
      schema:
        openAPIV3Schema:
          type: object
          description: The machines' image, as in a CapstanMachine's spec.outscale.image.
          minProperties: 1
          properties:
            id:
              type: string
            name:
              type: string
            owner:
              type: string
            outscaleOpenSource:
              type: boolean
    - name: controlPlaneType
      required: true
      schema:
        openAPIV3Schema:
          type: string
          description: The VM type of control-plane machines.
          minLength: 1
          default: tinav6.c4r8p2
    - name: workerType
      required: true
      schema:
        openAPIV3Schema:
          type: string
          description: The VM type of workers.
          minLength: 1
          default: tinav6.c4r8p2
    - name: sshKeys
      required: false
      schema:
        openAPIV3Schema:
          type: array
          description: The keypair that may log in.
          maxItems: 1
          items:
            type: string
    - name: subregions
      required: false
      schema:
        openAPIV3Schema:
          type: array
          description: The failure domains, such as eu-west-2a. By default the cluster is in the region's first.
          minItems: 1
          items:
            type: string
    - name: allowedAPIRanges
      required: false
      schema:
        openAPIV3Schema:
          type: array
          description: The IPv4 ranges that may reach the API, with the management cluster's. By default anyone may.
          minItems: 1
          items:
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
        - selector: &cluster
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
            kind: CapstanClusterTemplate
            matchResources:
              infrastructureCluster: true
          jsonPatches:
            - op: replace
              path: /spec/template/spec/identityRef/name
              valueFrom:
                variable: credentials
    - name: subregions
      enabledIf: "{{ if .subregions }}true{{ end }}"
      definitions:
        - selector: *cluster
          jsonPatches:
            - op: add
              path: /spec/template/spec/failureDomains
              valueFrom:
                template: |
                  {{- range .subregions }}
                  - name: {{ toJson . }}
                  {{- end }}
    - name: allowedAPIRanges
      enabledIf: "{{ if .allowedAPIRanges }}true{{ end }}"
      definitions:
        - selector: *cluster
          jsonPatches:
            - op: add
              path: /spec/template/spec/outscale/allowedAPIRanges
              valueFrom:
                variable: allowedAPIRanges
    - name: image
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
              path: /spec/template/spec/outscale/image
              valueFrom:
                variable: image
    - name: sshKeys
      enabledIf: "{{ if .sshKeys }}true{{ end }}"
      definitions:
        - selector: *machines
          jsonPatches:
            - op: add
              path: /spec/template/spec/outscale/sshKeys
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
              path: /spec/template/spec/outscale/type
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
              path: /spec/template/spec/outscale/type
              valueFrom:
                variable: workerType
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
  name: outscale-v2
spec:
  template:
    spec:
      identityRef:
        name: outscale-credentials
      outscale: {}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: CapstanControlPlaneTemplate
metadata:
  name: outscale-v2-control-plane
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
          nodeRegistration:
            name: "{{ ds.meta_data.local_hostname }}"
            kubeletExtraArgs:
              - name: cloud-provider
                value: external
              - name: provider-id
                value: "aws:///{{ ds.meta_data.placement.availability_zone }}/{{ ds.meta_data.instance_id }}"
        joinConfiguration:
          timeouts:
            controlPlaneComponentHealthCheckSeconds: 1200
            kubernetesAPICallSeconds: 600
            discoverySeconds: 600
          nodeRegistration:
            name: "{{ ds.meta_data.local_hostname }}"
            kubeletExtraArgs:
              - name: cloud-provider
                value: external
              - name: provider-id
                value: "aws:///{{ ds.meta_data.placement.availability_zone }}/{{ ds.meta_data.instance_id }}"
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanMachineTemplate
metadata:
  name: outscale-v2-control-plane
spec:
  template:
    spec:
      outscale:
        type: tinav6.c4r8p2
        image:
          name: set-by-the-image-variable
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanMachineTemplate
metadata:
  name: outscale-v2-worker
spec:
  template:
    spec:
      outscale:
        type: tinav6.c4r8p2
        image:
          name: set-by-the-image-variable
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: CapstanConfigTemplate
metadata:
  name: outscale-v2-worker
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
          name: "{{ ds.meta_data.local_hostname }}"
          kubeletExtraArgs:
            - name: cloud-provider
              value: external
            - name: provider-id
              value: "aws:///{{ ds.meta_data.placement.availability_zone }}/{{ ds.meta_data.instance_id }}"
