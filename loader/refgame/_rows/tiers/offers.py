"""Which tiers get rows that have just been made. Each function gives how many were kept."""

from collections.abc import Sequence

from ..._arrays import Bytes, Ints
from ..producers.producer import DeviceRows, Filled
from .tier import Tier


def offer(tiers: Sequence[Tier], filled: Filled, rows: Bytes, kept: int = 0) -> int:
    """Each tier gets what those before it had no room for, and a durable one gets all."""
    for tier in tiers:
        if tier.is_durable:
            kept = max(kept, tier.offer(filled.records, rows))
        elif not (filled.is_shared and tier.is_on_host):
            kept += tier.offer(filled.records[kept:], rows[kept:])
    return kept


def offer_on_device(tiers: Sequence[Tier], records: Ints, landed: DeviceRows) -> int:
    kept = 0
    for tier in tiers:
        kept += tier.offer_on_device(records[kept:], landed.rows[kept:])
    return kept


def offer_downloads(tiers: Sequence[Tier], records: Ints, landed: DeviceRows, kept: int) -> int:
    """Follows `offer_on_device`, which has `kept` some. Only rows that a tier wants are fetched."""
    for tier in tiers:
        start = 0 if tier.is_durable else kept
        end = start + tier.room(len(records) - start)
        if tier.is_on_host and end > start:
            rows = landed.device.download(landed.rows[start:end])
            kept = max(kept, start + tier.offer(records[start:end], rows))
    return kept
