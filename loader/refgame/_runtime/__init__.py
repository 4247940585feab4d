"""What the machine and its launcher provide: threads, memory, files and ranks."""
