"""Where data sets are kept. A source lists its items in a table, and reads them one by one."""
