"""Prometheus rules and their promtool tests."""
