"""Each feature timed beside its peer: ``python -m benchmarks``."""
