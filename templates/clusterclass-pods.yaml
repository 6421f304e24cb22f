# Clusters whose machines are pods of a host cluster. Each needs a credentials Secret in its namespace, and an overlay CNI.
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: pods
spec:
  infrastructure:
    templateRef:
      apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
      kind: CapstanClusterTemplate
      name: pods
  controlPlane:
    templateRef:
      apiVersion: controlplane.cluster.x-k8s.io/v1beta2
      kind: CapstanControlPlaneTemplate
      name: pods-control-plane
    machineInfrastructure:
      templateRef:
        apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
        kind: CapstanMachineTemplate
        name: pods-control-plane
  workers:
    machineDeployments:
      - class: default-worker
        bootstrap:
          templateRef:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: CapstanConfigTemplate
            name: pods-worker
        infrastructure:
          templateRef:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
            kind: CapstanMachineTemplate
            name: pods-worker
  variables:
    - name: credentials
      required: true
      schema:
        openAPIV3Schema:
          type: string
          description: The Secret, in the Cluster's namespace, that holds the host cluster's kubeconfig.
          minLength: 1
          default: pods-credentials
    - name: endpointType
      required: true
      schema:
        openAPIV3Schema:
          type: string
          description: The type of the host's Service in front of the API servers.
          enum: [ClusterIP, LoadBalancer]
          default: ClusterIP
    - name: nodeImage
      required: true
      schema:
        openAPIV3Schema:
          type: string
          description: The machines' image. With no tag or digest, its tag is the Kubernetes version.
          minLength: 1
          default: localhost/capstan-node
    - name: requests
      required: true
      schema:
        openAPIV3Schema:
          type: object
          description: What the host cluster sets aside for each machine.
          default: {}
          properties:
            cpu:
              type: string
              description: Processor time in cores, such as "2" or 1500m.
              default: "1"
            memory:
              type: string
              description: Memory, such as 4Gi.
              default: 2Gi
  patches:
    - name: cluster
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
            - op: replace
              path: /spec/template/spec/pods/loadBalancer/type
              valueFrom:
                variable: endpointType
    - name: machines
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
            kind: CapstanMachineTemplate
            matchResources:
              controlPlane: true
              machineDeploymentClass:
                names: [default-worker]
          jsonPatches:
            - op: replace
              path: /spec/template/spec/pods/image
              valueFrom:
                variable: nodeImage
            # A patch cannot reach into a list.
            - op: replace
              path: /spec/template/spec/pods/podTemplate/spec/containers
              valueFrom:
                template: |
                  - name: node
                    resources:
                      requests: {{ toJson .requests }}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanClusterTemplate
metadata:
  name: pods
spec:
  template:
    spec:
      identityRef:
        name: pods-credentials
      pods:
        loadBalancer:
          type: ClusterIP
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: CapstanControlPlaneTemplate
metadata:
  name: pods-control-plane
spec:
  template:
    spec:
      kubeadmConfigSpec:
        clusterConfiguration:
          apiServer:
            # For `kubectl port-forward` to the endpoint's Service.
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
        preKubeadmCommands:
          # Only the first machine has this file. A pod may not resize the host's connection table.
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
  name: pods-control-plane
spec:
  template:
    spec:
      pods:
        image: localhost/capstan-node
        podTemplate:
          spec:
            containers:
              - name: node
                resources:
                  requests:
                    cpu: "1"
                    memory: 2Gi
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanMachineTemplate
metadata:
  name: pods-worker
spec:
  template:
    spec:
      pods:
        image: localhost/capstan-node
        podTemplate:
          spec:
            containers:
              - name: node
                resources:
                  requests:
                    cpu: "1"
                    memory: 2Gi
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: CapstanConfigTemplate
metadata:
  name: pods-worker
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
