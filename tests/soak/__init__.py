"""Two trainers, a cache builder and two replicas, under seeded mishaps."""
