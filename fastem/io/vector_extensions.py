"""Convert Arrow's tensor extension and Spark ML's vector struct to lists of numbers, which are vector columns."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SPARK_VECTOR_FIELDS = ["type", "size", "indices", "values"]  # `size` and `indices` are null for a dense vector


def _is_spark_vector(arrow_type: pa.DataType) -> bool:
    return pa.types.is_struct(arrow_type) and arrow_type.names == SPARK_VECTOR_FIELDS


def get_list_type(arrow_type: pa.DataType) -> pa.DataType:
    """Return the type that `convert_to_lists` gives to a column of `arrow_type`."""
    if isinstance(arrow_type, pa.FixedShapeTensorType):
        return arrow_type.storage_type
    return arrow_type.field("values").type if _is_spark_vector(arrow_type) else arrow_type


def _densify_spark_vectors(vectors: pa.StructArray) -> pa.Array:
    _, sizes, indices, values = vectors.flatten()
    if sizes.null_count == len(vectors):
        return values
    is_sparse = sizes.is_valid()
    lengths = sizes.fill_null(0).to_numpy()
    offsets = np.concatenate([[0], lengths.cumsum()])
    indices = indices.filter(is_sparse)
    rows = np.flatnonzero(is_sparse)[pc.list_parent_indices(indices).to_numpy()]
    columns = indices.flatten().to_numpy()
    if ((columns < 0) | (columns >= lengths[rows])).any():
        raise pa.ArrowInvalid("a sparse vector has an index outside its size")
    elements = np.zeros(offsets[-1])
    elements[offsets[rows] + columns] = values.filter(is_sparse).flatten()
    return pc.if_else(is_sparse, pa.ListArray.from_arrays(offsets, elements).cast(values.type), values)


def convert_to_lists(column: pa.Array) -> pa.Array:
    """Return a column of tensors or Spark vectors as flat lists, and any other column unchanged."""
    if isinstance(column.type, pa.FixedShapeTensorType):
        return column.storage
    return _densify_spark_vectors(column) if _is_spark_vector(column.type) else column
