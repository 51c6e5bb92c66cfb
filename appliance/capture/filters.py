"""Compiles a filter in tcpdump's language to BPF, with libpcap.

The dataplane does not do this itself, because libpcap may take a long time to look up a host name.
"""

import ctypes

from appliance.core.errors import Refused

_ETHERNET = 1
_LONGEST = 262144
_UNKNOWN_NETMASK = 0xFFFF_FFFF


class _Instruction(ctypes.Structure):
    _fields_ = (("code", ctypes.c_uint16), ("jt", ctypes.c_uint8), ("jf", ctypes.c_uint8), ("k", ctypes.c_uint32))


class _Program(ctypes.Structure):
    _fields_ = (("count", ctypes.c_uint), ("instructions", ctypes.POINTER(_Instruction)))


def compile_filter(text: str) -> list[dict[str, int]]:
    library = ctypes.CDLL("libpcap.so.0.8")
    library.pcap_open_dead.restype, library.pcap_geterr.restype = ctypes.c_void_p, ctypes.c_char_p
    handle, program = ctypes.c_void_p(library.pcap_open_dead(_ETHERNET, _LONGEST)), _Program()
    try:
        source = text.encode(errors="replace")
        if library.pcap_compile(handle, ctypes.byref(program), source, 1, ctypes.c_uint32(_UNKNOWN_NETMASK)):
            raise Refused(
                f'cannot use the filter "{text}": {library.pcap_geterr(handle).decode(errors="replace")}',
                'write it as for tcpdump, such as "host 192.0.2.10 and tcp port 2049"',
            )
        instructions = program.instructions[: program.count]
        return [{"code": each.code, "jt": each.jt, "jf": each.jf, "k": each.k} for each in instructions]
    finally:
        library.pcap_freecode(ctypes.byref(program))
        library.pcap_close(handle)
