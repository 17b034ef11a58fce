"""Models that take token ids. Id 7 is no nearer to 8 than to 900, so no small edit of them exists.

Whole numbers alone prove nothing, since counts are fair features. A lookup in a table does.
"""

from collections.abc import Hashable, Iterable, Sequence

from deepxplore_py.errors import ModelError

Operation = tuple[str, Sequence[Hashable], Sequence[Hashable]]
"""Its kind as its framework spells it, its inputs and its outputs."""

_LOOKUPS = {"onehot": 0, "embeddinglookup": 0} | dict.fromkeys(
    ("gather", "gatherv2", "resourcegather", "embedding", "embeddingbag"), 1
)
"""Which input holds the ids."""
_KEEP_IDS = {
    *("cast", "convert", "to", "tocopy", "long", "int", "quantize", "dequantize", "identity"),
    *("reshape", "view", "flatten", "squeeze", "unsqueeze", "expanddims", "transpose", "permute"),
    *("t", "contiguous", "clone", "round", "clip", "clipbyvalue", "clamp", "minimum", "maximum"),
    *("add", "addv2", "where", "selectv2"),  # Exporters wrap negative ids around with these.
}

REFUSAL = (
    "It takes token ids, which it looks up in a table. Ids that are close are not alike, so a "
    "search of them would mean nothing. Pass the part of the model that follows its embedding, "
    "with the embedded inputs as seeds."
)


def refuse_token_ids(
    source: Hashable, shape: Sequence[int | None] | None, operations: Iterable[Operation]
) -> None:
    """Raise if a whole input of this shape is looked up. The operations come in their order."""
    if not may_be_tokens(shape):
        return
    ids = {source}
    for spelling, inputs, outputs in operations:
        kind = spelling.replace("_", "").lower()
        if kind in _LOOKUPS and inputs[_LOOKUPS[kind]] in ids:
            raise ModelError(REFUSAL)
        if kind in _KEEP_IDS and ids.intersection(inputs):
            ids.update(outputs)


def may_be_tokens(shape: Sequence[int | None] | None) -> bool:
    """One value may be a column of categories, and a grid may be pixels in a gamma table."""
    return sum(length != 1 for length in shape or ()) == 1
