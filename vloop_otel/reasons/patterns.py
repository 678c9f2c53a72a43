"""Regular expressions that compile on first use, so that importing the package stays cheap."""

import re
from typing import cast


class _Lazy:
    def __init__(self, source: str) -> None:
        self._source = source

    def __getattr__(self, name: str) -> object:
        method = getattr(re.compile(self._source), name)
        setattr(self, name, method)
        return method


def pattern(source: str) -> re.Pattern[str]:
    return cast("re.Pattern[str]", _Lazy(source))
