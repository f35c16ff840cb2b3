"""Themes and keys, as the user has set them."""
