"""Turns users' files and words into core values."""
