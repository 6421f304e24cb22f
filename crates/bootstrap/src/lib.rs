//! The kubeadm bootstrap provider.
