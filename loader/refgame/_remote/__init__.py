"""The client of the batch service, and the wire format that both sides use."""
