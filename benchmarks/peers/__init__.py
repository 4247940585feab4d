"""Other loaders, each set up to give the same games as refgame, as fast as we could make it.

The games are drawn beforehand, so a peer pays nothing for them. Each reads an image once for a
batch, uses all cores, reuses its buffers, and leaves its channels where they are fastest.
"""

import importlib.util


def installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False
