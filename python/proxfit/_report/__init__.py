"""Reads a fitted estimator back, for its summary and its plots."""
