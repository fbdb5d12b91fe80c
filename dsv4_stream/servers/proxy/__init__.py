"""Drives an exchange against a hosted endpoint."""
