"""Reads what has crossed a cable, with tshark as the decoder."""

import struct
import subprocess
from pathlib import Path

RC_SEND_FIRST, RC_SEND_MIDDLE, RC_SEND_LAST, RC_SEND_ONLY, UD_SEND = 0, 1, 2, 4, 100

# tshark guesses these protocols from a few bits, which a random QPN or payload sometimes matches by chance.
MISTAKEN_PROTOCOLS = ("infiniband_sdp", "iser", "nvme-rdma", "rpcordma", "smb_direct", "smc", "lnet", "fcoib")


class Capture:
    """Reads the part of a growing capture file that was written since begin() was called."""

    file_header: int
    record_header: int

    def __init__(self, path: Path) -> None:
        self.path = path
        self.start = self.file_header

    def record_size(self, header: bytes) -> int:
        raise NotImplementedError

    def end(self) -> int:
        """Returns the offset at which the last complete record ends. The next one may be only partly written."""
        position, size = self.start, self.path.stat().st_size
        with self.path.open("rb") as file:
            while position + self.record_header <= size:
                file.seek(position)
                following = position + self.record_size(file.read(self.record_header))
                if following > size:
                    break
                position = following
        return position

    def begin(self) -> None:
        self.start = self.end()

    def save(self, destination: Path) -> None:
        with self.path.open("rb") as file:
            header = file.read(self.file_header)
            file.seek(self.start)
            destination.write_bytes(header + file.read(self.end() - self.start))

    def packets(self, display_filter: str, *fields: str) -> list[tuple[str, ...]]:
        """Returns the given fields of each packet that matches the filter."""
        excerpt = self.path.with_stem(f"{self.path.stem}-excerpt")
        self.save(excerpt)
        command = ["tshark", "-n", "-r", str(excerpt), "-Y", display_filter, "-T", "fields", "-E", "occurrence=f"]
        command += [f"--disable-protocol={protocol}" for protocol in MISTAKEN_PROTOCOLS]
        command += [f"-e{field}" for field in fields]
        decoded = subprocess.run(command, capture_output=True, text=True, check=False)
        if decoded.returncode:
            raise ValueError(decoded.stderr)
        return [tuple(line.split("\t")) for line in decoded.stdout.splitlines()]


class EthernetCapture(Capture):
    """Reads a pcap file that holds the start of each frame on the Ethernet cable."""

    file_header, record_header = 24, 16

    def record_size(self, header: bytes) -> int:
        return self.record_header + int(struct.unpack_from("=I", header, 8)[0])


class FabricCapture(Capture):
    """Reads an ERF file that holds each packet that entered the InfiniBand switch."""

    file_header, record_header = 0, 16

    def record_size(self, header: bytes) -> int:
        return int.from_bytes(header[10:12])

    def rc_messages(self, source_lid: int, destination_lid: int) -> list[int]:
        """Returns the size of each message that was sent over RC. A retransmitted message counts once."""
        packets = self.packets(
            f"infiniband.lrh.slid == {source_lid} && infiniband.lrh.dlid == {destination_lid}"
            f" && infiniband.bth.opcode <= {RC_SEND_ONLY}",
            *(f"infiniband.{field}" for field in ("bth.destqp", "bth.psn", "bth.opcode", "lrh.pktlen", "bth.padcnt")),
        )
        sizes, size = [], 0
        for _, _, opcode, words, padding in dict.fromkeys(packets):
            size += 4 * int(words) - int(padding) - 8 - 12 - 4  # The LRH, BTH and ICRC are not payload.
            if int(opcode) in (RC_SEND_LAST, RC_SEND_ONLY):
                sizes.append(size)
                size = 0
        return sizes
