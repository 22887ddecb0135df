"""Which launches are split, and that each gives the bytes of `wp.launch`."""

from typing import Any

import numpy as np
import pytest
import warp as wp
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

wp.set_module_options({"enable_backward": False})

N = 20_000
Ints, Grid, Vectors = wp.array(dtype=int), wp.array2d(dtype=int), wp.array(dtype=wp.vec3)


def integers(*shape, below=100):
    return np.random.default_rng(shape).integers(0, below, shape, np.int32)


def floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@wp.struct
class Inner:
    values: Ints


@wp.struct
class State:
    inner: Inner
    scale: int


@wp.struct
class Particle:
    mass: float
    velocity: wp.vec3


@wp.func
def bump(x: Ints, i: int):
    x[i] = x[i] + 1


@wp.func
def before(x: Ints, i: int):
    i -= 1
    return x[i]


@wp.func
def put(x: Ints, i: int, value: int):
    x[i] = value


@wp.func_native("return x.data[i > 0 ? i - 1 : 0];")
def natively_before(x: Ints, i: int) -> int: ...


# Each of these takes two arrays of N integers.


@wp.kernel
def elementwise(x: Ints, y: Ints):
    i = wp.tid()
    x[i] += y[i] * 3
    x[i] *= 2


@wp.kernel
def stencil(x: Ints, y: Ints):
    i = wp.tid()
    x[i] = y[i - 1] + y[wp.min(i + 1, y.shape[0] - 1)]


@wp.kernel
def through_function(x: Ints, y: Ints):
    j = wp.tid()
    k = j
    bump(x, k)
    bump(y, j)


@wp.kernel
def last_writer_wins(x: Ints, y: Ints):
    i = wp.tid()
    put(x, y[i], i)


