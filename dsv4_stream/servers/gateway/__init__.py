"""Drives a `Turn` against an engine.

`app` routes a request to its protocol, `service` makes a `Turn` of it, and `turn` gets that turn's
completions from one of `backends`.
"""
