"""The page at `/`, and the pictures on it."""

from importlib.resources import files

from fastapi import FastAPI, Response

from .. import pictures
from ..service import Service
from .guard import as_json

ASSETS = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/charts.js": ("charts.js", "text/javascript"),
}


def add_page(app: FastAPI, service: Service) -> None:
    for path, (name, kind) in ASSETS.items():
        _add_asset(app, path, (files(__package__) / "static" / name).read_bytes(), kind)

    @app.get("/v1/map")
    def item_map() -> Response:
        """Trending items, with their directions flattened to two dimensions."""
        return as_json(pictures.item_map(service))

    @app.get("/v1/spaces")
    def spaces() -> Response:
        """Each subspace of the search model: its curvature, and the most clicked nodes in two dimensions."""
        return as_json(pictures.subspaces(service))


def _add_asset(app: FastAPI, path: str, content: bytes, kind: str) -> None:
    app.get(path, include_in_schema=False)(lambda: Response(content, media_type=kind))
