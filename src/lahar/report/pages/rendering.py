"""Renders the templates, under a content security policy that lets a browser run only our own style and script."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from html import escape
from importlib.resources import files
from itertools import islice

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from lahar.cluster.reason import counted
from lahar.objects.quantity import describe_amount
from lahar.report.text import COUNTS, Best, printable, roughly

MOST_ROWS = 20_000
"""The most rows in one table. A browser is slow to open a page with many more."""

_FOLDER = files(__package__) / "templates"
_STYLE = (_FOLDER / "page.css").read_text("utf-8")
_SCRIPT = "".join((_FOLDER / f"{name}.js").read_text("utf-8") for name in ("filters", "listings", "nodes", "page"))


def _digest(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"


POLICY = (
    f"default-src 'none'; style-src {_digest(_STYLE)}; script-src {_digest(_SCRIPT)}; img-src data:; "
    "base-uri 'none'; form-action 'none'"
)
LIVE_POLICY = f"{POLICY}; connect-src 'self'"
"""The live page may also fetch itself again."""


def _shown(value: object) -> object:
    """Escapes text as for a terminal, so that a control character or a change of direction shows as its code."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _text(text: str) -> str:
    return escape(printable(text), quote=False)


def _cells(row: Sequence[str], openings: Sequence[str]) -> Markup:
    """Writes the cells of a table's row. A template would take several times as long over thousands of them."""
    return Markup(
        "".join(
            [
                f'<td class="best">{_text(cell)}' if type(cell) is Best else opening + _text(cell)
                for opening, cell in zip(openings, row, strict=True)
            ]
        )
    )


def _lines(lines: Iterable[str]) -> Markup:
    return Markup("\n".join(map(_text, lines)))


def _amount(amount: int, resource: str) -> str:
    words = describe_amount(resource, amount)
    return f"{int(words):,}" if words.isdigit() else words


_environment = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    finalize=_shown,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.globals.update(
    POLICY=POLICY, STYLE=Markup(_STYLE), SCRIPT=Markup(_SCRIPT), COUNTS=COUNTS, MOST_ROWS=MOST_ROWS, zip=zip
)
_environment.filters.update(
    counted=counted, roughly=roughly, grouped="{:,}".format, at_most=islice, of=_amount, cells=_cells, lines=_lines
)


def render(template: str, **values: object) -> Iterator[str]:
    """Renders a template in many small pieces, so that a server can attend to other work between them."""
    return _environment.get_template(template).generate(values)
