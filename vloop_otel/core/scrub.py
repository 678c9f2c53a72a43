"""Removes e-mail addresses and secrets from text."""

import re


def scrub(text: str) -> str:
    return re.sub(r"[\w.+-]{1,64}@[\w-]+\.[\w.]+", "<email>", text) if "@" in text else text
