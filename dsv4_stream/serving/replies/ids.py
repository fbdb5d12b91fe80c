"""The random end of an id.

A writer draws two. One ends its call ids, and is the key to the turn's reasoning in a server's
memory. All its other ids, which get logged and shared, end in the other.
"""

import os


def random_suffix() -> str:
    return os.urandom(12).hex()
