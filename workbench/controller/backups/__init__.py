"""Copy a lab into a folder, and bring it back. Neither needs a running controller."""
