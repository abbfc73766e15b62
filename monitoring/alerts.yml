# docs/monitoring.md says what to do about each.

groups:
  - name: weft
    rules:
      # The counters catch a pass between two scrapes, and what an optimiser's step finds.
      - alert: WeftGradientsMissing
        expr: >
          weft_parameters_without_gradient > 0
          or on (job, instance) increase(weft_gradient_faults_total[5m]) > 0
          or on (job, instance) increase(weft_backward_passes_total{outcome="incomplete"}[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Parameters get no gradient at {{ $labels.instance }}"

      - alert: WeftNodeDown
        expr: up{job="weft"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      # A program whose cluster has ended has no link, and misses no node.
      - alert: WeftNodeLost
        expr: weft_node_up == 0 and on (job, instance) weft_links > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has lost its node {{ $labels.node }}"

      - alert: WeftNodeSlow
        expr: >
          sum by (job, instance, node) (rate(weft_node_busy_seconds_total[5m])) > 0.5
          > on (job) group_left
          1.3 * quantile by (job) (0.5, sum by (job, instance) (rate(weft_node_busy_seconds_total[5m])))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ or $labels.node $labels.instance }} is busy for {{ $value | humanizePercentage }}
            of the time, far more than the other nodes

      - alert: WeftDriverRelaying
        expr: rate(weft_relayed_bytes_total[5m]) > 1e6
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} relays {{ $value | humanize }}B/s between its nodes"

      # x - x is 0 only for a finite x. A site whose loss is not finite is left out as unfit.
      - alert: WeftLossNotFinite
        expr: >
          weft_train_loss - weft_train_loss != 0
          or weft_test_loss - weft_test_loss != 0
          or on (job, instance, job_id) increase(weft_dropped_sites_total{cause="unfit"}[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "A loss or an update at {{ $labels.instance }} is not finite, or otherwise unfit"

      # A long round is not stalled while its sites report progress.
      - alert: WeftRoundStalled
        expr: >
          time() - weft_last_round_timestamp_seconds > 600
          and on (job, instance) weft_federations > 0
          unless (delta(weft_round_progress_ratio[10m]) > 0
                  unless on (job, instance, job_id)
                  increase(weft_rounds_total{outcome="failed"}[10m]) > 0)
        labels: { severity: warning }
        annotations:
          summary: "No round has counted at {{ $labels.instance }} for {{ $value | humanizeDuration }}"

      - alert: WeftMemoryNearQuota
        expr: weft_quota_used_bytes / weft_quota_bytes > 0.9
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ $labels.driver }} holds {{ $value | humanizePercentage }} of its quota
            at {{ $labels.instance }}

      - alert: WeftCertificateExpiring
        expr: weft_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: { severity: warning }
        annotations:
          summary: "The certificate of {{ $labels.instance }} has {{ $value | humanizeDuration }} left"
