#!/bin/sh
# While the boot with the process ID $1 runs, tells of static pods that keep exiting. kubeadm would blame the kubelet.
told=
looks=0
while [ "$looks" -lt 240 ]; do
  sleep 5
  kill -0 "$1" 2>/dev/null || exit 0
  [ ! -e @SENTINEL@ ] || exit 0
  # A staged machine may wait for hours before it starts any.
  [ -e /etc/kubernetes/manifests/kube-apiserver.yaml ] || continue
  looks=$((looks + 1))
  for pod in etcd kube-apiserver kube-controller-manager kube-scheduler; do
    # The log of the last run that has ended. An API server may well exit twice while etcd starts.
    log=$(printf '%s\n' /var/log/pods/kube-system_*/"$pod"/*.log | sort -V | tail -n 2 | head -n 1)
    case $log in */[01*].log) continue ;; esac
    case $told in *"$log"*) continue ;; esac
    told="$told $log"
    words=$(cut -d ' ' -f 4- "$log" | grep -E '^(Error|panic|flag provided|[EF][0-9]{4} )|"level":"(fatal|panic)"' | tail -n 1)
    printf '@MARKER@%s: %s\n' "$pod" "${words:-$(tail -n 1 "$log" | cut -d ' ' -f 4-)}"
  done
done
