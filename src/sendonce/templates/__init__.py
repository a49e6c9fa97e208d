"""Versioned templates, and the sandbox that turns them and an event into a message."""

from sendonce.templates.catalog import Catalog, Rendered, Unrenderable
from sendonce.templates.drafts import Preview, channel_of
from sendonce.templates.problems import Problem
from sendonce.templates.samples import sample
from sendonce.templates.store import (
    Deletion,
    InvalidTemplate,
    Template,
    current,
    delete,
    export_folder,
    get,
    history,
    import_folder,
    install_shipped,
    preview,
    publish,
    rollback,
)
from sendonce.templates.syntax import LAYOUT

__all__ = [
    "LAYOUT",
    "Catalog",
    "Deletion",
    "InvalidTemplate",
    "Preview",
    "Problem",
    "Rendered",
    "Template",
    "Unrenderable",
    "channel_of",
    "current",
    "delete",
    "export_folder",
    "get",
    "history",
    "import_folder",
    "install_shipped",
    "preview",
    "publish",
    "rollback",
    "sample",
]
