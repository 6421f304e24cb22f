#!/bin/sh
# A machine's first process, already in a cgroup namespace of its own. It readies the pod and becomes systemd.
set -eu

if ! command -v cloud-init >/dev/null; then
  echo "this image has no cloud-init, so it cannot be a node" >&2
  exit 1
fi

# The mounts still show the host's cgroups, where this machine's kubelet would remove the host's pods.
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
  umount -l /sys/fs/cgroup
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
else
  umount -R -l /sys/fs/cgroup
  mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
  while IFS=: read -r _ controllers _; do
    case $controllers in "" | name=*) continue ;; esac
    mkdir "/sys/fs/cgroup/$controllers"
    mount -t cgroup -o "$controllers" cgroup "/sys/fs/cgroup/$controllers"
  done </proc/self/cgroup
  set -- SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1 systemd.unified_cgroup_hierarchy=0
fi

# Only now is the address known.
seed=/var/lib/cloud/seed/nocloud
mkdir -p "$seed" /etc/cloud/cloud.cfg.d
install -m 600 /etc/capstan/user-data "$seed/user-data"
{ cat /etc/capstan/meta-data && echo "local-ipv4: \"${POD_IP:?}\""; } >"$seed/meta-data"
cp /etc/capstan/cloud.cfg /etc/cloud/cloud.cfg.d/99_capstan.cfg

mkdir -p /run/systemd/system/cloud-init.target.wants
cp /etc/capstan/capstan-report.service /run/systemd/system/
ln -sf ../capstan-report.service /run/systemd/system/cloud-init.target.wants/

exec /sbin/init "$@"
