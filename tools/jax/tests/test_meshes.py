import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import NamedSharding, P
from jax.experimental.custom_partitioning import custom_partitioning
from numpy.testing import assert_allclose, assert_array_equal

U = np.arange(64 * 64, dtype=np.float32).reshape(64, 64) % 17


def mesh(order=(0, 1, 2, 3), **sizes):
    devices = np.array([jax.devices()[k] for k in order])
    return jax.sharding.Mesh(devices.reshape(*sizes.values()), tuple(sizes))


def step(u, xp=jnp):
    return xp.roll(u, 1, 0) + xp.roll(u, -1, 1) - u


def check_shards(array, want):
    for shard in array.addressable_shards:
        assert_array_equal(shard.data, want[shard.index])


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 3, 1)])
@pytest.mark.parametrize("spec", [P("x", "y"), P("y", "x"), P(("y", "x")), P(None, "y"), P()], ids=str)
def test_a_stencil_keeps_its_sharding(order, spec):
    sharding = NamedSharding(mesh(order, x=2, y=2), spec)
    advance = jax.jit(step)
    v = advance(advance(jax.device_put(U, sharding)))
    assert v.sharding.is_equivalent_to(sharding, 2)
    check_shards(v, step(step(U, np), np))


def test_a_result_is_passed_back_without_a_copy():
    def addresses(array):
        return [shard.data.unsafe_buffer_pointer() for shard in array.addressable_shards]

    both = jax.jit(lambda u: (step(u), u))
    u, _ = both(jax.device_put(U, NamedSharding(mesh(x=2, y=2), P("x", "y"))))
    before = addresses(u)
    u.sum()
    _, same = both(u)
    assert addresses(same) == before


def test_a_result_that_does_not_divide_is_replicated_along_that_dimension():
    u = jax.device_put(U, NamedSharding(mesh(x=2, y=2), P("x", "y")))
    v = u[1:]
    assert v.sharding.shard_shape(v.shape) == (63, 32)
    check_shards(v + 1, U[1:] + 1)


def test_declared_shardings_are_binding():
    square = mesh(x=2, y=2)
    rows, columns = NamedSharding(square, P("x")), NamedSharding(square, P(None, ("y", "x")))
    results = jax.jit(lambda u: (u, u + 1, jnp.ones_like(u)), in_shardings=rows, out_shardings=columns)(U)
    for result, want in zip(results, (U, U + 1, np.ones_like(U)), strict=True):
        assert result.sharding == columns
        check_shards(result, want)


@pytest.mark.parametrize("make", [lambda: jnp.ones((64, 64)), lambda: jnp.arange(4.0)], ids=["uniform", "small"])
def test_a_constraint_places_a_constant_result(make):
    sharding = NamedSharding(mesh(z=4), P("z"))
    result = jax.jit(lambda: jax.lax.with_sharding_constraint(make(), sharding))()
    assert result.sharding.is_equivalent_to(sharding, result.ndim)
    check_shards(result, np.asarray(make()))


def test_an_array_passes_between_meshes():
    u = jax.device_put(U, NamedSharding(mesh(x=2, y=2), P("x", "y")))
    want = U
    for other in (mesh(z=4), mesh((1, 3, 0, 2), z=4), mesh((3, 1), z=2), mesh((1, 3), z=2)):
        u = jax.jit(step)(jax.device_put(u, NamedSharding(other, P("z"))))
        want = step(want, np)
        check_shards(u, want)


def test_one_program_takes_arrays_of_two_meshes():
    a = jax.device_put(U, NamedSharding(mesh(x=2, y=2), P("y", "x")))
    b = jax.device_put(U.T, NamedSharding(mesh(z=4), P("z")))
    check_shards(a * b, U * U.T)


@pytest.mark.parametrize("has_margins", [False, True])
def test_two_arrays_may_share_a_shard(has_margins):
    sharding = NamedSharding(mesh((0, 1), z=2), P("z"))
    pair = jax.jit(lambda a, b: (step(a), step(b)))
    a, b = jax.device_put(U, sharding), jax.device_put(-U, sharding)
    if has_margins:
        a, b = pair(a, b)
    shards = [a.addressable_shards[0].data, b.addressable_shards[1].data]
    mixed = jax.make_array_from_single_device_arrays(U.shape, sharding, shards)
    want = step(np.asarray(a), np), step(np.asarray(mixed), np)
    for result, wanted in zip(pair(a, mixed), want, strict=True):
        check_shards(result, wanted)


def test_complex_arrays_are_split():
    z = (U + 1j * U.T).astype(np.complex64)
    check_shards(jax.jit(step)(jax.device_put(z, NamedSharding(mesh(x=2, y=2), P("x", "y")))), step(z, np))


def test_shard_map_numbers_devices_by_the_mesh():
    def body(block):
        shifted = jax.lax.ppermute(block, "z", [(k, (k + 1) % 4) for k in range(4)])
        return shifted + 100 * jax.lax.axis_index("z")

    mapped = jax.shard_map(body, mesh=mesh((2, 0, 3, 1), z=4), in_specs=P("z"), out_specs=P("z"))
    assert_array_equal(jax.jit(mapped)(np.arange(4)), [3, 100, 201, 302])


