"""Describes a wire format once, on the fields of a dataclass, and derives its codec."""

from dataclasses import field, fields
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Self

from appliance.core.addresses import Gid

if TYPE_CHECKING:
    from dataclasses import Field


def at(offset: int, size: int = 1, bits: tuple[int, int] | None = None, default: int = 0) -> Any:
    """A big-endian number. `bits` picks its highest and lowest bit within those bytes, counting from 0."""
    high, low = bits or (8 * size - 1, 0)
    return field(default=default, metadata={"place": (8 * (offset + size) - low, high - low + 1, int)})


def gid_at(offset: int) -> Any:
    return field(default=Gid(0), metadata={"place": (8 * (offset + 16), 128, Gid)})


class Malformed(Exception):
    pass


class Layout:
    """Bytes that no field covers are sent as zero and ignored on receipt."""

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
        """Each field's name, shift, mask and type, with the whole layout taken as one number."""
        found = [(each.name, *each.metadata["place"]) for each in fields(cls)]
        return [(name, 8 * cls.SIZE - end, (1 << width) - 1, kind) for name, end, width, kind in found]
