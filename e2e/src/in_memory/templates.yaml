apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: DevMachineTemplate
metadata: {name: machine}
spec:
  template:
    spec:
      backend:
        inMemory:
          vm: {provisioning: {startupDuration: 1s, startupJitter: "0"}}
          node: {provisioning: {startupDuration: 1s, startupJitter: "0"}}
          etcd: {provisioning: {startupDuration: 1s, startupJitter: "0"}}
          apiServer: {provisioning: {startupDuration: 1s, startupJitter: "0"}}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: CapstanConfigTemplate
metadata: {name: worker}
spec:
  template:
    spec: {preKubeadmCommands: [first]}
