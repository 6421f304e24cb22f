#!/bin/sh
# Makes an admin.conf that trusts every CA of the cluster, before `kubeadm join` runs with the configuration $1.
set -eu
for phase in download-certs certs kubeconfig; do
  kubeadm join phase control-plane-prepare "$phase" --config "$1"
done
# The configuration may skip that phase.
[ -f /etc/kubernetes/admin.conf ] || exit 0
bundle=$(base64 -w 0 <"$(cat "$(dirname "$0")/bundle-path")")
sed -i "s|^\( *certificate-authority-data: \).*|\1$bundle|" /etc/kubernetes/admin.conf
