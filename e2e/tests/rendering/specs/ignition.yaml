format: ignition
verbosity: 2
joinConfiguration:
  nodeRegistration: {name: node-1}
  discovery:
    file:
      kubeConfigPath: /etc/kubernetes/discovery.conf
      kubeConfig:
        cluster: {server: "https://api.test", certificateAuthorityData: aGVsbG8K, insecureSkipTLSVerify: true}
        user:
          authProvider: {name: oidc, config: {client-id: "1000"}}
files:
- {path: /etc/plain, owner: "root:adm", permissions: "0600", content: "100% {{ text }} é\n"}
- {path: /etc/base64, owner: core, permissions: "0755", encoding: base64, content: aGVsbG8K}
- {path: /etc/secret, permissions: "0644", contentFrom: {secret: {name: files, key: one}}}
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
diskSetup:
  partitions: [{device: /dev/vdb, layout: true, overwrite: true, tableType: gpt}]
  filesystems: [{device: /dev/vdb1, filesystem: ext4, label: data, overwrite: true, extraOpts: [-E, discard]}]
mounts: [[data, /var/lib/data, nofail, noatime]]
ntp: {enabled: true, servers: [ntp.test]}
preKubeadmCommands: ["echo 'a'\necho b"]
postKubeadmCommands: ["yes"]
ignition:
  containerLinuxConfig:
    strict: true
    additionalConfig: |
      ignition:
        config:
          append: [{source: "https://config.test/more.ign"}]
        timeouts: {http_total: 60, http_response_headers: 10}
        security: {tls: {certificate_authorities: [{source: "data:,ca"}]}}
      storage:
        disks:
        - device: /dev/vdc
          partitions:
          - {label: a, number: 1, size: 2GiB, start: 1MiB, type_guid: raid_partition}
          - {label: b, number: 2, size: 512MB, guid: 8a7a6e26-5e8f-4cca-a654-46215d4696ac}
        raid: [{name: mirror, level: raid1, devices: [/dev/vdc1, /dev/vdd], spares: 1, options: [--verbose]}]
        filesystems:
        - {name: more, mount: {device: /dev/md/mirror, format: xfs, label: more, wipe_filesystem: yes}}
        files:
        - {path: /opt/a, mode: 0640, user: {id: 500}, group: {name: core}, contents: {inline: "a\n"}}
        - {path: /opt/b, mode: 420, overwrite: false, contents: {inline: !!binary aGVsbG8K}}
        - {path: /opt/empty, mode: 0644}
        - path: /opt/c
          mode: 0755
          contents:
            remote:
              url: https://files.test/c.gz
              compression: gzip
              verification:
                hash:
                  function: sha512
                  sum: cf83e1357eefb8bdf1542850d66d8007d620e4050b5715dc83f4a921d36ce9ce47d0d13c5d85f2b0ff8318d2877eec2f63b931bd47417a81a538327af927da3e
        directories: [{path: /opt/d, mode: 0700}]
        links: [{path: /opt/e, target: /opt/a, hard: false}]
      systemd:
        units:
        - name: kubeadm.service
          enabled: true
          dropins: [{name: 10-after.conf, contents: "[Unit]\nAfter=containerd.service\n"}]
        - {name: locksmithd.service, mask: true}
        - {name: fstrim.timer, enabled: false}
      networkd:
        units:
        - name: 10-eth.network
          contents: "[Match]\nName=eth0\n"
          dropins: [{name: mtu.conf, contents: "[Link]\nMTUBytes=9000\n"}]
      passwd:
        users:
        - {name: ann, ssh_authorized_keys: [ssh-ed25519 BBBB], groups: [adm]}
        - {name: daemon2, uid: 900, system: true, no_create_home: true, no_user_group: true, no_log_init: true}
        groups: [{name: staff, gid: 901, password_hash: "*"}]
      update: {group: Stable, server: "https://updates.test"}
      locksmith: {reboot_strategy: "off", window_start: Sun 01:00, window_length: 1h}
