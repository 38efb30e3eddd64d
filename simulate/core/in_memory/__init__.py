"""Users' functions that have no file, as in a notebook: what they are known by, and how they travel."""
