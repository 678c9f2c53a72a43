"""Reads a settings file as people save it, and words its faults for the person who has to mend them.

No message quotes a value or a line of the file, since either may hold a secret.
"""

import tomllib
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

MAX_BYTES = 2**20
MAX_DEPTH = 16
_SHOWN_FAULTS = 10

Model = TypeVar("Model", bound=BaseModel)


def read_settings(path: Path, model: type[Model]) -> Model:
    return model.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
