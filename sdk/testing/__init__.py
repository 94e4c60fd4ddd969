"""Testing workflows."""
