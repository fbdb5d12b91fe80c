"""`Turn`: which completions a reply takes, and what the client sees of them."""
