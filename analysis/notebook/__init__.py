"""Results that draw themselves in a notebook."""
