"""Render a template as one HTML file that works offline."""

import hashlib
from base64 import b64encode
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


def render_page(name: str, data: object, **values: Any) -> str:
    """`data` is passed to the page's script, the only script that its content security policy allows."""
    script = (files("longpaint.reports") / "templates" / f"{name}.js").read_text(encoding="utf-8")
    checksum = b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment = Environment(loader=PackageLoader("longpaint.reports"), autoescape=True, undefined=StrictUndefined)
    return environment.get_template(f"{name}.html").render(data=data, script=script, checksum=checksum, **values)
