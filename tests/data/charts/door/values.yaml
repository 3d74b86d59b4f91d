controller:
  extraArgs: []
  service:
    loadBalancerSourceRanges: []
tcp: {}
