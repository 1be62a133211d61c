"""Serves the host's requests inside the guest: a JSON line each way on a virtio port."""

import contextlib
import json
import os
import pathlib
import pwd
import socket
import subprocess
import tempfile
import threading
import time


def run(command, user, stdin, timeout):
    account = pwd.getpwnam(user)
    environment = {"PATH": os.environ["PATH"], "HOME": account.pw_dir, "USER": user}
    # Files, not pipes: a daemon that the command starts may keep them open.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        status = subprocess.run(
            ["bash", "-c", command],
            input=stdin.encode(),
            stdout=out,
            stderr=err,
            user=account.pw_uid,
            group=account.pw_gid,
            extra_groups=os.getgrouplist(user, account.pw_gid),
            cwd=account.pw_dir,
            env=environment,
            start_new_session=True,
            timeout=timeout,
        ).returncode
        out.seek(0), err.seek(0)
        return [status, *(file.read().decode(errors="replace") for file in (out, err))]


def read(path):
    try:
        with open(path, errors="replace", newline="") as file:
            return file.read()
    except (FileNotFoundError, ProcessLookupError):
        return None


def write(path, text, user, mode):
    account = pwd.getpwnam(user)
    folder = os.path.dirname(path)
    if not os.path.isdir(folder):
        os.makedirs(folder)
        os.chown(folder, account.pw_uid, account.pw_gid)
    # Written by a child: our other threads fork, and a script still open here cannot be executed.
    subprocess.run(["tee", path], input=text.encode(), stdout=subprocess.DEVNULL, check=True)
    os.chown(path, account.pw_uid, account.pw_gid)
    os.chmod(path, mode)


def keep_syslog():
    log = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    pathlib.Path("/dev/log").unlink(missing_ok=True)  # journald's
    log.bind("/dev/log")
    os.chmod("/dev/log", 0o666)
    with open("/var/log/syslog", "ab", buffering=0) as file:
        while True:
            file.write(log.recv(8192) + b"\n")


def service_knows_job_in(slot):
    for path in pathlib.Path("/run/condor-hooks/jobs").glob("*.json"):
        with contextlib.suppress(FileNotFoundError):
            job = json.loads(path.read_text())
            if job["slot_name"] == slot and job["main"] and os.path.exists(f"/proc/{job['main']}"):
                return True
    return False


def answer_jobs():
    """A job writes its slot and a path, which is made once the node service knows the job."""

    def answer(slot, path):
        while not service_knows_job_in(slot):
            time.sleep(0.4)
        pathlib.Path(path).touch()

    with open(os.open("/run/ask-agent", os.O_RDWR)) as questions:
        for line in questions:
            threading.Thread(target=answer, args=line.split(), daemon=True).start()


def serve():
    (name,) = os.listdir("/sys/class/virtio-ports")
    port = os.open(f"/dev/{name}", os.O_RDWR)
    replies, turn = os.fdopen(os.dup(port), "wb"), threading.Lock()

    def answer(number, call, arguments):
        try:
            reply = [number, {"run": run, "read": read, "write": write}[call](*arguments), None]
        except Exception as error:
            reply = [number, None, repr(error)]
        with turn:
            replies.write(json.dumps(reply).encode() + b"\n")
            replies.flush()

    threading.Thread(target=keep_syslog, daemon=True).start()
    threading.Thread(target=answer_jobs, daemon=True).start()
    answer(0, "read", ["/proc/version"])
    for line in os.fdopen(port, "rb"):
        request = json.loads(line)
        if request[1] == "read":  # most are, and a thread costs more than the reading
            answer(*request)
        else:
            threading.Thread(target=answer, args=request, daemon=True).start()


serve()
