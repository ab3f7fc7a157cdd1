"""The columns that a site offers to plans."""

from typing import Literal, TypeAlias, get_args

Kind: TypeAlias = Literal["numbers", "categories", "dates", "unknown"]
KINDS: tuple[Kind, ...] = get_args(Kind)

MAX_LISTING_BYTES = 2**18  # about 10,000 columns
