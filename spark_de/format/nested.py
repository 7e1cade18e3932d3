"""Take nested Arrow arrays apart and put them together again, whatever their slice offsets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa


def null_mask(array: pa.Array) -> pa.Array | None:
    return array.is_null() if array.null_count else None


def as_array(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(values, pa.ChunkedArray):
        return values
    return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()


def split_list(array: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """The length of each list or map (0 for NULL), and their items in order."""
    if pa.types.is_fixed_size_list(array.type):
        lengths = np.full(len(array), array.type.list_size)
        if array.null_count:
            lengths[array.is_null().to_numpy(zero_copy_only=False)] = 0
        return lengths, array.flatten()
    if pa.types.is_map(array.type):
        entries = pa.list_(array.values.type)
        buffers = array.buffers()[:2]
        array = pa.Array.from_buffers(entries, len(array), buffers, -1, array.offset, [array.values])
    offsets = array.offsets.to_numpy()
    lengths = np.diff(offsets)
    if array.null_count:
        lengths[array.is_null().to_numpy(zero_copy_only=False)] = 0
    return lengths, array.flatten()


def leaf_arrays(array: pa.Array) -> Iterator[pa.Array]:
    """The values of each part that has no parts itself."""
    if pa.types.is_struct(array.type):
        for member in array.flatten():
            yield from leaf_arrays(member)
    elif pa.types.is_nested(array.type):
        yield from leaf_arrays(split_list(array)[1])
    else:
        yield array


def join_list(
    of: pa.DataType, lengths: np.ndarray, items: Sequence[pa.Array], mask: pa.Array | None
) -> pa.Array:
    """The reverse of `split_list`. `items` is the elements, or a map's keys and values."""
    if pa.types.is_fixed_size_list(of):
        if mask is None:
            return pa.FixedSizeListArray.from_arrays(items[0], type=of)
        present = pa.FixedSizeListArray.from_arrays(items[0], type=of)
        return present.take(pa.array(np.cumsum(lengths > 0) - 1, mask=lengths == 0))
    offsets = pa.array(np.concatenate(([0], np.cumsum(lengths))), pa.int32())
    kind = pa.MapArray if pa.types.is_map(of) else pa.ListArray
    return kind.from_arrays(offsets, *items, type=of, mask=mask)


def split_items(array: pa.Array) -> tuple[np.ndarray, pa.Array | None, pa.Array]:
    """`split_list`, with a map's keys apart from its values. A list has no keys."""
    lengths, items = split_list(array)
    if not pa.types.is_map(array.type):
        return lengths, None, items
    keys, values = items.flatten()
    return lengths, keys, values


def join_items(
    lengths: np.ndarray, keys: pa.Array | None, items: pa.Array, mask: pa.Array | None
) -> pa.Array:
    """The reverse of `split_items`, for items of any type."""
    if keys is None:
        return join_list(pa.list_(items.type), lengths, [items], mask)
    return join_list(pa.map_(keys.type, items.type), lengths, [keys, items], mask)


def join_struct(of: pa.DataType, members: Sequence[pa.Array], mask: pa.Array | None) -> pa.Array:
    return pa.StructArray.from_arrays(list(members), fields=list(of), mask=mask)


def relabel(array: pa.Array, to: pa.DataType) -> pa.Array:
    """The same values under a type of the same shape: other member names, nullability or units.

    Time units are cut, not rounded.
    """
    if array.type.equals(to):
        return array
    if pa.types.is_struct(to):
        members = [relabel(array.field(index), member.type) for index, member in enumerate(to)]
        return join_struct(to, members, null_mask(array))
    if pa.types.is_map(to):
        lengths, entries = split_list(array)
        items = [relabel(entries.field(0), to.key_type), relabel(entries.field(1), to.item_type)]
        return join_list(to, lengths, items, null_mask(array))
    if pa.types.is_nested(to):
        lengths, elements = split_list(array)
        return join_list(to, lengths, [relabel(elements, to.value_type)], null_mask(array))
    if pa.types.is_timestamp(to) and array.type.unit == "ns" != to.unit:
        import pyarrow.compute as pc

        # A plain cast would round instants before 1970 towards it.
        array = pc.floor_temporal(array, unit="microsecond")
    return array.cast(to)
