"""Plan files: reading, expanding and checking them."""
