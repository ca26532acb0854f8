"""Tidegate's benchmarks. `benches/run` starts them; docs/performance.md describes the method."""
