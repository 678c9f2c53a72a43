"""Generated files: Grafana dashboards and rules, Prometheus rules, and the Collector's and Compose's configuration."""
