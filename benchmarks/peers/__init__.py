"""The same workloads on other engines. Each peer runs from an environment of its own, without sagastream."""