@wp.kernel
def mixed_atomics(x: Ints, y: Ints):
    i = wp.tid()
    y[i] += 1
    x[y[i]] += i
    wp.atomic_min(x, y[i] // 2, 1000)
    wp.atomic_sub(x, 200, 3)
    wp.atomic_xor(x, 200, i)
    wp.atomic_cas(x, 300, y[i], i % 100)


@wp.kernel
def more_writes_than_the_log_holds(x: Ints, y: Ints):
    i = wp.tid()
    if i % 5000 == 0:
        for n in range(x.shape[0]):
            x[n] = i + y[n]


@wp.kernel
def local_array(x: Ints, y: Ints):
    i = wp.tid()
    scratch = wp.zeros(shape=4, dtype=int)
    scratch[y[i] % 4] = i
    x[i] = scratch[1]


@wp.kernel
def local_struct(x: Ints, y: Ints):
    i = wp.tid()
    assert y[i] >= 0, "must_not(be negative)"
    particle = Particle()
    particle.velocity[y[i] % 3] = float(i)
    particle.velocity.x += 1.0
    x[i] = int(particle.velocity.x)


@wp.kernel
def prefix_sum(x: Ints, y: Ints):
    i = wp.tid()
    if i > 0:
        x[i] += x[i - 1]


@wp.kernel
def prefix_in_function(x: Ints, y: Ints):
    i = wp.tid()
    x[i] = before(x, i) + 1


@wp.kernel
def prefix_in_snippet(x: Ints, y: Ints):
    i = wp.tid()
    x[i] = natively_before(x, i) + 1


@wp.kernel
def index_changed_in_loop(x: Ints, y: Ints):
    i = wp.tid()
    for _ in range(y[0] % 2 + 2):
        x[i] = x[i] * 3 + i
        i = i // 2


@wp.kernel
def index_changed_in_branch(x: Ints, y: Ints):
    i = wp.tid()
    if y[i] > 50:
        i = 0
    x[i] = x[i] * 3 + 1


@wp.kernel
def array_chosen(x: Ints, y: Ints):
    i = wp.tid()
    source = y
    if y[i] > 50:
        source = x
    x[i] = source[i - 1] + 1


@wp.kernel
def slot_from_atomic(x: Ints, y: Ints):
    i = wp.tid()
    y[wp.atomic_add(x, 0, 1) % y.shape[0]] = i


@wp.kernel
def shifted_slice(x: Ints, y: Ints):
    i = wp.tid()
    rest = x[1:]
    if i < rest.shape[0]:
        rest[i] = x[i] + 1


@wp.kernel
def through_pointer(x: Ints, y: Ints):
    i = wp.tid()
    same = wp.array(ptr=x.ptr, shape=(x.shape[0],), dtype=int)
    x[i] = same[i - 1] + 1


@wp.kernel
def through_local_struct(x: Ints, y: Ints):
    i = wp.tid()
    inner = Inner()
    inner.values = x
    x[i] = inner.values[i - 1] + 1


@wp.kernel
def searching_itself(x: Ints, y: Ints):
    i = wp.tid()
    x[i] = wp.lower_bound(x, y[i]) % 100


@wp.kernel
def one_statement_for_both_kinds(x: Ints, y: Ints):
    i = wp.tid()
    put(x, i, 7)
    put(y, i // 2, x[i] + i)


INDEPENDENT = [
    elementwise,
    stencil,
    through_function,
    last_writer_wins,
    mixed_atomics,
    more_writes_than_the_log_holds,
    local_array,
    local_struct,
]
ORDERED = [
    prefix_sum,
    prefix_in_function,
    prefix_in_snippet,
    index_changed_in_loop,
    index_changed_in_branch,
    array_chosen,
    slot_from_atomic,
    shifted_slice,
    through_pointer,
    through_local_struct,
    searching_itself,
    one_statement_for_both_kinds,
]


@pytest.mark.parametrize("kernel", INDEPENDENT + ORDERED, ids=lambda kernel: kernel.key)
def test_a_kernel_is_split_unless_its_order_matters(compare, kernel):
    was_split = compare(kernel, N, lambda array: [array(integers(N)), array(integers(N)[::-1])])
    assert was_split == (kernel in INDEPENDENT)


@pytest.mark.parametrize("kernel", [elementwise, stencil, last_writer_wins], ids=lambda kernel: kernel.key)
def test_one_array_passed_twice(compare, kernel):
    assert compare(kernel, N, lambda array: [array(integers(N))] * 2) == (kernel is elementwise)


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.tuples(st.sampled_from([0, 1, 2, N, 2 * N]), st.sampled_from([1, 2])), min_size=2, max_size=2)
)
def test_views_of_one_buffer(compare, views):
    def make(array):
        memory = array(integers(4 * N))
        return [memory[start : start + N * step : step] for start, step in views]

    (start, step), (later, _) = sorted(views)
    apart = start + (N - 1) * step < later
    assert compare(elementwise, N, make) == (apart or views[0] == views[1])


def test_reversed_and_broadcast_numpy_arrays(compare):
    def reversed_(array):
        memory = array(integers(N)).numpy()
        return [memory[::-1], memory]

    def broadcast(array):
        return [wp.array(ptr=array(integers(1)).ptr, shape=N, strides=(0,), dtype=int), array(integers(N))]

    assert not compare(elementwise, N, reversed_)
    assert not compare(elementwise, N, broadcast)


def test_threads_that_share_coordinates_are_serial(compare):
    assert not compare(elementwise, (N, 3), lambda array: [array(integers(N)), array(integers(N))])


@wp.kernel
def in_structs(old: State, fresh: State):
    i = wp.tid()
    fresh.inner.values[i] = old.inner.values[i - 1] * old.scale + 1


@pytest.mark.parametrize("same", [False, True])
def test_arrays_in_structs(compare, same):
    def make(array):
        old, fresh = State(), State()
        old.scale, old.inner.values = 3, array(integers(N))
        fresh.inner.values = old.inner.values if same else array(integers(N))
        return [old, fresh]

    assert compare(in_structs, N, make) != same


@wp.kernel
def rows(x: Grid):
    i = wp.tid()
    row = x[i]
    for j in range(1, x.shape[1]):
        row[j] += row[j - 1]


@wp.kernel
def transposing(x: Grid):
    i, j = wp.tid()
    x[i, j] = x[j, i] + 1


@wp.kernel
def along_one_axis(x: Grid):
    i, j = wp.tid()
    x[i, 0] = x[i, 0] * 3 + j


def test_two_dimensions(compare):
    def make(array):
        return [array(integers(150, 150))]

    assert compare(rows, 150, make)
    assert not compare(transposing, (150, 150), make)
    assert not compare(along_one_axis, (150, 150), make)


