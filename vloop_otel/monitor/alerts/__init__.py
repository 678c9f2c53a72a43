"""Alerts and incidents, and their tables."""
