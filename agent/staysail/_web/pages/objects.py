"""The classes, a table of objects, and one object with its charts and forms."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from ..._errors import InvalidValueError
from ..._schema.model import Field, Schema, ValueType
from .. import charts, display, forms, questions
from ..guard import Problem
from ..model import HistoryError, SeenObject
from ..site import Pager, Site, paged

_ROWS = 50
_COLUMNS = 12
_CHARTS = 9
_PERIODS = ("5m", "15m", "1h", "6h", "1d", "7d", "30d")


def _fields(schema: Schema | None, rows: list[SeenObject]) -> list[Field]:
    """An agent that has not described a class yet still has its values shown."""
    if schema:
        return list(schema.fields)
    names = dict.fromkeys(name for row in rows for name in row.values)
    return [Field(name, ValueType("any"), "property") for name in names]


async def table(site: Site, request: Request) -> Response:
    query, seen = request.query_params, site.seen
    if not query.get("schema"):
        return site.render(request, "classes.html", classes=paged(request, seen.classes(), 100))
    number, found, error = questions.whole(query, "page", 1), None, ""
    try:
        found = await questions.objects(seen, query, (number - 1) * _ROWS, _ROWS)
        if number > (last := Pager("page", number, _ROWS, found.total).last):
            number, found = last, await questions.objects(seen, query, (last - 1) * _ROWS, _ROWS)
    except InvalidValueError as mistake:
        error = str(mistake)
    fields = _fields(found.schema, found.rows) if found else []
    others = [field for field in fields if field.role != "key" and not field.secret]
    chosen = query.getlist("show") or [field.name for field in others[:_COLUMNS]]
    return site.render(
        request,
        "objects.html",
        400 if error else 200,
        found=found,
        error=error,
        keys=[field for field in fields if field.role == "key"],
        columns=[field for field in others if field.name in chosen],
        others=others,
        pager=Pager("page", number, _ROWS, found.total if found else 0),
    )


async def _fitting_period(site: Site, row: SeenObject, name: str) -> str:
    """An hour, unless a young history would be a sliver at the edge of it."""
    start = datetime.now(UTC) - timedelta(hours=1)
    series = await site.seen.series(row.agent, row.schema, row.key, name, start=start, points=12)
    steps = next(iter(series.lines.values()))
    age = next((len(steps) - at for at, value in enumerate(steps) if value is not None), 12)
    return "5m" if age <= 1 else "15m" if age <= 3 else "1h"


async def history(
    site: Site, request: Request, row: SeenObject, names: Sequence[str]
) -> dict[str, Any]:
    """A page of charts. A history that cannot be read does not take the rest of a page with it."""
    query, page = request.query_params, paged(request, names, _CHARTS, "charts")
    drawn, period, error = [], query.get("start", "").strip(), ""
    try:
        for name in page.rows:
            period = period or await _fitting_period(site, row, name)
            start, end = questions.moment(query, "start", period), questions.moment(query, "end")
            assert start
            ask = partial(site.seen.series, row.agent, row.schema, row.key, start=start, end=end)
            drawn.append(charts.plot(await ask(name)))
    except HistoryError as trouble:
        error = str(trouble)
    return {
        "charts": drawn,
        "pager": page.pager,
        "error": error,
        "periods": _PERIODS,
        "period": period,
    }


async def one(site: Site, request: Request) -> Response:
    query, seen = request.query_params, site.seen
    agent = questions.agent(seen, questions.needed(query, "agent"))
    name = questions.needed(query, "schema")
    schema = seen.schema(name, agent.name)
    key = questions.key(query, schema)
    found = await seen.objects(name, agent=agent.name, key=key, limit=2)
    if len(found.rows) != 1:
        what = f"{name} {display.key_text(key)}".rstrip()
        if why := found.failures.get(agent.name):
            raise Problem(503, "no-answer", f"{what} cannot be read now: {why}")
        count = "more than one" if found.rows else "no"
        raise Problem(404, "no-such-object", f"{agent.name} has {count} {what}")
    row, schema = found.rows[0], found.schema
    fields = _fields(schema, found.rows)
    properties = {field.name for field in fields if field.role == "property"}
    statistics = sorted(seen.statistics(row), key=properties.__contains__)
    return site.render(
        request,
        "object.html",
        agent=agent,
        row=row,
        schema=schema,
        fields=fields,
        failures=found.failures,
        writable=forms.controls(field for field in fields if field.writable),
        methods=[(m, forms.controls(m.arguments)) for m in schema.methods] if schema else [],
        drawn=await history(site, request, row, statistics),
    )
