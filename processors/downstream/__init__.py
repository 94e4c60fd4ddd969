"""Readers of events and projections: listeners, warehouse sinks and Faust agents."""
