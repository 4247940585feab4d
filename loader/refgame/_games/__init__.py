"""Games as item numbers: a pure function of table, rules, seed, epoch and game number."""
