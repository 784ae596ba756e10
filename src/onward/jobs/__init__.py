"""The jobs that run on the loop."""
