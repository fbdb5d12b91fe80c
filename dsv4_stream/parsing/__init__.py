"""Raw model output to events. `machine/table.py` is the place to start reading."""
