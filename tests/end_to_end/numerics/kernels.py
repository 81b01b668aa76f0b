"""Turns cases of the table into kernels. One kernel computes many cases, a row for each."""

import math
import re
from dataclasses import dataclass
from functools import cache

import numpy as np

import tilery
from end_to_end.numerics import reference as ref
from end_to_end.numerics import table
from end_to_end.numerics.table import LANES, Case

STORED_AS = {"tf32": "f32", "f4e2m1fn": "f32", "i4": "i8"}
"""NumPy has no arrays of these that a kernel takes."""
SCALAR_LANES = 32


@dataclass
class Batch:
    name: str
    kernel: object
    inputs: list[np.ndarray]
    rows: dict[str, list[tuple[Case, dict[str, np.ndarray], np.ndarray]]]
    """By result type: the case, its operands, and what it should give."""

    def outputs(self):
        return [
            np.zeros((len(rows), len(rows[0][2])), ref.DTYPES[_stored(result)])
            for result, rows in self.rows.items()
        ]

    def check(self, backend, arch=None):
        outputs, complaints = self.outputs(), []
        backend.run(self.kernel, *outputs, *self.inputs, arch=arch)
        for output, rows in zip(outputs, self.rows.values()):
            for found, (case, arrays, wanted) in zip(output, rows):
                with np.errstate(all="ignore"):
                    wrong = np.flatnonzero(ref.wrong_lanes(found, wanted, case.result, case.ulps))
                for lane in wrong[:1]:
                    given = {key: arrays[key][lane].item() for key in _used(case)}
                    complaints.append(
                        f"{case.expression}: {case.result} on {self.name} {given} gave"
                        f" {found[lane].item()}, not {wanted[lane].item()} ({len(wrong)} lanes)"
                    )
        assert not complaints, "\n".join(complaints)


def _used(case):
    return sorted(set(re.findall(r"\b[abcv]\b", case.expression)))


@cache
def _operands(name):
    rng = np.random.default_rng(ref.TYPES.index(name))
    with np.errstate(all="ignore"):
        arrays = [
            *ref.operands(name, 2 * LANES, rng),
            ref.conversion_operands(name, 2 * LANES, rng),
        ]
    return dict(zip("abcv", arrays))


def _tile(name, lanes):
    return f"Tile<{name}, {{ [{lanes}] }}>"


def _recast(tile, source, result, lanes):
    if source == result:
        return tile
    call = "bitcast" if "tf32" in (source, result) else "convert_tile"
    first = f"let x: {_tile(source, lanes)} = {tile};"
    return f"{{ {first} let y: {_tile(result, lanes)} = {call}(x); y }}"


def _stored(name):
    return STORED_AS.get(name, name)


def _build(name, lanes, inputs, prelude, items):
    """`items` are (case, statements before it, operands). Each block computes `lanes` columns."""
    rows, lines = {}, list(prelude)
    for case, before, arrays in items:
        result, value = case.result, case.expression
        if case.form == "scalar":
            value = f"{{ let x: {result} = {value}; x.broadcast(const_shape![1]) }}"
        value = _recast(value, result, _stored(result), lanes)
        row = len(rows.setdefault(result, []))
        lines.append(
            f"{{ {before} let r: {_tile(_stored(result), lanes)} = {value};"
            f" to_{result}.store(r.reshape(const_shape![1, {lanes}]), [{row}, 0]); }}"
        )
        rows[result].append((case, arrays, case.expected(arrays)))
    parameters = [
        *(f"out_{r}: &mut Tensor<{_stored(r)}, {{ [{len(rows[r])}, {lanes}] }}>" for r in rows),
        *(f"in_{key}: &Tensor<{_stored(name)}, {{ [-1] }}>" for key in inputs),
    ]
    views = [f"let mut to_{r} = out_{r}.partition_mut(const_shape![1, {lanes}]);" for r in rows]
    body = "\n".join([*views, *lines])
    source = f"#[cutile::entry]\nfn cases({', '.join(parameters)}) {{\n{body}\n}}"
    arrays = [array.astype(ref.DTYPES[_stored(name)]) for array in inputs.values()]
    # Two elements to a thread reach the packed instructions; more would only be more to compile.
    kernel = tilery.loads(source).cases.with_options(pack=(1, 1, 1), warps=max(lanes // 64, 1))
    return Batch(name, kernel, arrays, rows)


def _loaded(name, key, lanes):
    tile = f"in_{key}.load_tile(const_shape![{lanes}], [get_tile_block_id().1])"
    return _recast(tile, _stored(name), name, lanes)


@cache
def on_tiles(name):
    arrays = _operands(name)
    prelude = [f"let {key} = {_loaded(name, key, LANES)};" for key in arrays]
    items = [(case, "", arrays) for case in table.cases(name) if case.form != "scalar"]
    return _build(name, LANES, arrays, prelude, items)


@cache
def on_scalars(name):
    lanes = np.random.default_rng(0).choice(2 * LANES, SCALAR_LANES, replace=False)
    arrays = {key: array[lanes] for key, array in _operands(name).items()}
    arrays["v"] = np.resize(ref.edges(name), SCALAR_LANES)
    prelude = [
        f"let {key}: {name} = tile_to_scalar({_loaded(name, key, 1)}.reshape(const_shape![]));"
        for key in arrays
    ]
    items = [(case, "", arrays) for case in table.cases(name) if case.form == "scalar"]
    return _build(name, 1, arrays, prelude, items)


def _literal(number, name):
    if isinstance(number, bool):
        return str(number).lower()
    if math.isfinite(number):
        return repr(number)
    return f"{name}::{'NAN' if number != number else 'INFINITY' if number > 0 else 'NEG_INFINITY'}"


@cache
def on_literals(name):
    """Each case takes its operands from one lane, and the next case from another."""
    everything, rng, items = _operands(name), np.random.default_rng(1), []
    for case in table.cases(name):
        if case.form == "whole":
            continue
        lane = rng.integers(len(ref.edges(name)) ** 2)
        arrays = {key: array[lane : lane + 1] for key, array in everything.items()}
        before = ""
        for key in _used(case):
            text = _literal(ref.numbers(arrays[key])[0], name)
            if case.form == "scalar":
                before += f"let {key}: {name} = {text}; "
            else:
                literal = "i8" if name == "i4" else name
                tile = _recast(f"constant({text}, const_shape![1])", literal, name, 1)
                before += f"let {key}: {_tile(name, 1)} = {tile}; "
        items.append((case, before, arrays))
    return _build(name, 1, {}, [], items)
