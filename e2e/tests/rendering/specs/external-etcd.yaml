clusterConfiguration:
  controlPlaneEndpoint: api.test:443
  etcd:
    external:
      endpoints: ["https://etcd.test:2379"]
      caFile: /etc/etcd/ca.crt
      certFile: /etc/etcd/client.crt
      keyFile: /etc/etcd/client.key
initConfiguration:
  nodeRegistration: {taints: []}
joinConfiguration:
  nodeRegistration: {taints: []}
  discovery:
    file:
      kubeConfigPath: /etc/kubernetes/discovery.conf
      kubeConfig:
        cluster: {tlsServerName: api.test, proxyURL: "http://proxy.test:3128", insecureSkipTLSVerify: false}
        user:
          exec:
            command: /usr/bin/login
            args: [--node, "{{ v1.instance_id }}"]
            env: [{name: DEBUG, value: "no"}]
            provideClusterInfo: true
users: [{name: ann, inactive: true}]
ntp: {enabled: false}
