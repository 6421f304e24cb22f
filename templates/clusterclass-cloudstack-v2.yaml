# Clusters on isolated CloudStack networks. Each needs a credentials Secret in its namespace, and then an overlay CNI.
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: cloudstack-v2
spec:
  infrastructure:
    templateRef:
      apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
      kind: CapstanClusterTemplate
      name: cloudstack-v2
  controlPlane:
    templateRef:
      apiVersion: controlplane.cluster.x-k8s.io/v1beta2
      kind: CapstanControlPlaneTemplate
      name: cloudstack-v2-control-plane
    machineInfrastructure:
      templateRef: &machine
        apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
        kind: CapstanMachineTemplate
        name: cloudstack-v2-machine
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
            name: cloudstack-v2-worker
        infrastructure:
          templateRef: *machine
  variables:
    - name: credentials
      required: true
      schema:
        openAPIV3Schema:
          type: string
          description: The Secret, in the Cluster's namespace, that holds CloudStack's URL and keys.
          minLength: 1
          default: cloudstack-credentials
    - name: zone
      required: true
      schema:
        openAPIV3Schema:
          type: string
          description: The name of the zone.
          minLength: 1
    - name: project
      required: false
      schema:
        openAPIV3Schema:
          type: string
          description: The name of the project that owns everything. By default the account itself does.
          minLength: 1
    - name: offering
      required: true
      schema:
        openAPIV3Schema:
          type: string
          description: The name of the machines' compute offering. The control plane or a deployment may override it.
          minLength: 1
    - name: image
      required: true
      schema:
        openAPIV3Schema:
          type: string
          description: The name of the CloudStack template that machines boot. Change it together with the version.
          minLength: 1
    - name: sshKeys
      required: false
      schema:
        openAPIV3Schema:
          type: array
          description: The name of a registered SSH key pair.
          maxItems: 1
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
    - name: cluster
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
            - op: add
              path: /spec/template/spec/cloudstack/zone
              valueFrom:
                variable: zone
    - name: project
      enabledIf: "{{ if .project }}true{{ end }}"
      definitions:
        - selector: *cluster
          jsonPatches:
            - op: add
              path: /spec/template/spec/cloudstack/project
              valueFrom:
                template: "name: {{ toJson .project }}"
    - name: machines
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
              path: /spec/template/spec/cloudstack/offering/name
              valueFrom:
                variable: offering
            - op: replace
              path: /spec/template/spec/cloudstack/image/name
              valueFrom:
                variable: image
    - name: sshKeys
      enabledIf: "{{ if .sshKeys }}true{{ end }}"
      definitions:
        - selector: *machines
          jsonPatches:
            - op: add
              path: /spec/template/spec/cloudstack/sshKeys
              valueFrom:
                variable: sshKeys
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
  name: cloudstack-v2
spec:
  template:
    spec:
      identityRef:
        name: cloudstack-credentials
      cloudstack: {}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: CapstanControlPlaneTemplate
metadata:
  name: cloudstack-v2-control-plane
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
          nodeRegistration: &registration
            name: "{{ local_hostname }}"
            kubeletExtraArgs:
              - name: cloud-provider
                value: external
        joinConfiguration:
          timeouts:
            controlPlaneComponentHealthCheckSeconds: 1200
            kubernetesAPICallSeconds: 600
            discoverySeconds: 600
          nodeRegistration: *registration
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanMachineTemplate
metadata:
  name: cloudstack-v2-machine
spec:
  template:
    spec:
      cloudstack:
        offering:
          name: set by the variable offering
        image:
          name: set by the variable image
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: CapstanConfigTemplate
metadata:
  name: cloudstack-v2-worker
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
          name: "{{ local_hostname }}"
          kubeletExtraArgs:
            - name: cloud-provider
              value: external
