"""The order in which the files of one dataset are read."""

import re
from collections.abc import Iterable


def sort_naturally(paths: Iterable[str]) -> list[str]:
    """Sort `paths`, comparing runs of digits as numbers, so that part.2 precedes part.10."""

    def split_numbers(path: str) -> list[str | int]:
        return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path))]

    return sorted(sorted(paths), key=split_numbers)  # the inner sort orders 01 and 1
