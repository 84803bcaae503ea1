"""Reads cuferry's case files, and lays a case out over PyTorch's memory."""

import math
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from trial import GPU, Trial, Unsupported, allocate

MARGIN = 64
LARGEST_ALLOCATION = 1 << 48
RANDOM_SETS = 8
WORDS = {8: torch.int64, 4: torch.int32, 2: torch.int16, 1: torch.uint8}


def read(path: Path) -> list[dict[str, Any]]:
    """The `[[case]]` tables of a file."""
    return list(tomllib.loads(path.read_text(encoding="utf-8-sig"))["case"])


class Side:
    """One end of a case: a strided array, and any sets of rows to pick from its axis 0."""

    def __init__(self, spec: dict[str, Any], shape: list[int], elem: int, seed: int) -> None:
        self.memory: str = spec["memory"].strip().lower()
        self.offset: int = spec.get("offset", 0)
        self.shape: list[int] = [spec["rows"], *shape[1:]] if "rows" in spec else shape
        dense = [elem * math.prod(self.shape[axis + 1 :]) for axis in range(len(shape))]
        self.strides: list[int] = spec.get("strides", dense)
        if self.memory == "source" or min(self.strides, default=0) < 0 or 0 in shape:
            raise Unsupported("the peers take no empty, flipped or in-place copies")
        spans = ((extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True))
        end = self.offset + sum(spans) + elem
        self.size: int = spec.get("bytes", end + MARGIN)
        if not 0 <= self.offset < end <= self.size <= LARGEST_ALLOCATION:
            raise ValueError(f"bytes {self.offset} to {end} of an allocation of {self.size} cannot exist")

        self.sets: list[torch.Tensor] = []
        match spec.get("index"):
            case str():
                rng = np.random.default_rng(seed)
                draws = (rng.choice(self.shape[0], shape[0], replace=False) for _ in range(RANDOM_SETS))
                self.sets = [torch.from_numpy(rows) for rows in draws]
            case list(rows):
                if len(rows) != shape[0] or not all(0 <= row < self.shape[0] for row in rows):
                    raise ValueError(f"`index` must list {shape[0]} rows below {self.shape[0]}")
                self.sets = [torch.tensor(rows)]


@dataclass(frozen=True)
class Axis:
    """An extent, with the source's stride and the destination's in bytes."""

    extent: int
    strides: tuple[int, int]


class Case:
    """A case with its memory, ready for the peers."""

    def __init__(self, spec: dict[str, Any]) -> None:
        self.elem: int = spec["elem"]
        self.shape: list[int] = spec["shape"]
        self.src = Side(spec["src"], self.shape, self.elem, seed=1)
        self.dst = Side(spec["dst"], self.shape, self.elem, seed=2)
        self.picked = bool(self.src.sets or self.dst.sets)
        src, dst = (allocate(side.memory, side.size) for side in (self.src, self.dst))
        self.trial = Trial.new(src, dst, self.reference)

    def view(self, side: Side, allocation: torch.Tensor) -> torch.Tensor:
        """A side as a tensor of the widest integers that fit, with a last axis for an element's."""
        whole = math.gcd(self.elem, self.src.offset, self.dst.offset, *self.src.strides, *self.dst.strides)
        word = math.gcd(whole, max(WORDS))
        words = allocation[: len(allocation) // word * word].view(WORDS[word])
        strides = [stride // word for stride in side.strides]
        return words.as_strided([*side.shape, self.elem // word], [*strides, 1], side.offset // word)

    def reference(self, src: torch.Tensor, dst: torch.Tensor) -> None:
        """The copy of turn 0 by plain indexing."""
        take, put = (side.sets[0].to(GPU) if side.sets else slice(None) for side in (self.src, self.dst))
        self.view(self.dst, dst)[put] = self.view(self.src, src)[take]

    def runs(self) -> tuple[int, list[Axis]]:
        """The bytes that are contiguous on both sides, and the fewest axes that repeat them."""
        axes = [Axis(self.elem, (1, 1))]
        for number in reversed(range(len(self.shape))):
            axis = Axis(self.shape[number], (self.src.strides[number], self.dst.strides[number]))
            inner = axes[0]
            if number == 0 and self.picked:
                axes.insert(0, axis)
            elif axis.strides == tuple(inner.extent * stride for stride in inner.strides):
                axes[0] = Axis(axis.extent * inner.extent, inner.strides)
            elif axis.extent > 1:
                axes.insert(0, axis)
        return axes[-1].extent, axes[:-1]
