"""Evaluates sizes that are expressions over the ad, as RequestMemory often is."""

from __future__ import annotations

import math
import re

from condor_hooks.errors import UserError
from condor_hooks.reading.bindings import errors_of
from condor_hooks.reading.jobad import JobAd
from condor_hooks.reading.limits import DEEPEST_NESTING, MOST_TERMS, too_deep

_TERM = re.compile(r"\w+|\S")
_CALL = re.compile(r"(\w+)\s*\(")
# Other functions, such as eval and regexp, can take any time on a short expression.
_ARITHMETIC = {
    "ceiling", "floor", "ifthenelse", "int", "isinteger", "isreal", "isundefined", "max", "member",
    "min", "pow", "quantize", "real", "round", "size",
}  # fmt: skip
_LARGEST_SIZE = 10**15


def check_terms(expression: str, name: str, budget: int = MOST_TERMS) -> list[str]:
    """Gives the words and signs of an expression, or refuses one that is beyond the limits."""
    terms: list[str] = []
    depth = 0
    for match in _TERM.finditer(expression):
        terms.append(match[0])
        depth = max(0, depth + (match[0] in "([{") - (match[0] in ")]}"))
        if depth > DEEPEST_NESTING:
            raise too_deep(name)
        if len(terms) > budget:
            raise UserError(f"{name} has more than {MOST_TERMS:,} terms, which no real job has")
    return terms


def _needed(job: JobAd, name: str) -> dict[str, str] | None:
    """Gives the attributes that evaluating `name` reads, or None if one refers to itself."""
    needed = {}
    budget = MOST_TERMS
    waiting: list[tuple[str, ...]] = [(name.lower(),)]
    while waiting:
        *callers, key = waiting.pop()
        if key in callers:
            return None
        expression = job.expressions[key]
        if expression.startswith('"') and job.get(key) is not None:
            # The line format does not escape a backslash, as the parser would need.
            needed[key] = expression.replace("\\", "")
            continue
        # An attribute counts each time that it is used, as it does for the evaluator.
        terms = check_terms(expression, f"{name} of job {job.id}", budget)
        budget -= len(terms)
        needed[key] = expression
        waiting += [(*callers, key, t.lower()) for t in terms if t.lower() in job.expressions]
    return needed


def size(job: JobAd, name: str) -> int | None:
    plain = job.integer(name)
    if plain is not None or name not in job:
        return plain
    needed = _needed(job, name)
    if not needed or not set(_CALL.findall(" ".join(needed.values()).lower())) <= _ARITHMETIC:
        return None
    import classad2  # Most files need no evaluator, and this one takes 50 ms to load.

    try:
        ad = classad2.ClassAd({key: classad2.ExprTree(text) for key, text in needed.items()})
        value = ad.eval(name)
    except errors_of(classad2):
        return None
    # Booleans, `undefined` and `error` are all subclasses of int, so isinstance would not do.
    is_size = type(value) in (int, float) and 0 <= value < _LARGEST_SIZE
    return math.ceil(value) if is_size else None
