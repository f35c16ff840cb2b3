"""What a host has."""
