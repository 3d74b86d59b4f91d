# Alert rules for the metrics of `kuberemedy metrics`. The times suit a run every 15 minutes.
groups:
  - name: kuberemedy
    rules:
      - alert: KuberemedyError
        expr: kuberemedy_finding{severity="error"} == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.source }}: {{ $labels.id }}:{{ $labels.subject }} {{ $labels.host }}"
          description: Run `kuberemedy diagnose` to see the evidence and the fix.

      - alert: KuberemedyCheckFailed
        expr: kuberemedy_check_failed == 1
        # Two runs in a row, so that a node's reboot alerts nobody.
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.source }}: not checked: {{ $labels.id }} {{ $labels.host }}"
          description: This part of the cluster may be broken. Run `kuberemedy diagnose`.

      - alert: KuberemedyNotRunning
        expr: time() - kuberemedy_run_timestamp_seconds > 3600 or absent(kuberemedy_run_timestamp_seconds)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: kuberemedy has written no metrics for an hour.
          description: Check its timer, and node_exporter's textfile folder.

      # A kubelet renews its own when 10% to 30% of a year is left.
      - alert: KuberemedyCertificateExpires
        expr: kuberemedy_certificate_expiration_timestamp_seconds - time() < 21 * 86400
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.source }}: {{ $labels.path }} on {{ $labels.host }} has under 21 days left."
          description: Run `kuberemedy fix -e kuberemedy_renew_expiring=true`.
