"""Measurements of speed and memory, not tests. Their results: docs/reference/performance.md."""
