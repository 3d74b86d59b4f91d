"""Flags and feature gates that Kubernetes once had, and that can go with no loss."""

_FLAGS = """
add-dir-header alsologtostderr log-backtrace-at log-dir log-file log-file-max-size logtostderr
one-output skip-headers skip-log-headers stderrthreshold

allow-privileged api-servers azure-container-registry-config cadvisor-port chaos-chance cni-bin-dir
cni-cache-dir cni-conf-dir container-runtime containerized docker-disable-shared-pid docker-endpoint
dynamic-config-dir enable-cadvisor-json-endpoints experimental-check-node-capabilities-before-mount
experimental-dockershim experimental-dockershim-root-directory image-pull-progress-deadline
iptables-drop-bit iptables-masquerade-bit keep-terminated-pod-volumes network-plugin
network-plugin-dir network-plugin-mtu non-masquerade-cidr pod-infra-container-image
really-crash-for-testing redirect-container-streaming register-schedulable require-kubeconfig

cloud-config cloud-provider cloud-provider-gce-l7lb-src-cidrs cloud-provider-gce-lb-src-cidrs
default-watch-cache-size deserialization-cache-size enable-swagger-ui
identity-lease-duration-seconds identity-lease-renew-interval-seconds insecure-bind-address
insecure-port kubelet-https master-service-namespace port repair-malformed-updates ssh-user
storage-versions target-ram-mb

allow-untagged-cloud deleting-pods-burst deleting-pods-qps enable-taint-manager
horizontal-pod-autoscaler-downscale-delay horizontal-pod-autoscaler-upscale-delay
horizontal-pod-autoscaler-use-rest-clients node-sync-period pod-eviction-timeout
register-retry-count volume-host-allow-local-loopback volume-host-cidr-denylist

algorithm-provider failure-domains hard-pod-affinity-symmetric-weight use-legacy-policy-config
"""
# These guarded a protection that is now always on.
_GATES = """
AdmissionWebhookMatchConditions AdvancedAuditing AppArmor AppArmorFields
BoundServiceAccountTokenVolume KMSv2 KMSv2KDF LegacyServiceAccountTokenCleanUp
LegacyServiceAccountTokenNoAutoGeneration LegacyServiceAccountTokenTracking PodSecurity
RotateKubeletClientCertificate SeccompDefault ServiceAccountIssuerDiscovery TokenRequest
TokenRequestProjection ValidatingAdmissionPolicy
"""
FLAGS, GATES = frozenset(_FLAGS.split()), frozenset(_GATES.split())
# Each can go once the flag that took its place is set.
SUCCESSORS = {"address": "bind-address"}
