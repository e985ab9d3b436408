"""Keys and seeds that come from what a thing is, never from its position in a grid."""

import hashlib
import json


def content_key(*parts: object) -> str:
    """A hash of JSON-like values; the order of a dictionary's keys does not matter."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def derived_seed(*parts: object) -> int:
    """A 60-bit seed for the random stream that `parts` name."""
    return int(content_key(*parts)[:15], 16)
