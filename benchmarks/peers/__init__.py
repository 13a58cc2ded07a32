"""Relevo beside other durable agent frameworks, on one scripted provider: `python -m benchmarks.peers`."""
