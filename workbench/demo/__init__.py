"""A throw-away lab on this machine, and a script of work that keeps arriving in it."""
