"""Mixed-type test data, and its conversion to every supported input format."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import fastem

FRAME_FORMATS = ["pandas", "polars", "arrow"]
FILE_FORMATS = ["csv", "parts", "parquet", "folder", "xlsx"]
INPUT_FORMATS = [*FRAME_FORMATS, "objects", "dask", *FILE_FORMATS]
PLANS, CITIES = np.array(["basic", "plus", "pro"]), np.array(["Kyōto", "Lima", "Oslo", "Rome"])


def make_customers(n=300, missing=0.1, seed=0):
    """Return a frame of `n` rows from three clusters, with a fraction `missing` of null values, and the true labels."""
    rng = np.random.default_rng(seed)
    z = rng.choice(3, n, p=[0.5, 0.3, 0.2])
    frame = pd.DataFrame(
        {
            "spend": (rng.normal(size=n) + 8 * z).round(2),
            "plan": PLANS[np.where(rng.random(n) < 0.9, z, rng.integers(3, size=n))],
            "visits": pd.array(rng.poisson(1 + 4 * z), "Int64"),
            "member": pd.array(rng.random(n) < 0.1 + 0.4 * z, "boolean"),
            "city": pd.Categorical(rng.choice(CITIES, n), CITIES[::-1]),
            "age": (rng.normal(40 - 9 * z, 3)).round(1),
        }
    )
    return frame.mask(rng.random(frame.shape) < missing), z


def convert_to_objects(frame):
    return frame.astype(object).where(frame.notna(), None).to_numpy()


def convert_to_format(input_format, frame, directory):
    """Return `frame` in one of `INPUT_FORMATS`. File formats are written to `directory` and returned as a scan."""
    if input_format in ("parts", "folder"):
        (directory / input_format).mkdir(exist_ok=True)
        for part_index, part in enumerate((frame[: len(frame) // 3], frame[len(frame) // 3 :])):
            path = directory / input_format / f"{part_index}.{'csv' if input_format == 'parts' else 'parquet'}"
            (part.to_csv if input_format == "parts" else part.to_parquet)(path, index=False)
        return fastem.scan(directory / input_format / "*.csv" if input_format == "parts" else directory / input_format)
    if input_format in FILE_FORMATS:
        getattr(frame, f"to_{input_format.replace('xlsx', 'excel')}")(directory / f"table.{input_format}", index=False)
        return fastem.scan(directory / f"table.{input_format}", chunk_rows=70)
    return {
        "pandas": lambda frame: frame,
        "polars": pl.from_pandas,
        "arrow": lambda frame: pa.table(frame.reset_index(drop=True)),
        "objects": convert_to_objects,
        "dask": lambda frame: dd.from_pandas(frame, 3),
    }[input_format](frame)
