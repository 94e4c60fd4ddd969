"""`python -m benchmarks`: each workload beside its peer or baseline, with every result checked."""
