"""The task that a stored trajectory poses: from its first time to all later ones."""

from multiop.data.contents import Array

STORED_TIME, LATER_TIME = "time", "t"


def first_and_later(field: Array) -> tuple[Array, Array]:
    assert field.dims is not None
    leading = (slice(None),) * field.dims.index(STORED_TIME)
    later = field[(*leading, slice(1, None))]
    return field[(*leading, 0)], later.named(*(LATER_TIME if dim == STORED_TIME else dim for dim in field.dims))


def time_axes(times: Array) -> dict[str, Array]:
    return {STORED_TIME: times.named(STORED_TIME), LATER_TIME: times[1:].named(LATER_TIME)}
