defaults:
  - default

fast_dev_run: true
detect_anomaly: true
