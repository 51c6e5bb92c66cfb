# This scrapes a gateway whose config has "metrics: {address: 192.0.2.1}". The alerts rely on the first job's name.
rule_files: [alerts.yml]
scrape_configs:
  - job_name: appliance
    scrape_interval: 15s
    static_configs:
      - targets: ["192.0.2.1:9470"]
  - job_name: node
    static_configs:
      - targets: ["192.0.2.1:9100"]
