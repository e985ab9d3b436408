"""Keys and seeds that come from what a thing is, never from its position in a grid."""

import hashlib
import json


def content_key(*parts: object) -> str:
    """Hash JSON-like values. The order of a dictionary's keys does not matter."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def derived_seed(*parts: object) -> int:
    """Return a 60-bit seed for the random stream that `parts` name."""
    return int(content_key(*parts)[:15], 16)
