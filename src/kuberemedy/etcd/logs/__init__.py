"""Why etcd stopped, from its log."""

from kuberemedy.etcd.logs.explanation import Explanation, explain, looks_like_log

__all__ = ["Explanation", "explain", "looks_like_log"]
