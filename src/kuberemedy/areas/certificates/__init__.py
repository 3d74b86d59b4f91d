"""The certificates and kubeconfigs of the cluster's own programs."""
