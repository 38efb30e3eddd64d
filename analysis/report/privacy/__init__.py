"""A study's privacy, for its readers and for the clients that must carry it out."""
