"""Which lease gets which hosts, and when. It knows no jobs."""
