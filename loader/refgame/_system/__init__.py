"""What the machine provides: threads, memory and devices."""
