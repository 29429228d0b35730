"""Turns what users hand over into the checked records that the engine and the core trust."""
