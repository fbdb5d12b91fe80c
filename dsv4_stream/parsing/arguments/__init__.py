"""From the text of values to the JSON of a call, by what the tools declare."""
