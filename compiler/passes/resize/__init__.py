"""Passes that cut and join logical blocks until they suit the hardware."""
