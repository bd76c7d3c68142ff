apiVersion: 1
providers:
  - name: priorwatch
    type: file
    options: {path: /etc/grafana/dashboards}
