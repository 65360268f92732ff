"""Lets plain zarr-python read `--compress jpeg` stores. Zarr finds it through the package's entry point."""

from dataclasses import dataclass
from typing import Any, Self

import simplejpeg
from zarr.abc.codec import ArrayBytesCodec
from zarr.core.array_spec import ArraySpec
from zarr.core.buffer import Buffer, NDBuffer

from wsi_npc.store.arrays import JPEG_CODEC, encode_jpeg


@dataclass(frozen=True)
class JpegCodec(ArrayBytesCodec):
    is_fixed_size = False

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls()

    def to_dict(self) -> dict[str, Any]:
        return {"name": JPEG_CODEC}

    async def _decode_single(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        patch = simplejpeg.decode_jpeg(chunk_data.to_bytes())
        return chunk_spec.prototype.nd_buffer.from_ndarray_like(patch.reshape(chunk_spec.shape))

    async def _encode_single(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> Buffer:
        return chunk_spec.prototype.buffer.from_bytes(encode_jpeg(chunk_data.as_numpy_array()[0]))

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        raise NotImplementedError("JPEG chunks have no fixed size")
