"""The ways into the store: journal files, OTLP requests and attempt logs."""
