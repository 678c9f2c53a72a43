"""Generated files: Grafana dashboards and rules, Prometheus rules and the report page."""
