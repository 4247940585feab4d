"""The CPU kernel: vector code that is compiled at first use."""
