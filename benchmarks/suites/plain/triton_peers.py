"""The suite in plain Triton, over pointers. Extents are constants that the tiles divide."""

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def _tile(base, rows, pitch, first, WIDTH: tl.constexpr):
    return base + rows[:, None] * pitch + (first + tl.arange(0, WIDTH))[None, :]


@triton.jit
def _run(index, LENGTH: tl.constexpr):
    return index * LENGTH + tl.arange(0, LENGTH)


@triton.jit
def _shrink(low, x, down, tokens, EACH: tl.constexpr, K: tl.constexpr, R: tl.constexpr,
            BM: tl.constexpr, BK: tl.constexpr):  # fmt: skip
    rows = tl.load(tokens + _run(tl.program_id(0), BM))
    ranks = _run(tl.program_id(0) * BM // EACH, R)
    acc = tl.zeros((BM, R), tl.float32)
    for k in range(0, K, BK):
        weights = tl.load(_tile(down, ranks, K, k, BK))
        acc = tl.dot(tl.load(_tile(x, rows, K, k, BK)), weights.T, acc)
    tl.store(_tile(low, rows, R, 0, R), acc)


@triton.jit
def _expand(y, base, low, up, tokens, EACH: tl.constexpr, N: tl.constexpr, R: tl.constexpr,
            BM: tl.constexpr, BN: tl.constexpr):  # fmt: skip
    rows = tl.load(tokens + _run(tl.program_id(1), BM))
    adapter, first = tl.program_id(1) * BM // EACH, tl.program_id(0) * BN
    weights = tl.load(_tile(up, adapter * N + first + tl.arange(0, BN), R, 0, R))
    before = tl.load(_tile(base, rows, N, first, BN)).to(tl.float32)
    after = tl.dot(tl.load(_tile(low, rows, R, 0, R)), weights.T, before)
    tl.store(_tile(y, rows, N, first, BN), after)


def lora(y, low, x, base, down, up, tokens, BM, BN, BK):
    (count, width), sizes = x.shape, (tokens.shape[1], x.shape[1], low.shape[1])
    _shrink[(count // BM,)](low, x, down, tokens, *sizes, BM, BK, num_stages=4)
    _expand[(width // BN, count // BM)](y, base, low, up, tokens, *sizes, BM, BN)


@triton.jit
def _cross_entropy(losses, logits, labels, N: tl.constexpr, BN: tl.constexpr):
    row, words = tl.program_id(0), tl.arange(0, BN)
    x = tl.load(logits + row * N + words, words < N, float("-inf")).to(tl.float32)
    top = tl.max(x, 0)
    hit = tl.load(logits + row * N + tl.load(labels + row)).to(tl.float32)
    tl.store(losses + row, top + tl.log(tl.sum(tl.exp(x - top), 0)) - hit)


def cublas_then_cross_entropy(losses, _sums, _picked, x, w, labels, **settings):
    cover = triton.next_power_of_2(len(w))
    _cross_entropy[(len(x),)](losses, x @ w.T, labels, len(w), cover, **settings)


@triton.jit
def _w8a8(y, x, w, by_token, by_channel, N: tl.constexpr, K: tl.constexpr,
          BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):  # fmt: skip
    row, column = tl.program_id(2) * 8 + tl.program_id(0), tl.program_id(1)
    rows, columns = _run(row, BM), _run(column, BN)
    acc = tl.zeros((BM, BN), tl.int32)
    for k in range(0, K, BK):
        weights = tl.load(_tile(w, columns, K, k, BK))
        acc = tl.dot(tl.load(_tile(x, rows, K, k, BK)), weights.T, acc, out_dtype=tl.int32)
    scaled = acc.to(tl.float32) * tl.load(by_token + rows)[:, None]
    tl.store(_tile(y, rows, N, column * BN, BN), scaled * tl.load(by_channel + columns)[None, :])


def w8a8(y, x, w, by_token, by_channel, BM, BN, **settings):
    grid = (8, len(w) // BN, len(x) // BM // 8)  # bands of 8 rows of tiles
    _w8a8[grid](y, x, w, by_token, by_channel, *w.shape, BM, BN, **settings)


@triton.jit
def _sparse_times_dense(y, blocks, starts, columns, x, N: tl.constexpr, S: tl.constexpr,
                        BN: tl.constexpr):  # fmt: skip
    row, first = tl.program_id(0), tl.program_id(1) * BN
    acc = tl.zeros((S, BN), tl.float32)
    for i in range(tl.load(starts + row), tl.load(starts + row + 1)):
        dense = tl.load(_tile(x, _run(tl.load(columns + i), S), N, first, BN))
        acc = tl.dot(tl.load(_tile(blocks, _run(i, S), S, 0, S)), dense, acc)
    tl.store(_tile(y, _run(row, S), N, first, BN), acc)


def sparse_times_dense(y, blocks, starts, columns, x, BN, **settings):
    side, n = blocks.shape[1], x.shape[1]
    grid = (len(y) // side, n // BN)
    _sparse_times_dense[grid](y, blocks, starts, columns, x, n, side, BN, **settings)


@triton.jit
def _no_keys(BM: tl.constexpr, D: tl.constexpr):
    top = tl.full((BM,), float("-inf"), tl.float32)
    return top, tl.zeros((BM,), tl.float32), tl.zeros((BM, D), tl.float32)


@triton.jit
def _attend(top, total, acc, scores, scale, values):
    new_top = tl.maximum(top, tl.max(scores, 1) * (scale * LOG2_E))
    weights = tl.exp2(scores * (scale * LOG2_E) - new_top[:, None])
    decay = tl.exp2(top - new_top)
    acc = tl.dot(weights.to(values.dtype), values, acc * decay[:, None])
    return new_top, total * decay + tl.sum(weights, 1), acc


@triton.jit
def _latent_decode(out, q, q_rotary, cache, cache_rotary, scale, L: tl.constexpr, D: tl.constexpr,
                   R: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):  # fmt: skip
    batch = tl.program_id(1)
    rows = _run(batch * tl.num_programs(0) + tl.program_id(0), BM)
    query, rotary = tl.load(_tile(q, rows, D, 0, D)), tl.load(_tile(q_rotary, rows, R, 0, R))
    top, total, acc = _no_keys(BM, D)
    for j in range(L // BN):
        keys = batch * L + _run(j, BN)
        latent = tl.load(_tile(cache, keys, D, 0, D))
        turned = tl.load(_tile(cache_rotary, keys, R, 0, R))
        scores = tl.dot(rotary, turned.T, tl.dot(query, latent.T))
        top, total, acc = _attend(top, total, acc, scores, scale, latent)
    tl.store(_tile(out, rows, D, 0, D), acc / total[:, None])


def latent_decode(out, q, q_rotary, cache, cache_rotary, BM, **settings):
    (batch, heads, width), (_, length, rotary) = q.shape, cache_rotary.shape
    tensors, scale = (out, q, q_rotary, cache, cache_rotary), (width + rotary) ** -0.5
    _latent_decode[(heads // BM, batch)](*tensors, scale, length, width, rotary, BM, **settings)


@triton.jit
def _block_sparse(out, q, k, v, chosen, scale, L: tl.constexpr, D: tl.constexpr, S: tl.constexpr,
                  SEEN: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):  # fmt: skip
    row, head = tl.program_id(0), tl.program_id(1)
    rows = head * L + _run(row, BM)
    query = tl.load(_tile(q, rows, D, 0, D))
    chosen += (head * L + row * BM) // S * SEEN
    top, total, acc = _no_keys(BM, D)
    for i in range(SEEN * S // BN):
        keys = head * L + tl.load(chosen + i // (S // BN)) * S + _run(i % (S // BN), BN)
        scores = tl.dot(query, tl.load(_tile(k, keys, D, 0, D)).T)
        top, total, acc = _attend(top, total, acc, scores, scale, tl.load(_tile(v, keys, D, 0, D)))
    tl.store(_tile(out, rows, D, 0, D), acc / total[:, None])


def block_sparse(out, q, k, v, chosen, BM, **settings):
    (heads, length, width), (_, runs, seen) = q.shape, chosen.shape
    sizes = (length, width, length // runs, seen, BM)
    _block_sparse[(length // BM, heads)](out, q, k, v, chosen, width**-0.5, *sizes, **settings)


@triton.jit
def _capped_alibi(out, q, k, v, slopes, scale, L: tl.constexpr, D: tl.constexpr,
                  BM: tl.constexpr, BN: tl.constexpr, CAP: tl.constexpr):  # fmt: skip
    row, head = L // BM - 1 - tl.program_id(0), tl.program_id(1)  # the longest first
    rows = head * L + _run(row, BM)
    query, slope = tl.load(_tile(q, rows, D, 0, D)), tl.load(slopes + head)
    top, total, acc = _no_keys(BM, D)
    for j in range(tl.cdiv((row + 1) * BM, BN)):
        keys = head * L + _run(j, BN)
        raw = tl.dot(query, tl.load(_tile(k, keys, D, 0, D)).T) * (scale / CAP)
        capped = tl.inline_asm_elementwise(
            "tanh.approx.f32 $0, $1;", "=f,f", [raw], dtype=tl.float32, is_pure=True, pack=1
        )
        distance = rows[:, None] - keys[None, :]
        scores = capped * CAP - distance.to(tl.float32) * slope
        scores = tl.where(distance >= 0, scores, float("-inf"))
        top, total, acc = _attend(top, total, acc, scores, 1.0, tl.load(_tile(v, keys, D, 0, D)))
    tl.store(_tile(out, rows, D, 0, D), acc / total[:, None])


def capped_alibi(out, q, k, v, slopes, BM, **settings):
    heads, length, width = q.shape
    grid = (length // BM, heads)
    _capped_alibi[grid](out, q, k, v, slopes, width**-0.5, length, width, BM, **settings)


@triton.jit
def _embedding_bag(sums, table, ids, starts, D: tl.constexpr, BM: tl.constexpr):
    bag = tl.program_id(0)
    end = tl.load(starts + bag + 1)
    acc = tl.zeros((BM, D), tl.float32)
    for first in range(tl.load(starts + bag), end, BM):
        places = first + tl.arange(0, BM)
        rows = tl.load(ids + places, places < end, 0)
        acc += tl.load(_tile(table, rows, D, 0, D), (places < end)[:, None], 0.0)
    tl.store(sums + _run(bag, D), tl.sum(acc, 0))


def embedding_bag(sums, table, ids, starts, **settings):
    _embedding_bag[(len(sums),)](sums, table, ids, starts, table.shape[1], **settings)


@triton.jit
def _nearest(labels, points, centroids, norms, N: tl.constexpr, D: tl.constexpr,
             BM: tl.constexpr, BN: tl.constexpr):  # fmt: skip
    rows = _run(tl.program_id(0), BM)
    x = tl.load(_tile(points, rows, D, 0, D))
    least, best = tl.full((BM,), float("inf"), tl.float32), tl.zeros((BM,), tl.int32)
    for j in range(N // BN):
        dots = tl.dot(x, tl.load(_tile(centroids, _run(j, BN), D, 0, D)).T)
        distances = tl.load(norms + _run(j, BN))[None, :] - 2 * dots
        here, place = tl.min(distances, 1, return_indices=True)
        best = tl.where(here < least, place + j * BN, best)
        least = tl.minimum(least, here)
    tl.store(labels + rows, best)


def nearest(labels, points, centroids, norms, BM, **settings):
    _nearest[(len(points) // BM,)](
        labels, points, centroids, norms, *centroids.shape, BM, **settings
    )
