"""Benchmarks on a real cluster."""
