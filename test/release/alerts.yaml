# `promtool test rules` checks the example alerts against series as kube-state-metrics names them.
rule_files: [../../manifests/examples/alerts.yaml]
evaluation_interval: 5m
tests:
  - name: a failure alerts until the next success
    interval: 5m
    input_series:
      - {series: 'kube_cronjob_created{namespace="shop", cronjob="snapbackup-nightly"}', values: 0+0x36}
      - {series: 'kube_cronjob_status_last_successful_time{namespace="shop", cronjob="snapbackup-nightly"}', values: 60+0x23 7200+0x12}
      - {series: 'kube_job_created{namespace="shop", job_name="snapbackup-nightly-1"}', values: _x12 3600+0x24}
      - {series: 'kube_job_failed{namespace="shop", job_name="snapbackup-nightly-1", condition="true"}', values: _x12 1+0x24}
      - {series: 'kube_job_failed{namespace="shop", job_name="snapbackup-nightly-1", condition="false"}', values: _x12 0+0x24}
      - {series: 'kube_job_owner{namespace="shop", job_name="snapbackup-nightly-1", owner_kind="CronJob", owner_name="snapbackup-nightly"}', values: _x12 1+0x24}
    alert_rule_test:
      - {eval_time: 30m, alertname: SnapbackupFailed}
      - eval_time: 90m
        alertname: SnapbackupFailed
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, cronjob: snapbackup-nightly}
            exp_annotations: {summary: The last backup of shop/snapbackup-nightly failed}
      - {eval_time: 150m, alertname: SnapbackupFailed}

  - name: only a schedule with no success in 26 hours is overdue
    interval: 5m
    input_series:
      - {series: 'kube_cronjob_created{namespace="shop", cronjob="snapbackup-never"}', values: 0+0x330}
      - {series: 'kube_cronjob_created{namespace="shop", cronjob="snapbackup-nightly"}', values: 0+0x330}
      - {series: 'kube_cronjob_status_last_successful_time{namespace="shop", cronjob="snapbackup-nightly"}', values: _x288 86400+0x42}
      - {series: 'kube_cronjob_created{namespace="shop", cronjob="reports"}', values: 0+0x330}
    alert_rule_test:
      - {eval_time: 25h, alertname: SnapbackupOverdue}
      - eval_time: 27h
        alertname: SnapbackupOverdue
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, cronjob: snapbackup-never}
            exp_annotations: {summary: shop/snapbackup-never has had no Completed backup for 26 hours}
