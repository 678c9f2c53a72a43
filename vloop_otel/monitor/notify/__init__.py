"""Delivery of alerts to Alertmanager, PagerDuty, Slack and webhooks."""
