"""Objects as rows of an update or a page."""

from collections.abc import Mapping
from typing import Any

from .._protocol.packing import MAX_VALUE_BYTES, pack
from .recorder import Losses
from .registry import Entry

#: Rows handled between two checkpoints, so that a large class delays nothing else.
STRIDE = 500


def pack_row(
    entry: Entry, values: dict[str, Any], errors: Mapping[str, str], losses: Losses
) -> bytes:
    """An object over the size limit goes out without its largest values, and says so."""
    # A Row, spelt out: to build one and turn it into a map takes longer than packing it.
    row = {"version": entry.definition.schema.version, "key": entry.key, "values": values}
    packed = pack({**row, "errors": errors} if errors else row)
    if len(packed) <= MAX_VALUE_BYTES:
        return packed
    schema = entry.definition.name
    losses.count("oversized_object", f"a {schema} is over {MAX_VALUE_BYTES} bytes", kind=schema)
    sizes = {name: len(pack(value)) for name, value in values.items()}
    errors, excess = dict(errors), len(packed) - MAX_VALUE_BYTES
    for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if excess > 0:
            errors[name] = f"left out: it packs to {sizes[name]} bytes"
            excess -= sizes[name]
            del values[name]
    return pack({**row, "errors": errors})
