"""The admission policy: which script is in force, the gates that ask it, and the replay."""
