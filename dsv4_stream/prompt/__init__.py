"""Messages to the exact prompt. `encode.py` is the place to start reading."""
