"""Raw model output to events. `machine.py` is the place to start reading."""
