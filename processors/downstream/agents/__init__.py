"""Faust agents downstream of the events and projections. Importing any module here imports Faust."""
