"""Measurements of speed and memory. They are not tests; docs/performance.md has their results."""
