"""All that is known of how a tag is spelt. It knows no state of the machine."""
