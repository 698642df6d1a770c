"""Reads an engine's index."""

import struct


def sections_of(data):
    """Each section's offset and size, read as docs/engines.md says."""
    magic, version, index_size, _, count = struct.unpack_from("<8s4Q", data)
    assert (magic, version) == (b"DOPPIOEN", 1)
    sections, at, end = {}, 40, 32 + index_size
    for _ in range(count):
        (length,) = struct.unpack_from("<Q", data, at)
        name, size, _ = struct.unpack_from(f"<{length}s2Q", data, at + 8)
        at += length + 24
        sections[name.decode()] = (-(-end // 64) * 64, size)
        end = sum(sections[name.decode()])
    assert end == len(data)
    return sections
