"""Models: providers, the embedded model, metering, and tool calls for models that have none."""
