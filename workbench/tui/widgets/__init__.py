"""The table, its frame and its cells, which every view is made of."""
