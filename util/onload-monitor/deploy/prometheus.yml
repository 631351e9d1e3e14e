# Scrapes onload-monitor on every node. Paths are relative to this file.
rule_files:
  - onload-rules.yml

scrape_configs:
  - job_name: onload
    # The page takes rates over a minute, so keep this at 30s or less.
    scrape_interval: 15s
    authorization:
      credentials_file: onload-token
    # That file lists the nodes, and is reread when it changes:
    #   - targets: ["node1:9746", "node2:9746"]
    file_sd_configs:
      - files: [onload-targets.yml]
