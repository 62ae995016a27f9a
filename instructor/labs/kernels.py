"""Our solution to the kernel lab. A tile's work is a generator, and the tiles take turns to write a step of it."""

from collections.abc import Iterator
from functools import cache
from itertools import zip_longest
from typing import Any

from maialab.chip import Ring, handover

STAGED = 3  # buffers in each CSRAM ring
OWN = 2  # and in each TSRAM ring


def _pieces(length: int, most: int) -> list[slice]:
    return [slice(start, min(start + most, length)) for start in range(0, length, most)]


def _interleave(workers: list[Iterator[None]]) -> None:
    for _ in zip_longest(*workers):
        pass


def _corner(buffer: Any, like: Any) -> Any:
    return buffer[: like.shape[0], : like.shape[1]]


def _move(program: Any, unit: Any, ring: Ring, source: Any, written: bool = True) -> Any:
    """Copy into a ring's next buffer."""
    target = _corner(ring.next(), source)
    unit.copy(target, source, **handover(program, fills=target, uses=source if written else ()))
    return target


def gemm(program: Any, cluster: Any, tiles: list[Any], x: Any, w: Any, out: Any) -> None:
    m, k = x.shape
    rows = min(m, 128)
    depth = 256 if m <= 64 else 128
    width = 128 if len(tiles) == 1 else 64
    blocks = [(some, columns) for columns in _pieces(w.shape[0], width) for some in _pieces(m, rows)]
    far_w = Ring(cluster, "w", (width, depth), "bf16", depth=STAGED * 12 if len(tiles) > 1 else STAGED * 4)
    far_out = Ring(cluster, "sums", (rows, width), "fp32", depth=len(tiles))

    @cache
    def far_x(start: int, stop: int) -> Any:
        """Some columns of x, fetched when they are first wanted, and then kept."""
        kept = cluster.alloc(f"x{start}", (m, stop - start), "bf16")
        cluster.copy(kept, x[:, start:stop], **handover(program, fills=kept))
        return kept

    def work(tile: Any, own: list[tuple[slice, slice]]) -> Iterator[None]:
        near_x = Ring(tile, "x", (rows, depth), "bf16", depth=OWN)
        near_w = Ring(tile, "w", (width, depth), "bf16", depth=OWN)
        all_sums = Ring(tile, "sums", (rows, width), "fp32", depth=OWN if rows * width <= 8192 else 1)
        for some, columns in own:
            sums = _corner(all_sums.next(), out[some, columns])
            for terms in _pieces(k, depth):
                a = _move(program, tile, near_x, far_x(terms.start, terms.stop)[some])
                staged = _move(program, cluster, far_w, w[columns, terms], written=False)
                b = _move(program, tile, near_w, staged)
                tile.matmul(sums, a, b, accumulate=terms.start > 0, **handover(program, fills=sums, uses=(a, b)))
                yield
            done = _move(program, tile, far_out, sums)
            cluster.copy(out[some, columns], done, **handover(program, uses=done))

    _interleave([work(tile, blocks[number :: len(tiles)]) for number, tile in enumerate(tiles)])


def _merge(program: Any, tile: Any, sums: Any, state: Any, others: list[tuple[Any, Any, Any]]) -> None:
    """Add other tiles' parts of a head to this one's, each weighted by exp(its largest score - the largest of all)."""
    top, own, theirs = (tile.alloc(name, (sums.shape[0], 1)) for name in ("top", "own", "theirs"))
    for number, (other, *given) in enumerate(others):
        their_sums, their_state = (tile.alloc(f"part{number}.{i}", each.shape) for i, each in enumerate(given))
        for target, source in zip((their_sums, their_state), given, strict=True):
            other.copy(target, source, **handover(program, target, source))
        tile.vector("maximum", top, state[:, :1], their_state[:, :1], **handover(program, uses=their_state))
        for weight, largest in ((own, state[:, :1]), (theirs, their_state[:, :1])):
            tile.vector("subtract", weight, largest, top)
            tile.vector("exp", weight, weight)
        tile.vector("cast", state[:, :1], top)
        for total, part in ((state[:, 1:2], their_state[:, 1:2]), (sums, their_sums)):
            tile.vector("multiply", total, total, own)
            tile.vector("multiply_add", total, part, theirs, total, **handover(program, uses=part))


def attention(program: Any, cluster: Any, tiles: list[Any], q: Any, k: Any, v: Any, out: Any) -> None:
    heads, group, size = q.shape
    far = Ring(cluster, "cache", (128, size), "bf16", depth=STAGED * 12)
    far_out = Ring(cluster, "result", (group, size), "fp32", depth=len(tiles))
    # Tiles that would be idle take parts of the contexts.
    pieces = _pieces(k.shape[1], 128)
    parts = max(min(len(tiles) // heads, len(pieces) // 2), 1)
    jobs = [(head, pieces[part::parts]) for head in range(heads) for part in range(parts)]
    unmerged: dict[int, list[tuple[Any, Any, Any]]] = {head: [] for head in range(heads)}

    def work(tile: Any, own: list[tuple[int, list[slice]]]) -> Iterator[None]:
        near_q = Ring(tile, "q", (group, size), "bf16", depth=1)
        near_k, near_v = (Ring(tile, name, (128, size), "bf16", depth=OWN) for name in "kv")
        all_scores = tile.alloc("scores", (group, 128))
        all_shares = tile.alloc("shares", (group, 128), "bf16")
        state = tile.alloc("state", (group, 3))
        part, sums, result = (tile.alloc(name, (group, size)) for name in ("part", "sums", "result"))

        def fetch(ring: Ring, source: Any) -> Any:
            return _move(program, tile, ring, _move(program, cluster, far, source, written=False))

        for head, some in own:
            queries = fetch(near_q, q[head])
            for tokens in some:
                first = tokens == some[0]
                keys = fetch(near_k, k[head, tokens])
                values = fetch(near_v, v[head, tokens])
                scores = all_scores[:, : keys.shape[0]]
                shares = all_shares[:, : keys.shape[0]]
                tile.matmul(scores, queries, keys, **handover(program, scores, (queries, keys)))
                waits = handover(program, (shares, state), scores)
                tile.softmax(shares, scores, state, scale=size**-0.5, first=first, **waits)
                tile.matmul(part, shares, values, transpose=False, **handover(program, part, (shares, values)))
                if first:
                    tile.vector("cast", sums, part, **handover(program, sums, part))
                else:
                    tile.vector("multiply_add", sums, sums, state[:, 2:], part, **handover(program, sums, part))
                yield
            # The last of a head's parts to be written takes in the others.
            if len(unmerged[head]) < parts - 1:
                unmerged[head].append((tile, sums, state))
                continue
            if parts > 1:
                _merge(program, tile, sums, state, unmerged[head])
            tile.vector("divide", result, sums, state[:, 1:2], **handover(program, fills=result))
            done = _move(program, tile, far_out, result)
            cluster.copy(out[head], done, **handover(program, uses=done))

    _interleave([work(tile, jobs[number :: len(tiles)]) for number, tile in enumerate(tiles)])
