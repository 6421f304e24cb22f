# Clusters on isolated CloudStack networks. Each needs a credentials Secret in its namespace, and then an overlay CNI.
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: cloudstack
spec:
  infrastructure:
    templateRef:
      apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
      kind: CapstanClusterTemplate
      name: cloudstack
  controlPlane:
    templateRef:
      apiVersion: controlplane.cluster.x-k8s.io/v1beta2
      kind: CapstanControlPlaneTemplate
      name: cloudstack-control-plane
    machineInfrastructure:
      templateRef: &machine
        apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
        kind: CapstanMachineTemplate
        name: cloudstack-machine
  workers:
    machineDeployments:
      - class: default-worker
        bootstrap:
          templateRef:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: CapstanConfigTemplate
            name: cloudstack-worker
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
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanClusterTemplate
metadata:
  name: cloudstack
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
  name: cloudstack-control-plane
spec:
  template:
    spec:
      kubeadmConfigSpec:
        initConfiguration:
          nodeRegistration: &registration
            name: "{{ local_hostname }}"
            kubeletExtraArgs:
              - name: cloud-provider
                value: external
        joinConfiguration:
          nodeRegistration: *registration
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanMachineTemplate
metadata:
  name: cloudstack-machine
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
  name: cloudstack-worker
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          name: "{{ local_hostname }}"
          kubeletExtraArgs:
            - name: cloud-provider
              value: external
