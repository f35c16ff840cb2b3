"""Logs, results and terminals on their way back."""
