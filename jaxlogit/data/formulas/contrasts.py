"""Which categories of each term drop their baseline level, so that the design has full rank."""

from collections.abc import Collection, Sequence
from itertools import product

Block = list[tuple[str, bool]]  # factors to multiply, and whether each drops its baseline level


def full_rank_blocks(
    terms: Sequence[Sequence[str]], categorical: Collection[str], intercept: bool
) -> list[list[Block]]:
    """For each term, the products of factors that add it to the span, as in patsy and formulaic.

    A category spans the constant and its contrasts. So each term splits into pieces, one for each
    subset of its categories, and keeps the pieces that no earlier term has spanned.
    """
    spanned: set[frozenset[tuple[str, bool]]] = {frozenset()} if intercept else set()
    blocks = []
    for term in terms:
        choices = [
            [(name, True), None] if name in categorical else [(name, False)] for name in term
        ]
        pieces = [[factor for factor in choice if factor] for choice in product(*choices)]
        blocks.append(joined([piece for piece in pieces if frozenset(piece) not in spanned]))
        spanned.update(map(frozenset, pieces))
    return blocks


def joined(pieces: list[Block]) -> list[Block]:
    """The fewest blocks: `a` and `a:contrasts(g)` together are `a:g` with all of g's levels."""
    blocks: list[Block] = []
    for piece in sorted(pieces, key=len):
        for block in blocks:
            extra = [factor for factor in piece if factor not in block]
            if len(piece) == len(block) + 1 and len(extra) == 1 and extra[0][1]:
                whole = [(name, reduced and name != extra[0][0]) for name, reduced in piece]
                blocks = joined([*(other for other in blocks if other is not block), whole])
                break
        else:
            blocks.append(piece)
    return blocks
