"""What the suites, the guard and the GPU report share: data, clocks, servers and the report."""
