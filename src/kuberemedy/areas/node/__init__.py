"""The kubelet, the container runtime, and what they need of their node."""
