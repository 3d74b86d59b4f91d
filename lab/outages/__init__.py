"""Outages made on real kubeadm clusters, and what kuberemedy does about each."""
