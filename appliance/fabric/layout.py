"""Packs and unpacks wire formats that are declared as the fields of a dataclass."""

from dataclasses import field, fields
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Self

from appliance.core.addresses import Gid

if TYPE_CHECKING:
    from dataclasses import Field


def at(offset: int, size: int = 1, bits: tuple[int, int] | None = None, default: int = 0) -> Any:
    """Declares a big-endian number of `size` bytes at `offset`.

    `bits` narrows the field to a highest and a lowest bit within those bytes, where bit 0 is the least significant.
    """
    high, low = bits or (8 * size - 1, 0)
    return field(default=default, metadata={"place": (8 * (offset + size) - low, high - low + 1, int)})


def gid_at(offset: int) -> Any:
    return field(default=Gid(0), metadata={"place": (8 * (offset + 16), 128, Gid)})


class Malformed(Exception):
    pass


class Layout:
    """The base class of a wire format. Bytes that no field covers are sent as zero, and ignored when received."""

    SIZE: ClassVar[int]
    __dataclass_fields__: ClassVar[dict[str, "Field[Any]"]]

    def pack(self) -> bytes:
        whole = 0
        for name, shift, mask, _ in self._places():
            value = int(getattr(self, name))
            if value & ~mask:
                raise ValueError(f"{value} does not fit {type(self).__name__}.{name}")
            whole |= value << shift
        return whole.to_bytes(self.SIZE)

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        if len(data) < cls.SIZE:
            raise Malformed(f"{len(data)} bytes are too few for a {cls.__name__}")
        whole = int.from_bytes(data[: cls.SIZE])
        return cls(**{name: kind(whole >> shift & mask) for name, shift, mask, kind in cls._places()})

    @classmethod
    @cache
    def _places(cls) -> list[tuple[str, int, int, type]]:
        """Returns each field's name, shift, mask and type, treating the whole layout as one big number."""
        found = [(each.name, *each.metadata["place"]) for each in fields(cls)]
        return [(name, 8 * cls.SIZE - end, (1 << width) - 1, kind) for name, end, width, kind in found]
