"""A column of a table as a model's inputs: numbers, categories, arrays or images."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute

from .images import decoded_images

# Its functions are made at import, where a type checker cannot see them.
compute: Any = pyarrow.compute

MAX_CATEGORIES = 1_000

# Names the row at a position, for messages.
Place = Callable[[int], str]


def is_image(kind: pa.DataType) -> bool:
    """Hugging Face stores an image as its file's bytes, or as a path."""
    return pa.types.is_struct(kind) and {field.name for field in kind} == {"bytes", "path"}


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The values behind a categorical, a view or an extension type."""
    if pa.types.is_string_view(column.type):
        return column.cast(pa.string())
    if pa.types.is_float16(column.type):
        return column.cast(pa.float32())
    if pa.types.is_dictionary(column.type):
        return column.cast(column.type.value_type)
    if isinstance(column.type, pa.BaseExtensionType):
        return pa.chunked_array([chunk.storage for chunk in column.chunks], column.type.storage_type)
    return column


def absent(column: pa.ChunkedArray) -> np.ndarray:
    return column.is_null(nan_is_null=True).to_numpy()


def ranks(column: pa.ChunkedArray) -> np.ndarray:
    """Each value's place among the sorted distinct values. A missing one comes last."""
    return compute.rank(column, tiebreaker="dense").to_numpy().astype(np.int64) - 1


def encode(name: str, column: pa.ChunkedArray, place: Place, image_size: int | None = None) -> np.ndarray:
    """Rows × …. A text, even a missing one, becomes its category's number. A missing number is NaN."""
    kind = column.type
    if is_image(kind):
        return decoded_images(column, place, image_size)
    if is_text(kind):
        return _category_numbers(name, column)
    if pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
        column = column.cast(pa.int32() if kind.bit_width == 32 else pa.int64())
    shape = []
    while is_list(column.type):
        lengths = np.unique(compute.list_value_length(column).to_numpy())
        if len(lengths) > 1 or not lengths[0] > 0:
            raise ValueError(
                f"column {name!r} holds empty lists, or lists of several lengths. Pad them to one."
            )
        shape.append(int(lengths[0]))
        column = compute.list_flatten(column)
    if shape and pa.types.is_primitive(column.type):
        values = column.to_numpy().reshape(-1, *shape)
    else:
        try:
            values = column.cast(pa.float64(), safe=False).to_numpy().reshape(-1, *shape or [1])
        except pa.ArrowException:
            raise ValueError(
                f"column {name!r} holds {kind}, which is no input. List it in data.ignore."
            ) from None
    if (wrong := np.argwhere(~np.isfinite(values) if shape else np.isinf(values))).size:
        fix = "Give a number" if shape else 'Give a number, or set data.missing to "drop" or "fill"'
        raise ValueError(f"{place(wrong[0, 0])}, column {name!r}, holds {values[*wrong[0]]}. {fix}.")
    return values


def _category_numbers(name: str, column: pa.ChunkedArray) -> np.ndarray:
    numbered = ranks(column)
    categories = int(numbered.max()) + 1
    if categories > min(MAX_CATEGORIES, max(2, len(column) // 2)):
        raise ValueError(
            f"column {name!r} has {categories:,} different texts in {len(column):,} rows, such as "
            f"{str(column.drop_null()[0])[:40]!r}, so they are not categories. List it in data.ignore, "
            "turn it into numbers, or set model.pretrained to a model that reads text."
        )
    return numbered[:, None]


def as_lists(values: np.ndarray) -> pa.Array:
    """A column whose cells are the array's rows."""
    column = pa.array(values.ravel())
    if not values.size:
        raise ValueError("it holds empty inputs")
    for length in reversed(values.shape[1:]):
        column = pa.FixedSizeListArray.from_arrays(column, length)
    return column
