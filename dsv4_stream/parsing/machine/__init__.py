"""The grammar of a turn. `table.py` is the place to start reading."""
