"""A `GameLoader` in the forms that other trainers take. No trainer is imported until it is used."""

__all__: list[str] = []
