"""Events to and from OTLP, and where they are sent."""
