"""How fast kuberemedy is, with its peers measured in the same run."""
