"""The apps that our pods serve. Each takes its name from BENCH_APP, so that every measurement starts empty."""
