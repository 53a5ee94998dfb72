"""What every page has at hand, and how one is rendered."""

import math
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse

from .._schema.model import SEVERITIES, Ref
from ..console import Gap, Record
from . import display, links, questions
from .access import Access
from .actions import Actions
from .guard import is_trusted
from .model import Observatory
from .views import View

T = TypeVar("T")

_FILTERS = "ago clip key_text number numeric_type quantity show spell stamp"


class Pager(NamedTuple):
    """``name`` is the query parameter that holds the page's number."""

    name: str
    number: int
    size: int
    total: int

    @property
    def last(self) -> int:
        return max(1, math.ceil(self.total / self.size))


class Paged(NamedTuple, Generic[T]):
    rows: Sequence[T]
    pager: Pager


def paged(request: Request, rows: Sequence[T], size: int, name: str = "page") -> Paged[T]:
    """A page beyond the end is the last one, since lists shrink while people read them."""
    pager = Pager(name, questions.whole(request.query_params, name, 1), size, len(rows))
    number = min(pager.number, pager.last)
    return Paged(rows[(number - 1) * size : number * size], pager._replace(number=number))


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: display.visible(value) if type(value) is str else value,
    )
    for each in _FILTERS.split():
        templates.filters[each] = getattr(display, each)
    templates.tests.update(
        ref=lambda value: isinstance(value, Ref),
        record=lambda value: isinstance(value, Record),
        gap=lambda value: isinstance(value, Gap),
        moment=lambda value: hasattr(value, "tzinfo"),
        numeric=display.is_number,
    )
    templates.globals.update(
        url=links.url, to_object=links.to_object, to_lead_up=links.to_lead_up, SEVERITIES=SEVERITIES
    )
    return templates


class Site:
    def __init__(
        self, seen: Observatory, access: Access, actions: Actions, views: Mapping[str, View]
    ) -> None:
        self.seen, self.access, self.actions, self.views = seen, access, actions, views
        self._templates = _templates()

    def render(
        self,
        request: Request,
        template: str,
        status: int = 200,
        *,
        live: bool = True,
        **values: Any,
    ) -> HTMLResponse:
        """Whoever has not been admitted sees nothing of the fleet or the broker."""
        trusted = is_trusted(request)
        admitted = status != 421 and (trusted or self.access.open_to_read)
        present = {each.name for each in self.seen.classes()} if admitted else set()
        page = self._templates.get_template(template).render(
            values,
            path=request.scope["path"],
            query=request.query_params,
            varied=partial(links.varied, request),
            link=self.seen.status if admitted else None,
            views=[v for v in self.views.values() if present.intersection(v.schemas)],
            has_token=bool(self.access.token),
            actions_allowed=self.access.actions,
            trusted=trusted,
            live=live and admitted and status == 200,
            now=time.time(),
        )
        return HTMLResponse(page, status)
