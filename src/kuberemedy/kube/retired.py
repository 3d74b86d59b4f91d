"""Flags and feature gates that Kubernetes once had, and that can go with no loss.

Each flag was checked against the real programs: one from 1.17 to 1.34 accepts it.
"""

_FLAGS = """
add-dir-header alsologtostderr experimental-logging-sanitization log-backtrace-at log-dir log-file
log-file-max-size logtostderr one-output skip-headers skip-log-headers stderrthreshold

allow-privileged azure-container-registry-config bootstrap-checkpoint-path chaos-chance cni-bin-dir
cni-cache-dir cni-conf-dir container-runtime docker docker-endpoint docker-env-metadata-whitelist
docker-only docker-root dynamic-config-dir enable-cadvisor-json-endpoints
experimental-check-node-capabilities-before-mount experimental-dockershim
experimental-dockershim-root-directory image-pull-progress-deadline iptables-drop-bit
iptables-masquerade-bit keep-terminated-pod-volumes network-plugin network-plugin-mtu
non-masquerade-cidr pod-infra-container-image really-crash-for-testing redirect-container-streaming
register-schedulable

cloud-config cloud-provider cloud-provider-gce-l7lb-src-cidrs cloud-provider-gce-lb-src-cidrs
default-watch-cache-size deserialization-cache-size enable-inflight-quota-handler enable-swagger-ui
identity-lease-duration-seconds identity-lease-renew-interval-seconds insecure-bind-address
insecure-port kubelet-https master-service-namespace port ssh-user target-ram-mb

allow-untagged-cloud deleting-pods-burst deleting-pods-qps deployment-controller-sync-period
enable-taint-manager horizontal-pod-autoscaler-downscale-delay
horizontal-pod-autoscaler-upscale-delay horizontal-pod-autoscaler-use-rest-clients node-sync-period
pod-eviction-timeout register-retry-count volume-host-allow-local-loopback volume-host-cidr-denylist

algorithm-provider hard-pod-affinity-symmetric-weight use-legacy-policy-config
"""
# Their names suggest a protection, but their features are always on now.
_GATES = """
AdmissionWebhookMatchConditions AdvancedAuditing AppArmor AppArmorFields
BoundServiceAccountTokenVolume CSIServiceAccountToken KMSv2 KMSv2KDF
LegacyServiceAccountTokenCleanUp LegacyServiceAccountTokenNoAutoGeneration
LegacyServiceAccountTokenTracking MatchLabelKeysInPodAffinity PodSecurity
RotateKubeletClientCertificate SeccompDefault ServiceAccountIssuerDiscovery ServiceAccountTokenJTI
ServiceAccountTokenNodeBinding ServiceAccountTokenNodeBindingValidation
ServiceAccountTokenPodNodeInfo StructuredAuthorizationConfiguration Sysctls TokenRequest
TokenRequestProjection ValidatingAdmissionPolicy
"""
FLAGS, GATES = frozenset(_FLAGS.split()), frozenset(_GATES.split())
# Each can go once the flag that took its place is set.
SUCCESSORS = {
    "address": "bind-address",
    "lock-object-name": "leader-elect-resource-name",
    "lock-object-namespace": "leader-elect-resource-namespace",
}
