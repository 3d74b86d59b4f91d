apiVersion: v2
name: ingress-nginx
description: A stand-in with the names and the port values of the real chart
version: 0.1.0
