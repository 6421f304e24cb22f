format: cloud-config
verbosity: 4
clusterConfiguration:
  certificatesDir: /srv/pki
  imageRepository: registry.test/k8s
  featureGates: {RootlessControlPlane: false}
  certificateValidityPeriodDays: 30
  caCertificateValidityPeriodDays: 365
  encryptionAlgorithm: ECDSA-P256
  dns: {imageRepository: registry.test/dns, imageTag: v1.12.1}
  controllerManager: &component
    extraArgs: &arguments
    - {name: profiling, value: "false"}
    - {name: empty, value: ""}
    - {name: switch, value: "off"}
    extraEnvs: &environment
    - {name: PLAIN, value: "1_000"}
    - {name: FIELD, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}}
    - {name: LIMIT, valueFrom: {resourceFieldRef: {containerName: a, resource: limits.cpu, divisor: "1"}}}
    - {name: MAP, valueFrom: {configMapKeyRef: {name: a, key: b, optional: true}}}
    - {name: SECRET, valueFrom: {secretKeyRef: {name: a, key: b, optional: false}}}
    extraVolumes:
    - {name: audit, hostPath: /var/log/audit, mountPath: /audit, readOnly: true, pathType: DirectoryOrCreate}
    - {name: cache, hostPath: /var/cache, mountPath: /cache, readOnly: false}
  scheduler: *component
  apiServer:
    <<: *component
    certSANs: [api.test, 192.0.2.1, "{{ ds.meta_data.local_ipv4 }}"]
  etcd:
    local:
      imageRepository: registry.test/etcd
      imageTag: 3.6.5-0
      dataDir: /data/etcd
      extraArgs: *arguments
      extraEnvs: *environment
      serverCertSANs: [etcd.test]
      peerCertSANs: [peer.test]
initConfiguration:
  bootstrapTokens:
  - token: aaaaaa.0123456789abcdef
    description: "Team #1"
    ttlSeconds: 5400
    usages: [signing, authentication]
    groups: ["system:bootstrappers:kubeadm:default-node-token"]
  nodeRegistration: &registration
    name: "{{ ds.meta_data.local_hostname }}"
    criSocket: unix:///run/containerd/containerd.sock
    taints: [{key: example.test/busy, value: "yes", effect: NoExecute, timeAdded: "2026-01-01T00:00:00Z"}]
    kubeletExtraArgs:
    - {name: provider-id, value: 'test:///{{ v1["instance_id"] }}'}
    - {name: node-labels, value: "zone={{ v1.zones | first }}"}
    ignorePreflightErrors: [Swap]
    imagePullPolicy: Never
    imagePullSerial: false
  localAPIEndpoint: &endpoint {advertiseAddress: 192.0.2.7, bindPort: 6444}
  skipPhases: [addon/kube-proxy]
  patches: {directory: /etc/patches}
  timeouts: &timeouts
    controlPlaneComponentHealthCheckSeconds: 300
    kubeletHealthCheckSeconds: 61
    kubernetesAPICallSeconds: 5
    etcdAPICallSeconds: 3600
    tlsBootstrapSeconds: 120
    discoverySeconds: 0
joinConfiguration:
  nodeRegistration: *registration
  caCertPath: /srv/pki/ca.crt
  controlPlane: {localAPIEndpoint: *endpoint}
  skipPhases: [preflight]
  patches: {directory: /etc/patches}
  timeouts: *timeouts
  discovery:
    tlsBootstrapToken: cccccc.0123456789abcdef
    bootstrapToken:
      token: dddddd.0123456789abcdef
      apiServerEndpoint: api.test:443
      caCertHashes: ["sha256:0000000000000000000000000000000000000000000000000000000000000000"]
      unsafeSkipCAVerification: true
files:
- {path: /etc/plain, owner: "root:adm", permissions: "0600", contentFormat: Raw, content: "a\n\n  b: 'c'\n"}
- {path: /etc/hosts, append: true, content: "192.0.2.7 {{ local_hostname }}\n"}
- {path: /etc/raw, content: 'subnet = "{% raw %}{{.PodCIDR}}{% endraw %}"'}
- {path: /etc/base64, encoding: base64, append: false, content: aGVsbG8K}
- {path: /etc/packed, encoding: gzip+base64, content: H4sIAAAAAAAAAwMAAAAAAAAAAAA=}
- {path: /etc/secret, contentFrom: {secret: {name: files, key: one}}}
- path: /etc/version
  contentFormat: Template
  content: |
    {{- $version := .controlPlane.version -}}
    {{ if .controlPlane }}{{ $version }} {{ slice $version 1 | printf "%q" }} {{ len $version }}{{ end }}
    {{ with .absent }}no{{ else }}{{ "{{" }} v1.instance_id }}{{ end }}
users:
- name: ann
  gecos: Ann Example
  groups: adm, wheel
  homeDir: /home/a
  shell: /bin/bash
  passwd: $6$salt$hash
  primaryGroup: staff
  lockPassword: false
  sudo: ALL=(ALL) NOPASSWD:ALL
  sshAuthorizedKeys: [ssh-ed25519 AAAA ann@example.test]
- name: bob
  groups: "[adm, wheel]"
  passwdFrom: {secret: {name: passwords, key: bob}}
  sudo: '["ALL=(ALL) NOPASSWD:/bin/a", "ALL=(ALL) /bin/b"]'
diskSetup:
  partitions:
  - {device: /dev/vdb, layout: true, overwrite: false, tableType: gpt}
  - device: /dev/vdc
    tableType: mbr
    diskLayout:
    - {percentage: 10}
    - {percentage: 10, partitionType: Linux}
    - {percentage: 10, partitionType: LinuxSwap}
    - {percentage: 10, partitionType: LinuxRAID}
    - {percentage: 10, partitionType: LVM}
    - {percentage: 10, partitionType: Fat32}
    - {percentage: 10, partitionType: NTFS}
    - {percentage: 10, partitionType: LinuxExtended}
  filesystems:
  - {device: /dev/vdb, filesystem: ext4, label: data, partition: auto, overwrite: true, extraOpts: [-E, discard]}
  - {device: /dev/vdc1, filesystem: xfs, replaceFS: ntfs}
mounts:
- [LABEL=data, /data, ext4, "defaults,nofail", "0", "2"]
ntp: {enabled: true, servers: [ntp.test, 192.0.2.123]}
bootCommands: ["echo 'boot'"]
preKubeadmCommands: ["yes", "hostnamectl hostname {{ v1['local_hostname'] }}", "cat <<EOF\n\"a\" \\\nEOF\n"]
postKubeadmCommands: ["1_000", "off"]
