apiVersion: 1
providers:
  - {name: gyrec, type: file, options: {path: /etc/grafana/dashboards}}
