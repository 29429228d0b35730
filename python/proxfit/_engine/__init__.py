"""Runs checked problems on the compiled core."""
