"""What the rules of the table do, by the part of the turn that they read."""
