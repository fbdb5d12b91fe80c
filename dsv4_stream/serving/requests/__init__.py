"""The neutral request: checking a body, and the rules for its history, tools and thinking."""
