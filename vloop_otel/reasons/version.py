"""How a stored rejection says which rules described it. The monitor reads those of other versions again."""

from typing import Final

# Raise this with any release that gives a known reason another fingerprint or signature, or scrubs it differently.
RULES: Final = 2
# It ends a signature, which every format carries. The first rules left no stamp.
STAMP: Final = f"~{RULES}"
# It starts every id that is no verdict's code. It stays, so that better rules leave most causes their ids.
PREFIX: Final = "v1-"
