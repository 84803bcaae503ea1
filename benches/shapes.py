"""Prints a case file of generated shapes, which nobody has tuned cuferry to."""

import argparse
import json
import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

SMALLEST, LARGEST = 64, 256 << 20
HARD_BYTES = 200 << 20
LARGEST_ALLOCATION = (1 << 30) - 4096
MOST_PICKED_ROWS, MOST_TABLE_ROWS = 1 << 18, 1 << 22
DIRECTIONS = {"h2d": 6, "d2h": 6, "d2d": 3, "h2h": 1}
DTYPE_BYTES = {"f64": 8, "f32": 4, "f16": 2, "bf16": 2, "e4m3": 1, "u8": 1, "i16": 2}
CONVERSIONS = [
    ("f32", "bf16"),
    ("f32", "f16"),
    ("bf16", "f32"),
    ("f16", "f32"),
    ("f64", "f32"),
    ("bf16", "e4m3"),
    ("e4m3", "bf16"),
    ("u8", "f16"),
    ("i16", "f32"),
]


@dataclass
class Side:
    """One end of a copy. Without `strides` it is dense, and with `rows` it is a table to pick from."""

    memory: str = "device"
    offset: int = 0
    strides: list[int] | None = None
    rows: int | None = None
    dtype: str | None = None

    def toml(self) -> str:
        keys = {**vars(self), "index": self.rows and "random"}
        return "{ " + ", ".join(f"{key} = {json.dumps(value)}" for key, value in keys.items() if value) + " }"


@dataclass
class Copy:
    """A case without its name. `elem` is the source's."""

    elem: int
    shape: list[int]
    src: Side = field(default_factory=Side)
    dst: Side = field(default_factory=Side)

    def size(self) -> int:
        return self.elem * math.prod(self.shape)

    def reach(self, side: Side) -> int:
        """The bytes of a side's allocation that its view spans."""
        elem = DTYPE_BYTES[side.dtype] if side.dtype else self.elem
        shape = [side.rows or self.shape[0], *self.shape[1:]]
        strides = side.strides or dense(shape, elem)
        return side.offset + elem + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))

    def fits(self) -> bool:
        return max(self.reach(self.src), self.reach(self.dst)) <= LARGEST_ALLOCATION

    def toml(self, name: str) -> str:
        sides = f"src = {self.src.toml()}\ndst = {self.dst.toml()}"
        return f'[[case]]\nname = "{name}"\nelem = {self.elem}\nshape = {self.shape}\n{sides}'


