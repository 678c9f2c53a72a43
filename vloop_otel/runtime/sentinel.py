"""No value at all, where None would be one."""

from enum import Enum
from typing import Any, Final


class _Nothing(Enum):  # so that it is itself again after pickling
    NOTHING = "nothing"


NOTHING: Final[Any] = _Nothing.NOTHING
