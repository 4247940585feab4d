"""The batch service. Start it with `refgame-serve`."""
