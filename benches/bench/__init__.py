"""Tidegate's benchmarks. `benches/run` starts them; docs/reference/performance.md describes the method."""
