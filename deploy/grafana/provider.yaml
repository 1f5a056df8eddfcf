apiVersion: 1
providers:
  - name: firstlight
    type: file
    options: { path: /dashboards }
