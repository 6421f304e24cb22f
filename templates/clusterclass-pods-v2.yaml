# Clusters whose machines are pods of a host cluster. Each needs a credentials Secret in its namespace, and an overlay CNI.
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: pods-v2
spec:
  infrastructure:
    templateRef:
      apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
      kind: CapstanClusterTemplate
      name: pods-v2
  controlPlane:
    templateRef:
      apiVersion: controlplane.cluster.x-k8s.io/v1beta2
      kind: CapstanControlPlaneTemplate
      name: pods-v2-control-plane
    machineInfrastructure:
      templateRef:
        apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
        kind: CapstanMachineTemplate
        name: pods-v2-control-plane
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
            name: pods-v2-worker
        infrastructure:
          templateRef:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
            kind: CapstanMachineTemplate
            name: pods-v2-worker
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
  name: pods-v2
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
  name: pods-v2-control-plane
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
            # For `kubectl port-forward` to the endpoint's Service.
            certSANs: [localhost, 127.0.0.1]
        initConfiguration:
          # A load balancer may take minutes to pass traffic.
          timeouts:
            controlPlaneComponentHealthCheckSeconds: 1200
            kubernetesAPICallSeconds: 600
          nodeRegistration:
            ignorePreflightErrors: [SystemVerification]
            kubeletExtraArgs:
              - name: cloud-provider
                value: external
        joinConfiguration:
          timeouts:
            controlPlaneComponentHealthCheckSeconds: 1200
            kubernetesAPICallSeconds: 600
            discoverySeconds: 600
          nodeRegistration:
            ignorePreflightErrors: [SystemVerification]
            kubeletExtraArgs:
              - name: cloud-provider
                value: external
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: CapstanMachineTemplate
metadata:
  name: pods-v2-control-plane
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
  name: pods-v2-worker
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
  name: pods-v2-worker
spec:
  template:
    spec:
      capstan:
        strict: true
        kubeletConfiguration:
          evictionHard: {nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%}
      joinConfiguration:
        timeouts:
          kubernetesAPICallSeconds: 600
          discoverySeconds: 600
        nodeRegistration:
          ignorePreflightErrors: [SystemVerification]
          kubeletExtraArgs:
            - name: cloud-provider
              value: external
