"""Producers make rows, tiers keep them, and a store finds them."""
