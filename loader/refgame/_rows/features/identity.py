"""Tells one encoder from all others."""

from dataclasses import fields

import xxhash

from ..._pixels import Pixels
from .encoder import Encoder

_MOST_ALIASES = 256
# Some models take notes as they run, such as a count of calls. That changes their hash, but not
# their features. So this maps the hash that our calls left a model with to the one it had before.
_earlier: dict[str, str] = {}


class Identity:
    """Made before an encoder's first run, and completed by `settle` after it."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._first = encoder.inspect()
        self._origin = _earlier.get(self._first.whole, self._first.whole)

    def settle(self) -> None:
        """Adds what only a run shows: the weights of lazy modules, and modules that are hidden."""
        features = self._encoder.features
        self._hidden = self._encoder.hidden_from(self._first)
        now = self._encoder.inspect(*self._hidden)
        self._state = now.whole
        self.takes_notes = now.whole != self._first.whole
        self.unseen = self._first.unseen or now.unseen
        """What the fingerprint does not cover, if anything."""
        if self._hidden and not self.unseen:
            self.unseen = f"where its {type(self._hidden[0]).__name__} comes from"
        del self._first  # It holds all that it has met.

        # Only options that differ from the defaults, so that a later one changes no key.
        usual = Pixels()
        options = [(option.name, getattr(features.pixels, option.name)) for option in fields(usual)]
        changed = [(name, value) for name, value in options if value != getattr(usual, name)]
        parts = (self._origin, now.weights, changed, features.name, features.dtype)
        self.fingerprint = xxhash.xxh3_128_hexdigest(ascii(parts).encode())
        self.is_known = not self.unseen or features.name is not None
        """Whether rows may be shared with any encoder that has this fingerprint."""

    def note_own_calls(self) -> None:
        """Accepts what has changed since the last look, when only we have used the model."""
        if not self.takes_notes:
            return
        self._state = self._encoder.inspect(*self._hidden).whole
        if len(_earlier) >= _MOST_ALIASES:
            _earlier.clear()
        _earlier[self._state] = self._origin

    def still_holds(self) -> bool:
        return self.is_known and self._encoder.inspect(*self._hidden).whole == self._state
