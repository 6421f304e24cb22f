locals {
  control_plane = {
    apiVersion = "controlplane.cluster.x-k8s.io/v1beta2"
    kind       = "KubeadmControlPlane"
    metadata   = { name = "shop" }
  }
  cluster = {
    apiVersion = "cluster.x-k8s.io/v1beta2"
    kind       = "Cluster"
    spec = {
      controlPlaneRef = { kind = "KubeadmControlPlane", name = "shop" }
    }
  }
  workers = templatefile("workers.yaml.tftpl", { pools = ["general", "batch"], commands = ["swapoff -a"] })
}

output "manifest" {
  value = join("---\n", [yamlencode(local.cluster), yamlencode(local.control_plane), local.workers])
}
