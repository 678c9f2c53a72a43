"""The catalog's runbooks as one web page, so that the link in a notification opens."""

from functools import cache

from markdown_it import MarkdownIt

from vloop_otel.monitor.deploy.runbooks import KINDS

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>vloop runbooks</title>
<style>
:root { color-scheme: light dark }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 46rem; margin: 2rem auto; padding: 0 1rem }
section { border-top: 1px solid #8886; padding: 0 1rem 1rem }
section:target { background: #8882 }
small { font-weight: normal; opacity: .7 }
</style>
<h1>Runbooks</h1>
<p><code>LOOP</code> stands for the loop that the alert names. <a href="./">The report</a> shows what fires now.</p>
"""


@cache
def runbooks_page() -> str:
    markdown = MarkdownIt("commonmark", {"html": False})
    return _HEAD + "".join(
        f'<section id="{kind.name.lower()}"><h2>{kind.name} <small>{kind.severity}</small></h2>'
        f"{markdown.render(kind.description)}{markdown.render(kind.runbook)}</section>"
        for kind in KINDS
    )
