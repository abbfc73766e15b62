# Scrapes a coordinator, the nodes that it lists, and a site on this machine:
#
#   weft train JOB.toml --out DIR --metrics 127.0.0.1:9464
#   weft node --name north --listen 127.0.0.1:7701 --metrics 127.0.0.1:9465
#   prometheus --config.file=monitoring/prometheus.yml --web.listen-address=127.0.0.1:9090

global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: weft
    static_configs:
      - targets: ["127.0.0.1:9464"]
        labels: { role: coordinator }
      - targets: ["127.0.0.1:9465"]
        labels: { role: site }
    # The driver lists its nodes that serve metrics, such as those of a [parallel] job.
    http_sd_configs:
      - url: http://127.0.0.1:9464/targets
        refresh_interval: 15s
