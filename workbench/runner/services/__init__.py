"""The checks and logs of services' instances."""
