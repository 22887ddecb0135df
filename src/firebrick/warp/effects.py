"""Decides whether a launch's threads may run in any order, from the kernel's accesses and its arguments.

They may if each array is of one of three kinds:

- only read;
- private: every access is at the thread's own coordinates, so that no two threads meet;
- scattered: written anywhere but never read, so that the writes can be postponed and made in order.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from warp._src.codegen import Struct
from warp._src.types import array_t, type_size_in_bytes

from firebrick.warp.claims import EVERYTHING, Extent, overlap
from firebrick.warp.source import Source
from firebrick.warp.tracing import Access, Doubt, Use, trace

WRITES = {Use.STORE, Use.UPDATE}
MESH_ARRAYS = (12, 12, 4)  # a mesh starts with its points, velocities and indices: their elements' bytes


@dataclass(frozen=True)
class Array:
    path: tuple[str, ...]
    itemsize: int
    uses: frozenset[Use]
    own: frozenset[tuple[int, int]]  # the dimensions that are always indexed by `tid`, each with the axis
    scattered: bool

    @property
    def written(self) -> bool:
        return bool(self.uses & WRITES)


@dataclass(frozen=True)
class Effects:
    axes: int
    doubt: str | None = None  # why every launch is serial
    arrays: tuple[Array, ...] = ()
    meshes: tuple[tuple[str, ...], ...] = ()
    postponed: frozenset[tuple[str, str]] = field(default_factory=frozenset)  # the scattering statements
    updates_anything: bool = False  # it may have atomics on memory that was not traced

    def updated(self, arguments: Any) -> list[Extent]:
        """The memory that the launch updates atomically."""
        if self.updates_anything:
            return [EVERYTHING]
        updated = (array for array in self.arrays if Use.UPDATE in array.uses)
        return [_extent(_follow(arguments, array.path), array.itemsize) for array in updated]

    def independent(self, arguments: Any) -> bool:
        """Whether arrays that share memory leave each other's kind as it is."""
        given = [(array, _follow(arguments, array.path)) for array in self.arrays]
        placed = [(array, view, _extent(view, array.itemsize)) for array, view in given]
        meshes = [extent for path in self.meshes for extent in _mesh_extents(_follow(arguments, path))]
        for array, view, extent in placed:
            if not array.written:
                continue
            if any(overlap(extent, mesh) for mesh in meshes):
                return False
            if not array.scattered and _repeats(view, array.itemsize):
                return False
            for other, other_view, other_extent in placed:
                if other is array or not overlap(extent, other_extent):
                    continue
                if array.scattered or other.scattered:
                    harmless = array.scattered and other.scattered
                else:
                    same = _layout(view, array.itemsize) == _layout(other_view, other.itemsize)
                    harmless = same and _covers(array.own & other.own, self.axes)
                if not harmless:
                    return False
        return True


def effects_of(source: Source, entry: str, types: Mapping[str, Any], axes: int) -> Effects:
    """`entry` names the function for one thread. `types` has Warp's type of each argument."""
    functions = source.reachable(entry)
    try:
        accesses = trace(source, functions, entry)
        by_path = defaultdict(list)
        for access in accesses:
            if access.place and access.use is not Use.MESH:
                by_path[access.place.path].append(access)
        arrays = tuple(_array(path, each, types, axes) for path, each in by_path.items())
    except Doubt as doubt:
        atomics = any(function is None or "atomic" in function.text for function in functions.values())
        return Effects(axes, str(doubt), updates_anything=atomics)

    scattering = {access for array in arrays if array.scattered for access in by_path[array.path]}
    postponed = frozenset(access.statement for access in scattering)
    meshes = tuple({access.place.path for access in accesses if access.place and access.use is Use.MESH})
    doubts = [
        f"its threads may read what others write to `{'.'.join(array.path)}`"
        for array in arrays
        if array.scattered and Use.READ in array.uses
    ]
    if any(access.statement in postponed for access in accesses - scattering):
        doubts.append("one statement writes to arrays of different kinds")
    return Effects(axes, min(doubts, default=None), arrays, meshes, postponed)


def _array(path: tuple[str, ...], accesses: list[Access], types: Mapping[str, Any], axes: int) -> Array:
    kind = types[path[0]]
    for name in path[1:]:
        if not isinstance(kind, Struct):
            raise Doubt(f"it uses `{'.'.join(path)}`")
        kind = kind.vars[name].type
    if not isinstance(kind.__ctype__(), array_t):
        raise Doubt(f"`{'.'.join(path)}` is not a plain array")
    places = [access.place for access in accesses if access.place]
    indexed = ({(n, axis) for n, axis in enumerate(place.indices) if axis is not None} for place in places)
    own = frozenset(set.intersection(*indexed))
    uses = frozenset(access.use for access in accesses)
    return Array(
        path, type_size_in_bytes(kind.dtype), uses, own, bool(uses & WRITES) and not _covers(own, axes)
    )


def _covers(own: frozenset[tuple[int, int]], axes: int) -> bool:
    return len({axis for _, axis in own}) == axes


def _follow(arguments: Any, path: tuple[str, ...]) -> Any:
    return reduce(getattr, path, arguments)


def _layout(view: Any, itemsize: int) -> tuple[Any, ...]:
    return view.data, itemsize, view.strides[: view.ndim]


def _extent(view: Any, itemsize: int) -> Extent:
    start, end = view.data, view.data + itemsize
    for size, stride in zip(view.shape[: view.ndim], view.strides[: view.ndim]):
        span = max(size - 1, 0) * stride
        start, end = (start + span, end) if span < 0 else (start, end + span)
    return (start, end) if view.data else (0, 0)


def _repeats(view: Any, itemsize: int) -> bool:
    """Whether two elements might lie in one place, as in a broadcast or a sliding window."""
    span = itemsize
    for stride, size in sorted(zip(map(abs, view.strides[: view.ndim]), view.shape[: view.ndim])):
        if size > 1:
            if stride < span:
                return True
            span += (size - 1) * stride
    return False


def _mesh_extents(mesh: int) -> Iterator[Extent]:
    """An id is an address. A kernel that never gets to use it may be given any, so the system reads it."""
    arrays = (array_t * len(MESH_ARRAYS))()
    try:
        with open("/proc/self/mem", "rb", buffering=0) as memory:
            memory.seek(mesh)
            memory.readinto(memoryview(arrays).cast("B"))
    except (OSError, OverflowError):
        yield EVERYTHING
    yield from map(_extent, arrays, MESH_ARRAYS)
