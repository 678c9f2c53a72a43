"""Grafana dashboards, their provisioning and alert rules."""
