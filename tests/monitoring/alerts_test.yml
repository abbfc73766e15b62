# For `promtool test rules`. Beside each series that must fire is one that must not.

rule_files: [../../monitoring/alerts.yml]
evaluation_interval: 1m

tests:
  - name: gradients missing
    interval: 1m
    input_series:
      - { series: 'weft_parameters_without_gradient{instance="always", cause="detached"}', values: 2x9 }
      - { series: 'weft_backward_passes_total{instance="always", outcome="incomplete"}', values: 0+5x9 }
      - { series: 'weft_parameters_without_gradient{instance="once", cause="unused"}', values: 0x9 }
      - { series: 'weft_backward_passes_total{instance="once", outcome="incomplete"}', values: 0 1x8 }
      - { series: 'weft_gradient_faults_total{instance="always", cause="detached"}', values: 0+10x9 }
      - { series: 'weft_gradient_faults_total{instance="step", cause="not_cleared"}', values: 0 4x8 }
      - { series: 'weft_gradient_faults_total{instance="never", cause="not_cleared"}', values: 0x9 }
      - { series: 'weft_parameters_without_gradient{instance="never", cause="unused"}', values: 0x9 }
      - { series: 'weft_backward_passes_total{instance="never", outcome="complete"}', values: 0+5x9 }
    alert_rule_test:
      - eval_time: 2m
        alertname: WeftGradientsMissing
        exp_alerts:
          - &always
            exp_labels: { severity: warning, instance: always, cause: detached }
            exp_annotations: { summary: Parameters get no gradient at always }
          - exp_labels: { severity: warning, instance: once, outcome: incomplete }
            exp_annotations: { summary: Parameters get no gradient at once }
          - exp_labels: { severity: warning, instance: step, cause: not_cleared }
            exp_annotations: { summary: Parameters get no gradient at step }
      - { eval_time: 9m, alertname: WeftGradientsMissing, exp_alerts: [*always] }

  - name: node lost
    interval: 1m
    input_series:
      - { series: 'weft_node_up{instance="driver", node="gone"}', values: 1 0 0 }
      - { series: 'weft_node_up{instance="driver", node="back"}', values: 1 0 1 }
      - { series: 'weft_links{instance="driver"}', values: 3 1 2 }
      - { series: 'weft_node_up{instance="ended", node="a"}', values: 1 0 0 }
      - { series: 'weft_links{instance="ended"}', values: 1 0 0 }
    alert_rule_test:
      - eval_time: 2m
        alertname: WeftNodeLost
        exp_alerts:
          - exp_labels: { severity: critical, instance: driver, node: gone }
            exp_annotations: { summary: driver has lost its node gone }

  - name: node slow
    interval: 1m
    input_series:
      - { series: 'weft_node_busy_seconds_total{job="a", instance="1", node="slow", phase="forward"}', values: 0+15x20 }
      - { series: 'weft_node_busy_seconds_total{job="a", instance="1", node="slow", phase="backward"}', values: 0+30x20 }
      - { series: 'weft_node_busy_seconds_total{job="a", instance="2", node="fast", phase="forward"}', values: 0+15x20 }
      - { series: 'weft_node_busy_seconds_total{job="even", instance="3", phase="forward"}', values: 0+55x20 }
      - { series: 'weft_node_busy_seconds_total{job="even", instance="4", phase="forward"}', values: 0+50x20 }
      - { series: 'weft_node_busy_seconds_total{job="idle", instance="5", phase="forward"}', values: 0+9x20 }
      - { series: 'weft_node_busy_seconds_total{job="idle", instance="6", phase="forward"}', values: 0+1x20 }
    alert_rule_test:
      - eval_time: 20m
        alertname: WeftNodeSlow
        exp_alerts:
          - exp_labels: { severity: warning, job: a, instance: "1", node: slow }
            exp_annotations: { summary: "slow is busy for 75% of the time, far more than the other nodes" }

  - name: driver relaying
    interval: 1m
    input_series:
      - { series: 'weft_relayed_bytes_total{instance="much"}', values: 0+120000000x20 }
      - { series: 'weft_relayed_bytes_total{instance="little"}', values: 0+1000x20 }
    alert_rule_test:
      - eval_time: 20m
        alertname: WeftDriverRelaying
        exp_alerts:
          - exp_labels: { severity: warning, instance: much }
            exp_annotations: { summary: much relays 2MB/s between its nodes }

  - name: node down
    interval: 1m
    input_series:
      - { series: 'up{job="weft", instance="gone"}', values: 1 0 0 }
      - { series: 'up{job="weft", instance="back"}', values: 1 0 1 }
      - { series: 'up{job="other", instance="theirs"}', values: 0 0 0 }
    alert_rule_test:
      - { eval_time: 1m, alertname: WeftNodeDown, exp_alerts: [] }
      - eval_time: 2m
        alertname: WeftNodeDown
        exp_alerts:
          - exp_labels: { severity: critical, job: weft, instance: gone }
            exp_annotations: { summary: gone does not answer }

  - name: loss not finite
    interval: 1m
    input_series:
      - { series: 'weft_train_loss{instance="a"}', values: 1 NaN }
      - { series: 'weft_test_loss{instance="a"}', values: 1 NaN }
      - { series: 'weft_test_loss{instance="b"}', values: 1 Inf }
      - { series: 'weft_dropped_sites_total{instance="c", cause="unfit"}', values: 0 1 }
      - { series: 'weft_train_loss{instance="well"}', values: 1 1e30 }
      - { series: 'weft_dropped_sites_total{instance="well", cause="late"}', values: 0 1 }
    alert_rule_test:
      - { eval_time: 0m, alertname: WeftLossNotFinite, exp_alerts: [] }
      - eval_time: 1m
        alertname: WeftLossNotFinite
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: "A loss or an update at a is not finite, or otherwise unfit" }
          - exp_labels: { severity: critical, instance: b }
            exp_annotations: { summary: "A loss or an update at b is not finite, or otherwise unfit" }
          - exp_labels: { severity: critical, instance: c, cause: unfit }
            exp_annotations: { summary: "A loss or an update at c is not finite, or otherwise unfit" }

  - name: round stalled
    interval: 1m
    input_series:
      - { series: 'weft_federations{instance="stuck"}', values: 1x15 }
      - { series: 'weft_last_round_timestamp_seconds{instance="stuck"}', values: 0x15 }
      - { series: 'weft_round_progress_ratio{instance="stuck"}', values: 0.5x15 }
      - { series: 'weft_federations{instance="failing"}', values: 1x15 }
      - { series: 'weft_last_round_timestamp_seconds{instance="failing"}', values: 0x15 }
      - { series: 'weft_round_progress_ratio{instance="failing"}', values: 0x12 0.2 0.4 0.6 }
      - { series: 'weft_rounds_total{instance="failing", outcome="failed"}', values: 0x11 1x3 }
      - { series: 'weft_federations{instance="slow"}', values: 1x15 }
      - { series: 'weft_last_round_timestamp_seconds{instance="slow"}', values: 0x15 }
      - { series: 'weft_round_progress_ratio{instance="slow"}', values: 0+0.01x15 }
      - { series: 'weft_federations{instance="quick"}', values: 1x15 }
      - { series: 'weft_last_round_timestamp_seconds{instance="quick"}', values: 0+60x15 }
      - { series: 'weft_federations{instance="hub"}', values: 2x15 }
      - { series: 'weft_last_round_timestamp_seconds{instance="hub", job_id="1"}', values: 0x15 }
      - { series: 'weft_rounds_total{instance="hub", job_id="1", outcome="failed"}', values: 0x11 1x3 }
      - { series: 'weft_last_round_timestamp_seconds{instance="hub", job_id="2"}', values: 0x15 }
      - { series: 'weft_round_progress_ratio{instance="hub", job_id="2"}', values: 0+0.01x15 }
      - { series: 'weft_federations{instance="done"}', values: 1 0x14 }
      - { series: 'weft_last_round_timestamp_seconds{instance="done"}', values: 0x15 }
    alert_rule_test:
      - { eval_time: 9m, alertname: WeftRoundStalled, exp_alerts: [] }
      - eval_time: 15m
        alertname: WeftRoundStalled
        exp_alerts:
          - exp_labels: { severity: warning, instance: stuck }
            exp_annotations: { summary: No round has counted at stuck for 15m 0s }
          - exp_labels: { severity: warning, instance: failing }
            exp_annotations: { summary: No round has counted at failing for 15m 0s }
          - exp_labels: { severity: warning, instance: hub, job_id: "1" }
            exp_annotations: { summary: No round has counted at hub for 15m 0s }

  - name: memory near quota
    interval: 1m
    input_series:
      - { series: 'weft_quota_used_bytes{instance="north", driver="hub"}', values: 10 95 95 }
      - { series: 'weft_quota_bytes{instance="north", driver="hub"}', values: 100x2 }
      - { series: 'weft_quota_used_bytes{instance="north", driver="modest"}', values: 85x2 }
      - { series: 'weft_quota_bytes{instance="north", driver="modest"}', values: 100x2 }
      - { series: 'weft_quota_used_bytes{instance="north", driver="gone"}', values: 0x2 }
      - { series: 'weft_quota_bytes{instance="north", driver="gone"}', values: 0x2 }
    alert_rule_test:
      - { eval_time: 1m, alertname: WeftMemoryNearQuota, exp_alerts: [] }
      - eval_time: 2m
        alertname: WeftMemoryNearQuota
        exp_alerts:
          - exp_labels: { severity: warning, instance: north, driver: hub }
            exp_annotations: { summary: hub holds 95% of its quota at north }

  # The test's clock starts at 0, and 2592000 seconds are 30 days.
  - name: certificate expiring
    interval: 1m
    input_series:
      - { series: 'weft_certificate_expiry_timestamp_seconds{instance="near"}', values: 2592060x2 }
      - { series: 'weft_certificate_expiry_timestamp_seconds{instance="renewed"}', values: 2592060x1 31536000 }
      - { series: 'weft_certificate_expiry_timestamp_seconds{instance="far"}', values: 31536000x2 }
      - { series: 'weft_certificate_expiry_timestamp_seconds{instance="none"}', values: Inf Inf Inf }
    alert_rule_test:
      - { eval_time: 0m, alertname: WeftCertificateExpiring, exp_alerts: [] }
      - eval_time: 2m
        alertname: WeftCertificateExpiring
        exp_alerts:
          - exp_labels: { severity: warning, instance: near }
            exp_annotations: { summary: The certificate of near has 29d 23h 59m 0s left }
