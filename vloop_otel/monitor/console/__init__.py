"""The console, where an incident is worked. `views` has what each page says, and `templates` how it looks."""

from vloop_otel.monitor.console.views.saved import render_page

__all__ = ["render_page"]