def test_pmap():
    assert_allclose(jax.pmap(lambda x: x / jax.lax.psum(x, "i"), "i")(np.arange(4.0)), np.arange(4) / 6, rtol=1e-6)


@custom_partitioning
def roll_blocks(u):
    """Like a halo exchange, it is the identity unless the array is split."""
    return u


def partition(mesh, operands, result):
    axis = operands[0].sharding.spec[0]

    def roll(block):
        return jax.lax.ppermute(block, axis, [(0, 1), (1, 0)])

    return mesh, roll, operands[0].sharding, (operands[0].sharding,)


roll_blocks.def_partition(partition, sharding_rule="i j -> i j")


def test_custom_partitioning_runs_the_code_for_a_shard():
    inner = jax.jit(roll_blocks)

    def simulate(a, b):
        return jax.lax.fori_loop(0, 3, lambda _, a: inner(a + 1), a), inner(b)

    square = mesh(x=2, y=2)
    u = np.arange(64, dtype=np.float32).reshape(8, 8)
    a, b = (jax.device_put(u, NamedSharding(square, spec)) for spec in (P("x", "y"), P("y", "x")))
    a, b = jax.jit(simulate)(a, b)
    check_shards(a, np.roll(u + 3, 4, 0))
    check_shards(b, np.roll(u, 4, 0))
    assert_array_equal(inner(u), u)


def test_custom_partitioning_is_refused_where_it_cannot_be_honoured():
    square = mesh(x=2, y=2)
    mapped = jax.shard_map(roll_blocks, mesh=square, in_specs=P("x"), out_specs=P("x"), axis_names={"x"})
    with pytest.raises(jax.errors.JaxRuntimeError, match="UNIMPLEMENTED.*custom_partitioning"):
        jax.jit(mapped)(jax.device_put(U, NamedSharding(square, P("x", "y"))))


@pytest.mark.parametrize("has_margins", [False, True])
def test_a_call_from_a_callback_spares_the_ghost_cells_of_its_caller(has_margins):
    sharding = NamedSharding(mesh(z=4), P("z"))
    advance = jax.jit(step)
    u, v = jax.device_put(U, sharding), jax.device_put(-U, sharding)
    if has_margins:
        u, v = advance(u), advance(v)
    shards = [array.addressable_shards[k].data for k, array in enumerate((u, v, u, v))]
    mixed = jax.make_array_from_single_device_arrays(U.shape, sharding, shards)

    def meddle(_):
        advance(mixed)
        return np.float32(1)

    got = jax.jit(lambda u: step(u) * jax.pure_callback(meddle, jnp.float32(0), step(u).sum()))(u)
    check_shards(got, step(np.asarray(u), np))


UNREDUCED = {
    "resharded": lambda u: jax.reshard(u, P(unreduced={"x", "y"})),
    "manual": lambda u: jax.shard_map(jnp.negative, out_specs=P("x", unreduced={"y"}), check_vma=False)(u),
    "product": lambda u: jnp.dot(u, jax.reshard(u, P("y")), out_sharding=P("x", unreduced={"y"})),
    "constant": lambda u: jax.reshard(jnp.ones_like(u), P(unreduced={"x", "y"})),
    "counts": pytest.param(
        lambda u: jnp.bincount(
            jax.reshard(u.sum(1), P(("x", "y"))).astype(int) % 17, length=17, out_sharding=P(unreduced={"x", "y"})
        ),
        marks=pytest.mark.skipif(jax.__version_info__ >= (0, 12), reason="JAX itself refuses it"),
    ),
    "sum": lambda u: jax.lax.reduce_sum(u, (0, 1), out_sharding=P(unreduced={"x", "y"})),
}


@pytest.mark.parametrize("make", UNREDUCED.values(), ids=UNREDUCED)
def test_each_device_has_its_own_term_of_an_unreduced_array(make):
    def terms_and_sum(platform):
        with jax.set_mesh(jax.make_mesh((2, 2), ("x", "y"), devices=jax.devices(platform))):
            unreduced = jax.jit(make)(jax.device_put(U, P("x", "y")))
            doubled = jax.jit(lambda u: (u + u).T)(unreduced)
            return [shard.data for shard in doubled.addressable_shards] + [jax.reshard(doubled, P())]

    for got, want in zip(terms_and_sum("irc"), terms_and_sum("cpu"), strict=True):
        assert_array_equal(got, want)


@pytest.mark.parametrize("count", [256, 40_000])
@pytest.mark.parametrize("devices", [1, 4])
def test_a_scatter_that_cannot_be_regrouped_keeps_its_order(count, devices):
    def scatters(cells, ones):
        zeros = jnp.zeros(4, jnp.float32)
        return zeros.at[cells].subtract(ones), zeros.at[cells].multiply(1e10 * ones)

    split = NamedSharding(jax.sharding.Mesh(jax.devices()[:devices], "z"), P("z"))
    differences, products = jax.jit(scatters)(*jax.device_put((np.arange(count) % 4, np.ones(count, "f4")), split))
    assert_array_equal(differences, [-count / 4] * 4)
    assert_array_equal(products, [0] * 4)
