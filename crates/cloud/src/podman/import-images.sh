#!/bin/sh
# Gives containerd the images beside this file. A failure ends the boot before kubeadm.
set -eu
cd "$(dirname "$0")"
[ -e manifest.json ] || exit 0
exec >>/var/log/cloud-init-output.log 2>&1

if ! tar --create -- * | ctr --namespace k8s.io images import -; then
  echo "capstan: containerd did not take spec.podman.preloadImages"
  # The operator knows a boot's end by this file, which cloud-init will now not write.
  touch /var/lib/cloud/data/result.json
  exit 1
fi
rm -r -- *
