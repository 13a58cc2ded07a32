"""What is drawn when a person watches. Only this package imports rich and prompt_toolkit."""
