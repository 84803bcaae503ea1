from collections.abc import Iterable, Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias, final

from typing_extensions import disjoint_base

_Route: TypeAlias = Literal["auto", "dma", "kernel", "pack", "staged", "resident", "cpu"]
_Goal: TypeAlias = Literal["balanced", "latency", "quiet"]

VERSION: str

@disjoint_base
class View:
    def __new__(cls, array: Any) -> View: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    def __getitem__(self, index: Any, /) -> View: ...

@final
class Compressed(View):
    def __new__(cls, shape: Sequence[int], gpu: int) -> Compressed: ...
    def link_bytes(self) -> int: ...

@final
class Array:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    @property
    def _address(self) -> int: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...

@final
class Registration:
    def close(self) -> None: ...

def copy(
    src: Any,
    dst: Any,
    non_blocking: bool = False,
    scale: Any = None,
    shift: Any = None,
    stream: Any = None,
    *,
    route: _Route = "auto",
    goal: _Goal = "balanced",
    skip_negative: bool = False,
) -> None: ...
def copy_many(
    pairs: Iterable[Sequence[Any]],
    non_blocking: bool = False,
    scale: Any = None,
    shift: Any = None,
    stream: Any = None,
    *,
    route: _Route = "auto",
    goal: _Goal = "balanced",
    skip_negative: bool = False,
) -> None: ...
def explain(
    src: Any,
    dst: Any,
    scale: Any = None,
    shift: Any = None,
    *,
    route: _Route = "auto",
    goal: _Goal = "balanced",
    skip_negative: bool = False,
) -> str: ...
def synchronize() -> None: ...
def has_driver() -> bool: ...
def allocate(arrays: Sequence[tuple[Sequence[int], str]], memory: str, gpu: int) -> list[Array]: ...
def register(array: View, gpu: int) -> Registration: ...
def read_safetensors(path: str | PathLike[str]) -> list[tuple[str, View]]: ...
def after_fork() -> None: ...
def at_exit() -> None: ...
