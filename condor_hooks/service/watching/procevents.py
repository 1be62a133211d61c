"""The kernel's process events: every fork, exec, change of user and exit on the node.

The protocol's messages are pyroute2's. Its socket and decoder are not used: they raise on a
process name that is not UTF-8, and cost too much for a job that forks without pause.
"""

from __future__ import annotations

import ctypes
import errno
import socket
import struct
import threading
from collections.abc import Iterator

from pyroute2.netlink import NETLINK_CONNECTOR, NLMSG_DONE
from pyroute2.netlink.connector import cn_proc

FORK: int = cn_proc.PROC_EVENT_FORK  # parent's thread and process, child's thread and process
EXEC: int = cn_proc.PROC_EVENT_EXEC  # thread, process
UID: int = cn_proc.PROC_EVENT_UID  # thread, process, real user, effective user
EXIT: int = cn_proc.PROC_EVENT_EXIT  # thread, process, wait status
LOST = -1

_NETLINK_HEADER = "IHHII"
_SO_ATTACH_FILTER, _SO_RCVBUFFORCE = 26, 33  # asm-generic/socket.h
_BUFFER_BYTES = 16 * 1024 * 1024
_MOST_AT_ONCE = 50_000  # so that a fork bomb cannot keep us from everything else

_EVENT_HEADER = "".join(form for _, form in cn_proc.proc_event_base.fields)
_FIELDS_AT = struct.calcsize(f"={_NETLINK_HEADER}{_EVENT_HEADER}")
_KIND_AT: int = cn_proc.ProcEventMarshal.key_offset
_EVENT = struct.Struct(f"={_KIND_AT}xI{_FIELDS_AT - _KIND_AT - 4}x4I")


def _filter() -> bytes:
    """Classic BPF that drops, in the kernel, what we do not need. HTCondor's daemons switch their
    effective user and group thousands of times for each job, and keep root as their real one."""
    load, jump_if_equal, leave = 0x20, 0x15, 0x06  # linux/bpf_common.h
    program = [
        (load, 0, 0, _KIND_AT),
        (jump_if_equal, 7, 0, socket.htonl(FORK)),
        (jump_if_equal, 6, 0, socket.htonl(EXEC)),
        (jump_if_equal, 5, 0, socket.htonl(EXIT)),
        (jump_if_equal, 0, 5, socket.htonl(UID)),
        (load, 0, 0, _FIELDS_AT + 8),
        (jump_if_equal, 0, 2, 0),  # a real user other than root
        (load, 0, 0, _FIELDS_AT + 12),
        (jump_if_equal, 0, 1, 0),  # or all root, as under sudo
        (leave, 0, 0, 0xFFFF),
        (leave, 0, 0, 0),
    ]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)


class ProcEvents:
    def __init__(self) -> None:
        self.socket = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, NETLINK_CONNECTOR)
        self.socket.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _BUFFER_BYTES)
        program = ctypes.create_string_buffer(code := _filter())
        where = struct.pack("HP", len(code) // 8, ctypes.addressof(program))
        self.socket.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, where)
        self.socket.bind((0, cn_proc.CN_IDX_PROC))
        self.socket.setblocking(False)
        self._control(cn_proc.PROC_CN_MCAST_LISTEN)
        # Inside a PID or user namespace the kernel ignores that without a word, so we try it.
        trial = threading.Thread()
        trial.start()
        trial.join()
        if not list(self.read()):
            self.socket.close()
            raise OSError(errno.EPERM, "the kernel sends none, as inside a container")

    def _control(self, action: int) -> None:
        message = cn_proc.proc_event_control()
        message.update(idx=cn_proc.CN_IDX_PROC, val=cn_proc.CN_VAL_PROC, len=4, action=action)
        message["header"]["type"] = NLMSG_DONE
        message.encode()
        self.socket.sendto(message.data, (0, 0))

    def read(self) -> Iterator[tuple[int, ...]]:
        """Each waiting event: its kind, and its first four fields."""
        for _ in range(_MOST_AT_ONCE):
            try:
                data, (sender, _) = self.socket.recvfrom(256)
            except BlockingIOError:
                return
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise
                yield LOST, 0, 0, 0, 0
                continue
            if sender == 0 and len(data) >= _EVENT.size:
                yield _EVENT.unpack_from(data)

    def close(self) -> None:
        self._control(cn_proc.PROC_CN_MCAST_IGNORE)
        self.socket.close()
