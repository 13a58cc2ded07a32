"""The agent loop, its context, roles and prompts."""
