#!/bin/sh
# Fills etcd's data directory from a snapshot, before `kubeadm init` runs with the configuration $1.
set -eu
umask 077
here=$(dirname "$0")
sha256=$(cat "$here/sha256")

# $1 is the file that holds a link. The rest goes to curl.
request() {
  link=$(cat "$here/$1")
  shift
  [ ! -f "$here/ca.crt" ] || set -- --cacert "$here/ca.crt" "$@"
  curl --silent --show-error --fail --globoff --proto =http,https --connect-timeout 20 --speed-time 60 "$@" --url "$link"
}

# A bucket with Object Lock takes no object without a checksum.
report() {
  [ -f "$here/report-url" ] || return 0
  printf %s "$1" >"$here/report"
  md5=$(env printf "$(md5sum <"$here/report" | cut -c 1-32 | sed 's/../\\x&/g')" | base64)
  request report-url --upload-file "$here/report" --header "Content-MD5: $md5" --output /dev/null || true
}

begin() {
  stage=$1 doing=$2
}
trap 'report "failed $stage"; echo "capstan: restoring etcd failed while $doing" >&2' EXIT

flag() { sed -n "s/^ *- --$1=//p" "$here/etcd.yaml" | tail -n 1; }
in_image() { sh "$here/in-image.sh" "$image" "$data" "$@"; }

# Shows that the cluster's etcd takes the data. It also forgets any Node of this machine's name, since the kubelet
# would carry on with that one's provider ID, which cannot be changed.
try_etcd() {
  sh "$here/in-image.sh" "$etcd_image" "$data" /usr/local/bin/etcd --name "$name" --data-dir "$data/restored" \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
    --listen-peer-urls http://127.0.0.1:2380 --quota-backend-bytes=-1 --log-level error &
  key=$(printf %s "$(cat "$here/node-prefix")$name" | base64 -w 0)
  status=0
  curl --silent --fail --noproxy '*' --max-time 60 --retry 150 --retry-delay 2 --retry-max-time 600 --retry-connrefused \
    --output /dev/null --data "{\"key\": \"$key\"}" http://127.0.0.1:2379/v3/kv/deleterange || status=$?
  kill $! || true
  wait $! || true
  return $status
}

unpack() {
  # kubeadm knows the image, and the member's name and address. Its checks also pull the image.
  begin preflight "asking kubeadm for etcd's settings"
  kubeadm init phase preflight --config "$1"
  kubeadm init phase etcd local --config "$1"
  mv /etc/kubernetes/manifests/etcd.yaml "$here/etcd.yaml"
  data=$(flag data-dir) name=$(flag name) peer=$(flag initial-advertise-peer-urls)
  etcd_image=$(sed -n 's/^ *image: //p' "$here/etcd.yaml" | head -n 1)
  image=$etcd_image
  [ ! -f "$here/tool-image" ] || image=$(cat "$here/tool-image")
  : "${data:?}" "${name:?}" "${peer:?}" "${image:?}"

  begin download "downloading the snapshot, whose link may have expired"
  mkdir -p "$data"
  request url --retry 8 --retry-connrefused --output "$data/snapshot.db"
  if [ -f "$here/key" ]; then
    begin decrypt "decrypting the snapshot, which takes openssl"
    mv "$data/snapshot.db" "$data/snapshot.copy"
    openssl enc -d -aes-256-ctr -K "$(cat "$here/key")" -iv 00000000000000000000000000000000 \
      -in "$data/snapshot.copy" -out "$data/snapshot.db"
    rm "$data/snapshot.copy"
  fi
  begin checksum "checking the snapshot's SHA-256"
  [ "$(sha256sum <"$data/snapshot.db" | cut -d ' ' -f 1)" = "$sha256" ]

  begin image "getting $image, which takes ctr or crictl"
  in_image
  begin tool "looking in $image for an etcdutl or etcdctl that can restore; name an image that has one as toolImage"
  can_restore() { in_image "/usr/local/bin/$1" snapshot restore --help 2>&1 | grep -c bump-revision >/dev/null; }
  tool=etcdutl
  can_restore $tool || tool=etcdctl
  can_restore $tool

  begin unpack "running $tool from $image"
  rm -rf "$data/restored"
  in_image "/usr/local/bin/$tool" snapshot restore "$data/snapshot.db" --data-dir "$data/restored" \
    --name "$name" --initial-cluster "$name=$peer" --initial-advertise-peer-urls "$peer" \
    --initial-cluster-token "$(cat /proc/sys/kernel/random/uuid)" \
    --bump-revision "$(cat "$here/revision-bump")" --mark-compacted
  begin etcd "trying the data with the etcd of $etcd_image"
  try_etcd
  mv -T "$data/restored/member" "$data/member"
  rm -r "$data/restored" "$data/snapshot.db"
  echo "capstan: unpacked the snapshot with $tool from $image"
  touch "$here/unpacked"
}

await_the_word() {
  begin waiting "waiting for the old control plane to go"
  # Two days, with a report every half minute.
  for round in $(seq 0 57600); do
    [ $((round % 10)) != 0 ] || report "unpacked $sha256"
    [ "$(request start-url 2>/dev/null)" != "start $sha256" ] || return 0
    sleep 3
  done
  return 1
}

# A provider that gives up on a slow boot may run it again.
[ -f "$here/unpacked" ] || unpack "$1"
[ ! -f "$here/start-url" ] || await_the_word
rm -f "$here/url" "$here/key" "$here/report-url" "$here/start-url"
trap - EXIT
