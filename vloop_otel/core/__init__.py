"""What the user's process and the monitor share: events, verdicts, fingerprints and the catalog."""
