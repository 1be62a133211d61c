"""The starter's chirp port: the way from a running job into its ad."""

from __future__ import annotations

import errno
import socket
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import accumulate

from condor_hooks.condor import ads

Relay = Callable[[Mapping[str, ads.Value], list[str]], None]

REPLY_DEADLINE_S = 20.0
_REFUSALS = (b"-1", b"-2", b"-8")  # chirp_protocol.h: no cookie, no right, no such request
_NO_NETWORK = (errno.ENETUNREACH, errno.EADDRNOTAVAIL)  # the second for IPv6's loopback address


class ChirpError(Exception):
    pass


def escape(word: str) -> str:
    return word.replace("\\", "\\\\").replace(" ", "\\ ")


def _assignments(command: str, values: Mapping[str, ads.Value]) -> list[str]:
    return [f"{command} {name} {escape(ads.unparse(value))}" for name, value in values.items()]


def read_address(config_path: str) -> list[str]:
    """Host, port and cookie. Read them at once, since the job may delete the file."""
    try:
        with open(config_path, "rb") as file:
            return file.read().decode("ascii", "replace").split()
    except OSError:
        return []


class Chirp:
    def __init__(self, address: list[str], relay: Relay | None = None) -> None:
        """`relay` takes the requests where this process has no network."""
        self._address = address
        self._relay = relay

    @property
    def port_and_cookie(self) -> dict[str, ads.Value]:
        """Empty if the starter offers no port."""
        if len(self._address) != 3 or not self._address[1].isdecimal():
            return {}
        return {"Port": int(self._address[1]), "Cookie": self._address[2]}

    def set_delayed(self, values: Mapping[str, ads.Value]) -> None:
        """These travel with the starter's next update, to the shadow and to the startd."""
        self.exchange(_assignments("set_job_attr_delayed", values))

    def set_now(self, values: Mapping[str, ads.Value]) -> None:
        """These reach the queue at once, but never the startd. Needs WantRemoteUpdates.

        The starter does nothing else until the schedd has answered, not even stop its job.
        """
        self.exchange(_assignments("set_job_attr", values))

    def log_event(self, text: str) -> None:
        """Add a line to the job's event log. Needs WantRemoteUpdates."""
        self.exchange([f"ulog {escape(ads.harmless(text))}"])

    def get_from_shadow(self, *names: str) -> ads.Ad:
        """These attributes of the shadow's copy of the job ad. Needs WantRemoteUpdates."""
        rows = []
        try:
            with self._connect() as connection, connection.makefile("rb") as replies:
                connection.sendall(f"cookie {self._address[2]}\n".encode())
                replies.readline()
                for name in names:
                    connection.sendall(f"get_job_attr {name}\n".encode())
                    if (length := int(replies.readline())) > 0:
                        rows.append(f"{name} = {replies.read(length).decode(errors='replace')}")
        except (OSError, OverflowError, ValueError) as error:
            raise ChirpError(f"no answer on the starter's chirp port: {error}") from None
        return ads.Ad("\n".join(rows))

    def allows_immediate_updates(self) -> bool:
        """Even if the shadow is away just now."""
        return self._shadow_answers() is not None

    def shadow_is_away(self) -> bool:
        """False also where that cannot be known, as without WantRemoteUpdates."""
        return self._shadow_answers() is False

    def _shadow_answers(self) -> bool | None:
        """None if the starter will not ask it."""
        try:
            with self._connect() as connection:
                asked = [f"cookie {self._address[2]}", "get_job_attr ProcId"]
                reply = _converse(connection, asked)[1]
        except socket.timeout:
            return False  # The starter is waiting for it.
        except (OSError, OverflowError, ChirpError):
            return None
        return None if reply in _REFUSALS else not reply.startswith(b"-")

    def write_file(self, path: str, chunks: Iterable[bytes]) -> None:
        """Replace a file on the submit node, from the job's Iwd. Needs WantIOProxy."""
        try:
            with self._connect() as connection, connection.makefile("rb") as replies:

                def ask(request: str, data: bytes = b"") -> int:
                    connection.sendall(f"{request}\n".encode() + data)
                    if (number := int(replies.readline())) < 0:
                        raise ChirpError(f"the starter refused {request.split()[0]} ({number})")
                    return number

                ask(f"cookie {self._address[2]}")
                fd = ask(f"open {escape(path)} wct {0o644}")
                replies.readline()  # the file's status
                for chunk in chunks:
                    if ask(f"write {fd} {len(chunk)}", chunk) != len(chunk):
                        raise ChirpError("the submit node's disk took only a part")
                ask(f"close {fd}")
        except (OSError, OverflowError, ValueError) as error:
            raise ChirpError(f"no answer on the starter's chirp port: {error}") from None

    def make_folders(self, path: str) -> None:
        """On the submit node, with the shadow's own mode. Needs WantIOProxy."""
        folders = accumulate(path.split("/"), lambda above, name: f"{above}/{name}")
        with suppress(ChirpError):  # Those that exist are refused.
            self.exchange([f"mkdir {escape(folder)} {0o700}" for folder in folders if folder])

    def _connect(self) -> socket.socket:
        if not self.port_and_cookie:
            raise ChirpError("the starter offers no chirp port (is ENABLE_CHIRP off?)")
        host, port, _ = self._address
        return socket.create_connection((host.strip("[]"), int(port)), REPLY_DEADLINE_S)

    def exchange(self, requests: list[str]) -> None:
        try:
            with self._connect() as connection:
                lines = [f"cookie {self._address[2]}", *requests]
                replies = _converse(connection, lines)
        except (OSError, OverflowError) as error:
            if self._relay and getattr(error, "errno", None) in _NO_NETWORK:
                return self._relay(self.port_and_cookie, requests)
            raise ChirpError(f"no answer on the starter's chirp port: {error}") from None
        for line, reply in zip(lines, replies):
            if reply.startswith(b"-") or (reply != b"0" and line.startswith("set_job_attr_d")):
                raise ChirpError(f"the starter refused {line.split()[0]}")


def _converse(connection: socket.socket, lines: list[str]) -> list[bytes]:
    connection.sendall("".join(line + "\n" for line in lines).encode())
    received = b""
    while received.count(b"\n") < len(lines):
        # The starter writes each reply in two pieces, and holds back all but the first until that
        # is acknowledged. This takes 40 ms unless we ask for a prompt acknowledgement.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        chunk = connection.recv(4096)
        if not chunk:
            raise ConnectionResetError("connection closed")
        received += chunk
    return received.split()
