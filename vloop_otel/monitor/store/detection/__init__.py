"""What the detectors ask of the store."""
