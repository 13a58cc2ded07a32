"""Relevo: an orchestrator for AI agents that you can leave running."""
