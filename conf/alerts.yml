# Alert rules for Prometheus. Name this file under rule_files in prometheus.yml, call the scrape
# job hpcnode, and set the thresholds to suit the cluster.
groups:
  - name: hpcnode
    rules:
      - alert: HpcnodeHeadDown
        expr: up{job="hpcnode"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The head at {{ $labels.instance }} does not answer. No job can be submitted."

      - alert: HpcnodeFault
        expr: hpcnode_faults > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The cluster has faults. `hpcnode cluscfg view` lists them."

      - alert: HpcnodeBackupOverdue
        expr: >
          time() - hpcnode_last_backup_timestamp_seconds > hpcnode_backup_interval_seconds
          and hpcnode_backup_interval_seconds > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The scheduled backup is an hour late. `hpcnode cluscfg view` says why."

      # For backups that are taken by hand or by cron.
      - alert: HpcnodeNoRecentBackup
        expr: >
          time() - (hpcnode_last_backup_timestamp_seconds > 0) > 2 * 86400
          and hpcnode_backup_interval_seconds == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "No backup has succeeded for two days."

      - alert: HpcnodeKeyExpiring
        expr: hpcnode_expiring_keys > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A key or token must be replaced soon. `hpcnode cluscfg view` names it."

      - alert: HpcnodeSlowDisk
        expr: histogram_quantile(0.9, rate(hpcnode_commit_seconds_bucket[10m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The head's commits are slow, and every request waits for one. Check its disk."

      - alert: HpcnodeNodeUnreachable
        expr: hpcnode_node_state{state="Unreachable"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node }} is unreachable."

      - alert: HpcnodeNodeFault
        expr: hpcnode_node_faults > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node }} has a fault. See `hpcnode node view {{ $labels.node }}`."

      - alert: HpcnodeNodeMemoryFull
        expr: hpcnode_node_memory_busy_bytes / hpcnode_node_memory_bytes > 0.97
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node }} has almost no memory left."

      - alert: HpcnodeGpuFailed
        expr: hpcnode_gpu_state{state="Failed"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.node }} is out of service."

      - alert: HpcnodeGpuWasted
        expr: hpcnode_gpu_state{state=~"Idle|Outside"} == 1
        for: 2h
        labels: {severity: info}
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.node }} is held idle, or used outside the queue."

      - alert: HpcnodeNothingRuns
        expr: >
          hpcnode_jobs{state="Queued"} > 0
          and ignoring (state) hpcnode_jobs{state="Running"} == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Jobs are queued and none runs. `hpcnode job why` says what one waits for."

      - alert: HpcnodeLongWait
        expr: hpcnode_user_longest_wait_seconds > 3 * 86400
        labels: {severity: info}
        annotations:
          summary: "A job of {{ $labels.user }} has been queued for {{ $value | humanizeDuration }}."

      - alert: HpcnodeHoursNearlySpent
        expr: hpcnode_limit_used{amount=~".*_hours"} / (hpcnode_limit_max > 0) > 0.9
        labels: {severity: info}
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of the {{ $labels.amount }} under the limit
            {{ $labels.limit }} are spent{{ with $labels.user }} by {{ . }}{{ end }}.
