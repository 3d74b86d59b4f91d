---
namespace: kuberemedy
name: k8s
version: 0.1.0
readme: README.md
authors:
  - The kuberemedy maintainers
description: Find why a Kubernetes cluster is broken, mend it, prove it, and undo it if not.
license:
  - Apache-2.0
tags:
  - kubernetes
  - networking
  - linux
