"""Load programs that use the SDK or HTTP. Each runs as a process of its own and prints its figures as JSON."""
