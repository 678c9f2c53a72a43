"""What every part shares: events, verdicts, dimensions, prices and the catalog."""
