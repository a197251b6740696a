global:
  scrape_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: gyrec
    authorization: {credentials_file: /run/secrets/api_key}
    static_configs:
      - targets: ["gyrec:8000"]
