"""The tabs below a table, which describe its selected row."""
