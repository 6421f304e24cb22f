#!/bin/sh
# in-image.sh IMAGE FOLDER [PROGRAM ARGUMENT...] runs an image's program on a folder, while there is no kubelet.
# With no program it only gets the image.
set -eu
image=$1 folder=$2
shift 2
work=$(mktemp -d)
trap 'exit 1' TERM

# Without criSocket, kubeadm takes the one of these that exists.
socket=$(cat "$(dirname "$0")/socket")
for known in /run/containerd/containerd.sock /var/run/crio/crio.sock /var/run/cri-dockerd.sock; do
  [ -n "$socket" ] || [ ! -S $known ] || socket=$known
done

containerd() { ctr --address "$socket" --namespace k8s.io "$@"; }
with_containerd() {
  [ -n "$(containerd images list --quiet "name==\"$image\"")" ] ||
    containerd images pull --hosts-dir /etc/containerd/certs.d "$image" >/dev/null
  [ $# != 0 ] || return 0
  containerd images mount "$image" "$work" >/dev/null
  program=$1
  shift
  "$work$program" "$@" &
  trap 'kill $! 2>/dev/null || true; wait; containerd images unmount --rm "$work" >/dev/null' EXIT
  wait $!
}

cri() { crictl --runtime-endpoint "unix://$socket" --image-endpoint "unix://$socket" --timeout 5m "$@"; }
json() { printf '%s\n' "$@" | sed 's/[\\"]/\\&/g; s/.*/"&"/' | paste -s -d ,; }
with_cri() {
  cri inspecti "$image" >/dev/null 2>&1 || cri pull "$image"
  [ $# != 0 ] || return 0
  # The host's network needs no CNI, and privilege lets SELinux through to the folder.
  linux='"linux": {"security_context": {"privileged": true, "namespace_options": {"network": 2}}}'
  cat >"$work/pod.json" <<END
{"metadata": {"name": "capstan-restore", "namespace": "kube-system", "uid": "$(cat /proc/sys/kernel/random/uuid)"},
 "log_directory": $(json "$work"), $linux}
END
  cat >"$work/container.json" <<END
{"metadata": {"name": "tool"}, "image": {"image": $(json "$image")}, "command": [$(json "$@")], "log_path": "log",
 "mounts": [{"host_path": $(json "$folder"), "container_path": $(json "$folder")}], $linux}
END
  pod=$(cri runp "$work/pod.json")
  trap 'cri rmp --force "$pod" >/dev/null' EXIT
  container=$(cri create "$pod" "$work/container.json" "$work/pod.json")
  cri start "$container" >/dev/null
  status() { cri inspect --output go-template --template "{{.status.$1}}" "$container"; }
  for _ in $(seq 3600); do
    [ "$(status state)" != CONTAINER_EXITED ] || break
    sleep 1
  done
  cri logs "$container"
  [ "$(status state) $(status exitCode)" = "CONTAINER_EXITED 0" ]
}

case $socket in
  *containerd*) with_containerd "$@" ;;
  *) with_cri "$@" ;;
esac
