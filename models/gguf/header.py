"""Reads the metadata of a GGUF file and finds its tensors, under llama.cpp's names."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

import gguf
import numpy as np
from numpy.typing import DTypeLike, NDArray

from promptmill.models.bfloat16 import FLOAT_DTYPES
from promptmill.models.blocks import KEPT_FORMATS, block_dtype, dequantised
from promptmill.models.config import Config
from promptmill.models.errors import ModelError, first_line
from promptmill.models.weight import Weight

MOST_ENTRIES = 2**16  # of keys, and of tensors
MOST_LISTED = 2**22  # in one list
_LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class Header:
    fields: Config
    tensors: dict[str, Weight]
    kinds: dict[str, str]  # each tensor's type, such as Q4_K

    @property
    def architecture(self) -> str:
        return str(self.fields.fields.get("general.architecture"))

    @property
    def own(self) -> Config:
        """The keys of the architecture."""
        return self.section(f"{self.architecture}.")

    def section(self, prefix: str) -> Config:
        own = {key.removeprefix(prefix): value for key, value in self.fields.fields.items() if key.startswith(prefix)}
        return Config(own, self.fields.origin)

    def length(self, tensor: str) -> int:
        if tensor not in self.tensors:
            raise ModelError(f"{self.fields.origin} lacks the tensor {tensor}.")
        return self.tensors[tensor].shape[0]

    def has(self, ending: str) -> bool:
        """Whether any layer has such a tensor."""
        return any(name.endswith(f".{ending}") for name in self.tensors)


def read_header(parts: Sequence[Path], name: str) -> Header:
    """Of a split model, the first part has the metadata."""
    readers = [_read(path) for path in parts]
    fields = Config({key: _value(field) for key, field in readers[0].fields.items()}, f"The header of {name}")
    if (count := fields.size("split.count", 1, least=0) or 1) != len(parts):
        raise ModelError(f"{name} is one of {count} parts. They must keep their names, such as x-00001-of-00002.gguf.")
    placed = [(path, tensor) for path, reader in zip(parts, readers, strict=True) for tensor in reader.tensors]
    kinds = {tensor.name: tensor.tensor_type.name for _, tensor in placed}
    if len(kinds) < len(placed):
        raise ModelError(f"{name} is damaged: two tensors have the same name.")
    return Header(fields, {tensor.name: _weight(path, tensor) for path, tensor in placed}, kinds)


class _Reader(gguf.GGUFReader):
    """The library's reader trusts every size, and takes many seconds over a large vocabulary."""

    def _get(
        self, offset: int, dtype: DTypeLike, count: int = 1, override_order: Literal["I", "S", "<"] | None = None
    ) -> NDArray[Any]:
        if (end := int(offset) + np.dtype(dtype).itemsize * int(count)) > len(self.data):
            raise ValueError(f"its header describes at least {end:,} bytes, and it has {len(self.data):,}")
        if self.byte_order == "S":
            raise ValueError("it is big-endian")
        return np.frombuffer(self.data, dtype, int(count), int(offset))

    def _build_fields(self, offs: int, count: int) -> int:
        return super()._build_fields(offs, _at_most(count, MOST_ENTRIES, "keys"))

    def _build_tensor_info(self, offs: int, count: int) -> tuple[int, list[gguf.ReaderField]]:
        return super()._build_tensor_info(offs, _at_most(count, MOST_ENTRIES, "tensors"))

    def _build_tensors(self, start_offs: int, fields: list[gguf.ReaderField]) -> None:
        tensors = []
        for field in fields:
            try:
                super()._build_tensors(start_offs, [field])
            except ValueError as error:
                raise ValueError(f"at the tensor {field.name}, {error}") from None
            tensors += self.tensors
        self.tensors = tensors

    def _get_field_parts(
        self, orig_offs: int, raw_type: int
    ) -> tuple[int, list[NDArray[Any]], list[int], list[gguf.GGUFValueType]]:
        if raw_type != gguf.GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        kind = gguf.GGUFValueType(self._get(orig_offs, np.uint32)[0])
        count, first = int(self._get(orig_offs + 4, np.uint64)[0]), orig_offs + 12
        if kind == gguf.GGUFValueType.STRING:
            values, end = self._strings(first, _at_most(count, MOST_LISTED, "strings in a list"))
        elif kind in self.gguf_scalar_to_np:
            values = self._get(first, self.gguf_scalar_to_np[kind], _at_most(count, MOST_LISTED, "numbers in a list"))
            end = first + values.nbytes
        else:
            raise ValueError("its header has a list of lists")
        return end - orig_offs, [values], [0], [gguf.GGUFValueType.ARRAY, kind]

    def _strings(self, at: int, count: int) -> tuple[NDArray[Any], int]:
        data, strings = self.data.data, []
        for _ in range(count):
            start = at + _LENGTH.size
            at = start + (_LENGTH.unpack_from(data, at)[0] if start <= len(data) else 0)
            if at > len(data):
                self._get(at, np.uint8, 0)  # it raises
            strings.append(str(data[start:at], "utf-8", "replace"))
        return np.array(strings, object), at


def _at_most(count: int, most: int, what: str) -> int:
    if count > most:
        raise ValueError(f"its header claims {count:,} {what}, and the limit is {most:,}")
    return int(count)


def _read(path: Path) -> _Reader:
    try:
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise ModelError(f"{path} is not a GGUF file: it does not begin with GGUF.")
        with np.errstate(over="ignore"):
            return _Reader(path)
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, KeyError, IndexError, OverflowError) as error:
        raise ModelError(f"{path} is truncated or damaged, or of a later format: {first_line(error)}.") from None


def _value(field: gguf.ReaderField) -> Any:
    values = field.parts[-1]
    if field.types[0] == gguf.GGUFValueType.STRING:
        return str(values.data, "utf-8", "replace")
    if field.types[0] == gguf.GGUFValueType.ARRAY:
        return values.tolist()
    return float(str(values[0])) if values.dtype == np.float32 else values.item()  # 0.6, and not 0.60000002


def _weight(path: Path, tensor: gguf.ReaderTensor) -> Weight:
    kind, shape = tensor.tensor_type.name, tuple(reversed(tensor.shape.tolist()))
    if not shape or not 0 < math.prod(shape) == tensor.n_elements:
        raise ModelError(f"The tensor {tensor.name} in {path} has the impossible shape {list(shape)}.")
    if kind in FLOAT_DTYPES:
        return Weight(tensor.name, shape, partial(_mapped, path, FLOAT_DTYPES[kind], tensor.data_offset, shape))
    if not _can_dequantise(tensor.tensor_type):
        raise ModelError(f"The tensor {tensor.name} in {path} is {kind}, which the gguf package cannot decode.")
    block_weights, block_bytes = gguf.GGML_QUANT_SIZES[tensor.tensor_type]
    blocks = (*shape[:-1], shape[-1] // block_weights)
    read = partial(_mapped, path, block_dtype(kind, block_bytes), tensor.data_offset, blocks)
    return Weight(tensor.name, shape, read, KEPT_FORMATS.get(kind, "int8"))


@cache
def _can_dequantise(kind: gguf.GGMLQuantizationType) -> bool:
    try:
        dequantised(np.zeros(1, block_dtype(kind.name, gguf.GGML_QUANT_SIZES[kind][1])))
    except NotImplementedError:
        return False
    return True


def _mapped(path: Path, dtype: DTypeLike, offset_bytes: int, shape: tuple[int, ...]) -> NDArray[Any]:
    return np.asarray(np.memmap(path, dtype, "r", offset_bytes, shape))
