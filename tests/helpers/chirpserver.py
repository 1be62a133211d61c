"""A starter's chirp port on the loopback interface, with the starter's grammar."""

import re
import socketserver
import threading
from contextlib import contextmanager, suppress

LINE_MAX = 5120
VALUE_MAX = 993
_WORD = re.compile(rb"(?:\\.|[^\s\\])+", re.DOTALL)


def words(line):
    """As sscanf_chirp's %s: white space ends a word, and a backslash takes the next byte as is."""
    return [re.sub(rb"\\(.)", rb"\1", word, flags=re.DOTALL) for word in _WORD.findall(line)]


@contextmanager
def chirp_server(config_file, answer=lambda request: b"0\n"):
    """Yields the list of requests, each a list of words. An empty answer hangs up."""
    requests = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with suppress(ConnectionError):  # The client has been killed.
                for line in self.rfile:
                    requests.append([word.decode() for word in words(line)])
                    if not (reply := answer(requests[-1])):
                        return
                    self.wfile.write(reply)

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        config_file.write_text(f"127.0.0.1 {server.server_address[1]} secret\n")
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield requests
        finally:
            server.shutdown()
            thread.join()
