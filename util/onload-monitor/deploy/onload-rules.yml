# Each monitor compares with its own thresholds, since only it knows routes and waiting operations.
# Its alerts come with the labels kind, subject, text, job_id and user.
groups:
  - name: onload
    rules:
      - alert: OnloadLinkFault
        expr: onload_alert_start_time_seconds{kind=~"link_down|errors|unreachable"}
        labels: {severity: critical}
        annotations: &told
          summary: "{{ $labels.text }}"
          description: "Job affected: {{ or $labels.job_id \"none known\" }}"
      - alert: OnloadLinkDegraded
        expr: onload_alert_start_time_seconds{kind=~"link_narrow|congestion|saturated"}
        for: 5m
        labels: {severity: warning}
        annotations: *told
      - alert: OnloadRankInTrouble
        expr: onload_alert_start_time_seconds{kind=~"stalled|peer_failed|worse_path"}
        labels: {severity: warning}
        annotations: *told
      - alert: OnloadResends
        expr: >-
          sum by (job_id, user, host) (rate(onload_job_resends_total[5m]))
          > 0.01 * sum by (job_id, user, host) (rate(onload_job_messages_total{direction="tx"}[5m])) + 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_id }} on {{ $labels.host }} resends over 1% of its messages"
      - alert: OnloadMonitorDown
        expr: up{job="onload"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "onload-monitor on {{ $labels.instance }} cannot be scraped"
      - alert: OnloadSeveralSweepers
        expr: count(onload_sweep_seconds) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} monitors sweep the subnet; give all but one --no-sweep"
