"""Answers a query with one page. The console asks for the next, so it sets the pace."""

from bisect import bisect_right

import trio

from .._errors import InvalidValueError, RefusedError
from .._protocol.messages import Page, Query
from .._protocol.packing import BATCH_BYTES
from .._protocol.predicate import compile_test
from .context import Caller, Context
from .gauges import Gauges
from .registry import Entry
from .rows import STRIDE, pack_row
from .served import look_up

PAGE_ROWS = 1000
#: The objects that one page looks at. A page may therefore be empty and not the last.
PAGE_SCAN = 20_000


async def serve_query(context: Context, gauges: Gauges, query: Query, caller: Caller) -> None:
    """Raises RefusedError."""
    try:
        test, reads = compile_test(query.where)
    except InvalidValueError as error:
        raise RefusedError("bad-predicate", str(error)) from None
    table = following = None
    if source := context.registry.sources.get(query.schema):
        entries, following = await look_up(gauges.pools, source, query.key, query.after)
    else:
        table = context.registry.table(query.schema)
        entries = context.registry.matching(query.schema, query.key)
    start = position = bisect_right(entries, query.after, key=lambda entry: entry.serial)

    chosen: list[Entry] = []
    while position < min(len(entries), start + PAGE_SCAN) and len(chosen) < PAGE_ROWS:
        entry = entries[position]
        position += 1
        if (
            not reads
            or not reads.isdisjoint(entry.definition.gauges)
            or test(entry.state.snapshot())
        ):
            chosen.append(entry)
        if position % STRIDE == 0:
            await trio.lowlevel.checkpoint()
    readings = await gauges.read(chosen)

    # From here to the reply nothing waits, so the page is as new as its clock says.
    rows, size, handled = [], 0, 0
    for entry, (measured, errors) in zip(chosen, readings, strict=False):
        if size >= BATCH_BYTES:
            break
        handled += 1
        values = entry.state.snapshot() | measured
        # An object whose gauge failed may or may not match. It is shown, with its error.
        matches = test(values) or not reads.isdisjoint(errors)
        if matches and (source or entry.state in context.registry.by_state):
            rows.append(pack_row(entry, values, errors, context.losses))
            size += len(rows[-1])
    after, revision = following, table.revision if table else 0
    if handled < len(chosen):
        after = chosen[handled - 1].serial
    elif position < len(entries):
        after = entries[position - 1].serial
    page = Page(context.name, context.stream, query.id, context.clock(), revision, after)
    context.reply(caller, page, rows=rows)
