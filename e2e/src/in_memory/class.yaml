apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: DevClusterTemplate
metadata: {name: cluster}
spec: {template: {spec: {backend: {inMemory: {}}}}}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: CapstanControlPlaneTemplate
metadata: {name: control-plane}
spec:
  template:
    spec:
      kubeadmConfigSpec: {preKubeadmCommands: [first]}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata: {name: in-memory}
spec:
  infrastructure:
    templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: DevClusterTemplate, name: cluster}
  controlPlane:
    templateRef: {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: CapstanControlPlaneTemplate, name: control-plane}
    machineInfrastructure:
      templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: DevMachineTemplate, name: machine}
  workers:
    machineDeployments:
      - class: worker
        bootstrap:
          templateRef: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: CapstanConfigTemplate, name: worker}
        infrastructure:
          templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: DevMachineTemplate, name: machine}
  variables:
    - name: command
      required: true
      schema: {openAPIV3Schema: {type: string}}
  patches:
    - name: command
      definitions:
        - selector:
            apiVersion: controlplane.cluster.x-k8s.io/v1beta2
            kind: CapstanControlPlaneTemplate
            matchResources: {controlPlane: true}
          jsonPatches:
            - op: replace
              path: /spec/template/spec/kubeadmConfigSpec/preKubeadmCommands
              valueFrom: {template: "[{{ .command }}]"}
        - selector:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: CapstanConfigTemplate
            matchResources: {machineDeploymentClass: {names: [worker]}}
          jsonPatches:
            - op: replace
              path: /spec/template/spec/preKubeadmCommands
              valueFrom: {template: "[{{ .command }}]"}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: NAME
  annotations: {capstan.cluster.x-k8s.io/dial-endpoint: "true"}
spec:
  topology:
    classRef: {name: in-memory}
    version: v1.33.4
    controlPlane: {replicas: 3}
    workers:
      machineDeployments: [{class: worker, name: workers, replicas: 1}]
    variables: [{name: command, value: first}]
