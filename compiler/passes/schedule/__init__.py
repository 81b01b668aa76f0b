"""Passes that decide what runs when, and on which warps."""
