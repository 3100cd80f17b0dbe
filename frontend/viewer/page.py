"""Builds the viewer's self-contained HTML page from the data and `assets/`, and frames it for notebooks."""

from __future__ import annotations

import base64
import hashlib
import html
import json
import string
from importlib import resources
from typing import Any

_STYLES = "page", "listing/listing", "graph/graph", "causes"
_SCRIPTS = (
    *("elements", "text", "selection", "search", "pane", "tiling"),
    *("listing/syntax", "listing/rows", "listing/listing"),
    *("graph/layout", "graph/picture", "graph/graph"),
    *("causes", "status", "main"),
)


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="ascii")


def _allowed(text: str) -> str:
    """How a content security policy names this script or style sheet."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def page(data: dict[str, Any]) -> str:
    """The page is ASCII. All of the user's text is in its JSON, and the script never reads that as HTML."""
    text = json.dumps(data, separators=(",", ":"))
    style = "\n".join(_asset(f"{name}.css") for name in _STYLES)
    script = "\n".join(['"use strict";', *(_asset(f"{name}.js") for name in _SCRIPTS)])
    policy = (
        f"default-src 'none'; script-src {_allowed(script)}; style-src {_allowed(style)}; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )
    return string.Template(_asset("page.html")).substitute(
        policy=policy,
        style=style,
        script=script,
        data=text.replace("<", "\\u003c"),  # Nothing else can end a script element, or open a comment in it.
    )


def framed(page: str) -> str:
    """The page in a sandboxed iframe, whose script can reach neither the notebook nor another frame."""
    text = html.escape(page, quote=False).replace("'", "&#39;")  # JSON is full of the other kind of quote.
    style = "width: 100%; height: 560px; border: 1px solid #8884; border-radius: 6px; resize: vertical"
    return f"<iframe title='agog viewer' sandbox='allow-scripts' style='{style}' srcdoc='{text}'></iframe>"
