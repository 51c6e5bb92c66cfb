import os
import socket
from pathlib import Path


def connect(path: Path, timeout: float | None) -> socket.socket:
    """Connects to a Unix socket, even one whose path is longer than a socket address can hold."""
    directory = os.open(path.parent, os.O_PATH)
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(f"/proc/self/fd/{directory}/{path.name}")
    except OSError:
        connection.close()
        raise
    finally:
        os.close(directory)
    connection.settimeout(timeout)
    return connection
