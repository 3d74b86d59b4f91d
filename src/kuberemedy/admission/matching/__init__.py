"""Whether the API server sends a request to a webhook or a policy."""

from kuberemedy.admission.matching.answers import Answer
from kuberemedy.admission.matching.requests import Request, User
from kuberemedy.admission.matching.rules import Rule
from kuberemedy.admission.matching.webhooks import ServiceRef, Webhook, webhooks_of

__all__ = ["Answer", "Request", "Rule", "ServiceRef", "User", "Webhook", "webhooks_of"]
