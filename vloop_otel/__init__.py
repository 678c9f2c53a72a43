"""Monitoring for verification loops: generate, check, retry with the reason."""
