"""The `dsv4-stream` command. `main.py` lists its options."""
