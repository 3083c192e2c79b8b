"""Other libraries, set up to be as fast as they can."""
