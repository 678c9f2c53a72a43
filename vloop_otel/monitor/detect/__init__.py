"""Detectors, attribution and alert state."""
