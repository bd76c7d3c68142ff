# What priorwatch cannot report through its own hooks: trouble with itself.
groups:
  - name: priorwatch
    rules:
      - alert: PriorwatchDown
        expr: up{job="priorwatch"} == 0 or priorwatch_ready == 0
        for: 5m
        annotations:
          summary: The daemon is not working on its input. /readyz says why.
      - alert: PriorwatchFallingBehind
        expr: min_over_time(priorwatch_lag[5m]) > 1.5 * max_over_time(priorwatch_lag[5m] offset 10m) + 10000
        annotations:
          summary: Input is arriving faster than it is read.
      - alert: PriorwatchHookFailing
        expr: min_over_time(priorwatch_hook_pending[10m]) > 0 or increase(priorwatch_hook_dropped_total[1h]) > 0
        annotations:
          summary: Alerts are not reaching the hook {{ $labels.hook }}.
      - alert: PriorwatchReloadRefused
        expr: priorwatch_reload_success == 0
        annotations:
          summary: The configuration on disk is not the one in force. The log says why.
