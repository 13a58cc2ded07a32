"""What the commands print, with or without a terminal."""