@wp.kernel
def cells_2d(x: Grid):
    i, j = wp.tid()
    x[j, i] += i * 1000 + j


@wp.kernel
def cells_3d(x: wp.array3d(dtype=int)):
    i, j, k = wp.tid()
    x[i, j, k] += (i * 100 + j) * 100 + k


@wp.kernel
def cells_4d(x: wp.array4d(dtype=int)):
    i, j, k, n = wp.tid()
    x[i, j, k, n] += ((i * 100 + j) * 100 + k) * 100 + n


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.integers(1, 23), min_size=2, max_size=4))
def test_every_thread_runs_once(compare, dim):
    kernel, shape = {2: (cells_2d, dim[::-1]), 3: (cells_3d, dim), 4: (cells_4d, dim)}[len(dim)]
    assert compare(kernel, dim, lambda array: [array(integers(*shape))]) == (np.prod(dim) > 1)


@wp.kernel
def scatter_parts(ends: Ints, pulls: Vectors, forces: Vectors, particles: wp.array(dtype=Particle)):
    i = wp.tid()
    pull = pulls[i]
    forces[ends[i]] += pull
    forces[ends[i] // 2][1] -= pull[0]
    wp.atomic_max(forces, 99, pull)
    particles[ends[i]].mass += pull[2]
    particles[ends[i]].velocity.y = pull[1]


def test_floats_vectors_and_fields_are_added_in_warps_order(compare):
    def make(array):
        particles = array(np.zeros(100, Particle.numpy_dtype()), Particle)
        return [array(integers(N)), array(floats(N, 3), wp.vec3), array(floats(100, 3), wp.vec3), particles]

    assert compare(scatter_parts, N, make)


@wp.kernel
def doubled(x: wp.array(dtype=Any), y: wp.array(dtype=Any)):
    i = wp.tid()
    x[i] = y[i] + y[i - 1]


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_a_generic_kernel(compare, dtype):
    assert compare(doubled, N, lambda array: [array(floats(N).astype(dtype)) for _ in range(2)])
    assert not compare(doubled, N, lambda array: [array(floats(N).astype(dtype))] * 2)


@wp.kernel
def indexed(x: wp.indexedarray(dtype=int)):
    i = wp.tid()
    x[i] = x[i] * 3 + i


def test_an_indexed_array_may_repeat_its_elements(compare):
    assert not compare(
        indexed, N, lambda array: [wp.indexedarray(array(integers(100)), [array(integers(N))])]
    )


@wp.kernel
def project(mesh: wp.uint64, x: Vectors):
    i = wp.tid()
    query = wp.mesh_query_point_no_sign(mesh, x[i] + wp.vec3(0.5), 10.0)
    if query.result:
        x[i] = wp.mesh_eval_position(mesh, query.face, query.u, query.v)


@pytest.mark.parametrize("its_own_points", [False, True])
def test_a_mesh_counts_as_its_arrays(compare, its_own_points):
    meshes = []

    def make(array):
        points = array(floats(100, 3), wp.vec3)
        meshes.append(wp.Mesh(points, array(integers(90))))
        return [meshes[-1].id, points if its_own_points else array(floats(100, 3) * 2, wp.vec3)]

    assert compare(project, 100, make) != its_own_points


@wp.kernel
def neighbours(grid: wp.uint64, x: Vectors, counts: Ints):
    i = wp.hash_grid_point_id(grid, wp.tid())
    count = int(0)  # noqa: RUF046, UP018 - how Warp declares a variable
    for j in wp.hash_grid_query(grid, x[i], 0.2):
        if wp.length(x[i] - x[j]) < 0.2:
            count += 1
    counts[i] = count


def test_a_search_for_neighbours(compare):
    grid = wp.HashGrid(16, 16, 16)

    def make(array):
        points = array(floats(2000, 3), wp.vec3)
        grid.build(points, 0.2)
        return [grid.id, points, array(integers(2000))]

    assert compare(neighbours, 2000, make)


@wp.kernel
def printing():
    wp.printf("%d\n", wp.tid())


def test_printing_is_serial(compare):
    assert not compare(printing, 3, lambda array: [])