def dense(shape: Sequence[int], elem: int) -> list[int]:
    """Row-major strides, in bytes."""
    return [elem * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def nearest_prime(near: float) -> int:
    def is_prime(number: int) -> bool:
        return all(number % factor for factor in range(2, math.isqrt(number) + 1))

    start = max(2, round(near))
    return next(number for gap in range(start) for number in (start + gap, start - gap) if is_prime(number))


class Shapes:
    """Draws copies. Each family is a method that takes the rough size in bytes."""

    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)

    def log_uniform(self, low: float, high: float) -> int:
        return round(math.exp(self.rng.uniform(math.log(low), math.log(high))))

    def elem(self) -> int:
        return self.rng.choice([1, 2, 4, 4, 8, 16])

    def extents(self, elements: float, rank: int, rounded: Callable[[float], int] = round) -> list[int]:
        """A shape of about that many elements. Its longest axis makes up for the rounding of the others."""
        shares = sorted(self.rng.uniform(0.25, 1) for _ in range(rank))
        shape = [max(2, rounded(elements ** (share / sum(shares)))) for share in shares[:-1]]
        shape.append(max(1, rounded(elements / math.prod(shape))))
        return self.rng.sample(shape, rank)

    def some_sides(self, copy: Copy) -> list[Side]:
        return self.rng.choice([[copy.src], [copy.dst], [copy.src, copy.dst]])

    def pad(self, copy: Copy) -> Copy:
        """Gives one side or both a few more elements along each axis."""
        for side in self.some_sides(copy):
            outer = [extent + self.rng.randint(1, max(1, min(8, extent // 4))) for extent in copy.shape]
            side.strides = dense(outer, copy.elem)
        return copy

    def permute(self, copy: Copy) -> Copy:
        """Stores the source's axes in another order."""
        axes = order = list(range(len(copy.shape)))
        while order == axes:
            order = self.rng.sample(axes, len(axes))
        stored = dense([copy.shape[axis] for axis in order], copy.elem)
        copy.src.strides = [stored[order.index(axis)] for axis in axes]
        return copy

    def cut(self, size: int, rank: int) -> Copy:
        """A block of a larger array, on one side or both. Some take only every few elements of a row."""
        elem = self.elem()
        copy = Copy(elem, self.extents(size / elem, rank))
        for side in self.some_sides(copy):
            steps = [1] * (rank - 1) + [self.rng.choice([1, 1, 1, 2, 3])]
            spans = [extent * step for extent, step in zip(copy.shape, steps, strict=True)]
            outer = [span + self.rng.randint(1, span) for span in spans]
            side.strides = [stride * step for stride, step in zip(dense(outer, elem), steps, strict=True)]
            side.offset = elem * self.rng.randint(0, outer[-1] - spans[-1])
        return copy

    def flat(self, size: int) -> Copy:
        return Copy(1, [size])

    def misaligned(self, size: int) -> Copy:
        copy = self.flat(size)
        for side in self.some_sides(copy):
            side.offset = 16 * self.rng.randrange(8) + self.rng.randint(1, 15)
        return copy

    def strided_2d(self, size: int) -> Copy:
        return self.cut(size, 2)

    def strided_3d(self, size: int) -> Copy:
        return self.cut(size, 3)

    def padded(self, size: int) -> Copy:
        elem = self.elem()
        return self.pad(Copy(elem, self.extents(size / elem, self.rng.randint(2, 4))))

    def permuted(self, size: int) -> Copy:
        elem = self.elem()
        return self.permute(Copy(elem, self.extents(size / elem, self.rng.randint(2, 4))))

    def gather(self, size: int) -> Copy:
        elem = self.rng.choice([1, 2, 4])
        width = self.log_uniform(max(16, size / MOST_PICKED_ROWS), min(size / 2, 1 << 16)) // elem
        count = size // (width * elem)
        return Copy(elem, [count, width], src=Side(rows=min(count * self.log_uniform(2, 256), MOST_TABLE_ROWS)))

    def scatter(self, size: int) -> Copy:
        copy = self.gather(size)
        return Copy(copy.elem, copy.shape, src=copy.dst, dst=copy.src)

    def converted(self, size: int) -> Copy:
        source, target = self.rng.choice(CONVERSIONS)
        elem, rank = DTYPE_BYTES[source], self.rng.choice([1, 1, 2, 3])
        copy = Copy(elem, self.extents(size / elem, rank), Side(dtype=source), Side(dtype=target))
        return self.permute(copy) if rank > 1 else copy

    def prime_permutation(self, size: int, elem: int) -> Copy:
        return self.permute(Copy(elem, self.extents(size / elem, self.rng.randint(3, 5), nearest_prime)))

    def padded_5d(self, size: int) -> Copy:
        row = self.rng.randint(57, 64)
        return self.pad(Copy(4, [*self.extents(size / (4 * row), 4), row]))

    def odd_gather(self, size: int) -> Copy:
        row = self.log_uniform(128, 4096) | 1
        return Copy(1, [size // row, row], src=Side(rows=self.rng.randint(2, 4) * (size // row)))

    def any(self) -> Iterator[tuple[str, Copy]]:
        """Copies of every family, size and direction."""
        regular = [self.flat, self.misaligned, self.strided_2d, self.strided_3d, self.padded, self.permuted]
        while True:
            size = self.log_uniform(SMALLEST, LARGEST)
            [direction] = self.rng.choices(list(DIRECTIONS), list(DIRECTIONS.values()))
            # The command keeps random rows on the device, which a copy within the host should not need.
            families = [*regular, self.converted] + ([self.gather, self.scatter] if "d" in direction else [])
            while True:
                family = self.rng.choice(families)
                copy = family(size)
                if copy.fits() and SMALLEST <= copy.size() <= LARGEST:
                    break
            for side, place in zip((copy.src, copy.dst), direction.split("2"), strict=True):
                side.memory = "device" if place == "d" else self.rng.choice(["pinned", "pinned", "pageable"])
            yield f"{family.__name__.replace('_', '-')}-{direction}", copy

    def hard(self) -> Iterator[tuple[str, Copy]]:
        """An aligned flat copy on the device, and then in turn the families that find its rate hardest to reach."""
        yield "yardstick", self.flat(HARD_BYTES)
        while True:
            for elem in (1, 2, 4, 16):
                yield f"permuted-{elem}B", self.prime_permutation(HARD_BYTES, elem)
            yield "padded-5d", self.padded_5d(HARD_BYTES)
            yield "misaligned", self.misaligned(HARD_BYTES)
            yield "odd-gather", self.odd_gather(HARD_BYTES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the same seed gives the same file (default: 0)")
    parser.add_argument("--count", type=int, default=40, help="the number of cases (default: 40)")
    kinds = "`any`: 64 B to 256 MiB in all directions (default); `hard`: awkward layouts of 200 MiB on the device"
    parser.add_argument("--kind", choices=["any", "hard"], default="any", help=kinds)
    arguments = parser.parse_args()
    if arguments.count < 1:
        parser.error("--count must be at least 1")
    shapes = Shapes(arguments.seed)
    copies = shapes.hard() if arguments.kind == "hard" else shapes.any()
    print(f"# benches/shapes.py --kind {arguments.kind} --seed {arguments.seed} --count {arguments.count}")
    for number in range(arguments.count):
        family, copy = next(copies)
        print("\n" + copy.toml(f"{number:03}-{family}"))


if __name__ == "__main__":
    main()
