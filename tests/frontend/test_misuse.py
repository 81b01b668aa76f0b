"""Every builtin, called with plausible but random arguments, compiles or gets a diagnostic."""

import os
import random
import re

import pytest

from end_to_end.language.sources import errors_in
from tilery.dialect.elements import ELEMENTS
from tilery.frontend.builtins import TOPICS
from tilery.frontend.markers import MARKERS

ROUNDS = int(os.environ.get("TILERY_MUTATIONS", 1000)) // 100
NUMBERS = ["0", "0", "1", "1", "2", "4", "-1", "n", "n", "2147483647"]
SHAPES = [[], [1], [4], [4], [3], [4, 4], [4, 4], [4, 8], [1, 0], [2, 4, 4], [0], [-4]]
VIEWS = {
    "Partition": "x.partition(shape!{S})",
    "PartitionMut": "z.partition_mut(shape!{S})",
    "BoundedPartition": "x.partition(shape!{S}).with_bounds(({i32}, {i32}))",
    "BoundedPartitionMut": "z.partition_mut(shape!{S}).with_bounds(({i32}, {i32}))",
    "StridedView": "make_strided_view::<_, _, _, {{{S}}}, {{[1, 0]}}>(x, shape!{S}, padding::Nan)",
    "GatherScatterView": "make_gather_scatter_view::<_, _, _, 1>(x, shape!{S}, padding::Zero)",
}
VALUES = {
    **VIEWS,
    "Tile": "constant({E}::ONE, shape!{S})",
    "Tile<bool": "constant(true, shape!{S})",
    "Tile<i32": "constant(n, shape!{S})",
    "PointerTile": "pointer_to_tile(p).broadcast(shape!{S})",
    "Tensor": "*z",
    "AddTensor": "*sums",
    "AddPartition": "sums.partition(shape!{S})",
    "MappedPartitionMut": "m",
    "PartitionIndex": "index",
    "Global": "G",
    "Shape": "shape!{S}",
    "Array": "const_array!{S}",
    "Token": "new_token_unordered()",
    "Option": "None",
    "Latency": "Latency::<0>",
    "Range": "(0..n)",
    "Dim": "Dim::new({i32})",
    "[i32": "{index}",
    "[(i32": "[({i32}, {i32}), ({i32}, {i32})]",
    "*": "p",
    "F": "|a, b| b",
    "C": "coord(({i32}, {i32}))",
    "E": "{E}::ONE",
    "i32": "{i32}",
    "str": '"%d {{}}"',
}


class Choices(dict):
    """Mostly one element and one shape, so that many calls get past inference."""

    def __init__(self, rng):
        self.rng, self.usual = rng, {}

    def __missing__(self, key):
        if key == "index":
            return "[" + ", ".join(self["i32"] for _ in self["S"]) + "]"
        options = {"E": [*ELEMENTS, *["f32", "i32"] * 6], "S": SHAPES, "i32": NUMBERS}[key]
        fresh = self.rng.choice(options)
        is_usual = key != "i32" and self.rng.random() < 0.9
        return self.usual.setdefault(key, fresh) if is_usual else fresh


def argument(declared, choices):
    rng = choices.rng
    borrow, kind = re.fullmatch(r"(&mut |&|)(.*)", declared).groups()
    if kind.endswith("::Mode"):
        family = kind.removesuffix("::Mode")
        return f"{family}::{rng.choice(list(MARKERS[family]))}"
    known = [name for name in VALUES if re.match(re.escape(name) + r"(\b|(?<=\*))", kind)]
    name = known[-1] if known and rng.random() < 0.95 else rng.choice(list(VALUES))
    return f"({borrow * (name != 'str')}{VALUES[name].format_map(choices)})"


def program(row, rng):
    choices, name = Choices(rng), rng.choice(row.names)
    values = [argument(p.type.place.text, choices) for p in row.function.parameters]
    generics = ["_", "_", "_", choices["i32"], choices["E"], f"{{{choices['S']}}}"]
    if row.function.generics and name[-1] != "!" and rng.random() < 0.4:
        name += f"::<{', '.join(rng.choice(generics) for _ in row.function.generics)}>"
    call = f"{values.pop(0) if name[0] == '.' else ''}{name}({', '.join(values)})"
    result = rng.choice(["_", "_", "Tile<{E}, {{{S}}}>".format_map(choices)])
    element, shape = choices["E"], [max(extent, 1) for extent in choices["S"]] or [4]
    return f"""
        static G: Global<{element}, {{[]}}> = Global::new({element}::ONE);
        #[cutile::entry]
        unsafe fn k(
            z: &mut Tensor<{element}, {{{shape}}}>, x: &Tensor<{element}, {{{shape}}}>, n: i32,
            mut m: MappedPartitionMut<{element}, {{[4, 4]}}, {{[2, 0]}}>, p: *mut {element},
            sums: &AddTensor<{element}, {{{shape}}}>,
        ) {{
            for index in m.iter_indices() {{ let result: {result} = {call}; }}
        }}"""


@pytest.mark.parametrize("topic", TOPICS)
def test_misuse_is_never_a_crash(topic):
    accepted = 0
    for row in TOPICS[topic]:
        for seed in range(ROUNDS):
            source = program(row, random.Random(f"{row.names}{row.signature}{seed}"))
            try:
                accepted += not errors_in(source)
            except Exception as error:
                error.add_note(source)
                raise
    assert accepted
