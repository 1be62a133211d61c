"""Text that has broken a ClassAd, a terminal or a line protocol."""

import os

from hypothesis import strategies as st

_AWKWARD = [
    '"', "'", "\\", '\\"', "\n", "\r", "\t", "\0", " ", ";", "=", "]", ")", " (", "$", "$$(",
    "$$([1])", "\x1b[2J", "\x1b]0;title\x07", "\x9b", "\x85", "\xa0", "\u202e", "\u2028", "é", "🔥",
]  # fmt: skip

# As a file name or a process name reaches Python: bytes that are not UTF-8 become surrogates.
undecodable = st.binary(max_size=8).map(os.fsdecode)
hostile_text = st.lists(
    st.one_of(st.sampled_from(_AWKWARD), st.text(max_size=5), undecodable), max_size=10
).map("".join)
