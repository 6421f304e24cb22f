#!/bin/sh
# Fills etcd's data directory from a snapshot, before `kubeadm init` runs with the configuration $1.
set -eu
umask 077
here=$(dirname "$0")
trap 'echo "capstan: restoring etcd failed while $doing" >&2' EXIT

# kubeadm knows the image, and the member's name and address. Its checks also pull the image.
doing="asking kubeadm for etcd's settings"
kubeadm init phase preflight --config "$1"
kubeadm init phase etcd local --config "$1"
mv /etc/kubernetes/manifests/etcd.yaml "$here/etcd.yaml"
flag() { sed -n "s/^ *- --$1=//p" "$here/etcd.yaml" | tail -n 1; }
data=$(flag data-dir) name=$(flag name) peer=$(flag initial-advertise-peer-urls)
image=$(sed -n 's/^ *image: //p' "$here/etcd.yaml" | head -n 1)
: "${data:?}" "${name:?}" "${peer:?}" "${image:?}"

doing="downloading the snapshot, whose link may have expired"
set --
[ ! -f "$here/ca.crt" ] || set -- --cacert "$here/ca.crt"
mkdir -p "$data"
curl --silent --show-error --fail --globoff --proto =http,https --retry 8 --retry-connrefused "$@" \
  --output "$data/snapshot.db" --url "$(cat "$here/url")"
doing="checking the snapshot's SHA-256"
[ "$(sha256sum <"$data/snapshot.db" | cut -d ' ' -f 1)" = "$(cat "$here/sha256")" ]

doing="running etcdutl from $image"
containerd() { ctr --address "$(cat "$here/socket")" --namespace k8s.io "$@"; }
root=$(mktemp -d)
containerd images mount "$image" "$root"
"$root/usr/local/bin/etcdutl" snapshot restore "$data/snapshot.db" --data-dir "$data/restored" \
  --name "$name" --initial-cluster "$name=$peer" --initial-advertise-peer-urls "$peer" \
  --initial-cluster-token "$(cat /proc/sys/kernel/random/uuid)" \
  --bump-revision "$(cat "$here/revision-bump")" --mark-compacted
containerd images unmount --rm "$root"
mv "$data/restored/member" "$data/member"
rm -r "$data/restored" "$data/snapshot.db" "$here/url"
trap - EXIT
