"""Makes mutants of a Triton or CUDA solution: copies of its text, each with one small mistake in a kernel.

The edits are regular expressions, which expect spaces around binary operators. A mutant must never hang the
GPU, so the code that decides when a loop ends, or which threads reach a barrier or a shuffle, is protected.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Mutant:
    """A solution with one line changed."""

    kind: str
    line: int
    before: str
    after: str
    """The changed line. A count such as `[2]` follows if an earlier mutant's line reads the same."""
    source: str


@dataclass(frozen=True)
class _Piece:
    """A stretch of the source, and the names whose values it decides."""

    span: tuple[int, int]
    decides: set[str]


def _repeated(pattern: str, times: str = "*") -> str:
    """Returns a repetition that never backtracks. On a group, `*+` is faulty in early Python 3.11."""
    return f"(?>(?:{pattern}){times})"


def _nested(opening: str, closing: str) -> str:
    """Returns a pattern for balanced brackets, up to ten deep."""
    other = f"[^{opening}{closing}]++"
    pattern = "(?!)"
    for _ in range(10):
        pattern = f"[{opening}]{_repeated(f'{other}|{pattern}')}[{closing}]"
    return pattern


_BRACKETS, _BRACES = _nested(r"(\[", r")\]"), _nested("{", "}")
_ARGUMENT = _repeated(rf"[^,;()\[\]\n]|{_BRACKETS}", "+")
_FACTOR = _repeated(rf"[\w.]|(?<=\de)-|{_BRACKETS}", "+")
_PRODUCT = _FACTOR + _repeated(f" (?:[*/%]|//) {_FACTOR}")
_SUM = _PRODUCT + _repeated(f" [+-] {_PRODUCT}")
_BOUND = f"{_SUM} (?:<|>=|<=) {_SUM}"
_FLOAT = r"(?<![\w.])(?P<number>\d+\.\d*(?:e-?\d+)?|\d+e-?\d+)"
_SUFFIXES = _repeated(rf"{_BRACKETS}|\.\w+")
_ASSIGNED = rf"(\w+(?:, \w+)*){_SUFFIXES}\s*(?:(?:[-+*/%&|^]|//|<<|>>)?=(?!=)|\+\+|--)"
_HEADER = rf"\b(?:for|if) ?{_BRACKETS}"
_STEP_OR_LANES = rf"(?:range\({_ARGUMENT},{_ARGUMENT},|_sync\()({_ARGUMENT})"
_CONTROL = "<control>"  # What a piece decides if a change to it could hang the kernel.

_TRITON = rf"@triton\.jit.*\n(?:@.*\n)*def (?P<name>\w+)(?P<head>{_BRACKETS}).*\n(?P<body>(?:[ \t].*|\n)+)"
_CUDA = rf"__(?:global|device)__[^;{{]*?(?P<name>\w+)\s*(?P<head>{_BRACKETS})\s*(?P<body>{_BRACES})"
_HOST_ZEROS = r"(?:(?<=torch\.)|(?<=torch::)|(?<=at::))zeros(?=(?:_like)?\()"
_SHAPES = (
    rf"tl\.(?:arange|program_id|num_programs|zeros|reshape){_BRACKETS}|tl\.full\({_ARGUMENT}|axis=\d"
    r"|\b(?:__shared__|constexpr|static_assert)\b.*"
)
"""Code in which a change would seldom compile."""

_Rule = tuple[str, str, str | Callable[[re.Match[str]], str]]
"""A kind of mistake, the pattern to look for, and its replacement."""

_OPERATORS = {" + ": " - ", " - ": " + ", " * ": " + ", " / ": " * ", " += ": " = ", " && ": " || "}
_OPERATORS |= {" & ": " | ", " // ": " % ", "tl.max": "tl.min", "tl.min": "tl.max", "tl.sum(": "tl.max("}
_OPERATORS |= {"fmaxf(": "fminf(", "fminf(": "fmaxf(", "tl.exp(": "tl.exp2(", "expf(": "exp2f("}
_OPERATORS |= {"tl.atomic_add(": "tl.store(", "atomicAdd(": "atomicExch(", " > ": " < "}
_BOTH_RULES: list[_Rule] = [
    *(("off by one", f" {old} ", f" {new} ") for old, new in [("<", "<="), ("<=", "<"), (">=", ">")]),
    ("off by one", rf" < (?P<bound>{_PRODUCT})", r" < \g<bound> - 1"),
    ("wrong constant", _FLOAT, lambda found: str(2 * float(found["number"]) or 1.0)),
    ("wrong constant", r"(?<= [-+*/%] )(?P<number>\d+)(?![\w.])", lambda found: str(int(found[1]) + 1)),
    ("wrong constant", r"""-float\(["']inf["']\)|float\(["']-inf["']\)|-INFINITY|-FLT_MAX""", "0.0"),
    *(("wrong operator", re.escape(old), new) for old, new in _OPERATORS.items()),
]
_TRITON_RULES: list[_Rule] = [
    ("dropped mask", rf", mask={_ARGUMENT}(?:, other={_ARGUMENT})?", ""),
    ("dropped mask", rf"(?<![\w)\]]){_BRACKETS} & | & {_FACTOR}", ""),
    ("dropped mask", rf"tl\.where\({_ARGUMENT}, (?P<kept>{_ARGUMENT}),{_ARGUMENT}\)", r"(\g<kept>)"),
    ("dropped barrier", r"tl\.debug_barrier\(\)", "pass"),
    ("dropped initialisation", rf", other=(?!0(?:\.0*)?[,)]){_ARGUMENT}", ""),
    ("off by one", r"(?<=\brange\()0(?=,)", "1"),
    ("off by one", rf"(?<=\brange\()(?P<stop>{_PRODUCT})(?=\))", r"\g<stop> - 1"),
    ("off by one", rf"(?<=tl\.load\()(?P<address>{_ARGUMENT})", r"\g<address> + 1"),
    ("narrower type", '"ieee"', '"tf32"'),
    ("narrower type", r"(?P<load>tl\.load(?=\((?P<pointer>\w+))" + _BRACKETS + ")",
     r"\g<load>.to(tl.float16).to(\g<pointer>.dtype.element_ty)"),
]  # fmt: skip
_CUDA_RULES: list[_Rule] = [
    ("dropped mask", rf"\bif \({_BOUND}(?: \|\| {_BOUND})*\) (?:return|continue);", ";"),
    ("dropped mask", rf"(?<=\bif \(){_BOUND}(?: && {_BOUND})*(?=\) (?!return|continue|break))", "true"),
    ("dropped mask", rf"(?<=\(){_BOUND}(?: && {_BOUND})*(?=\) \?)", "true"),
    ("dropped mask", rf"(?<=\(){_BOUND} && | && {_BOUND}", ""),
    ("dropped barrier", r"__sync(?:threads|warp)\(\);", ";"),
    ("dropped initialisation", r"(?P<variable>\bfloat \w+) = -?(?:[\d.]+f?|INFINITY);", r"\g<variable>;"),
    ("dropped initialisation", r"(?<=  )\w+(?:\[[\w.]+\])+ = -?(?:[\d.]+f?|INFINITY);", ";"),
    ("off by one", rf"(?<=\w\[)(?P<index>{_ARGUMENT})(?=\])", r"\g<index> + 1"),
]
_UPWARD = r"for \([\w ]*?(?P<i>\w+) = (?P<start>[^;,]+); (?P=i) (?P<less><) (?P<stop>[^;]+); "
_UPWARD += rf"(?:\+\+(?P=i)|(?P=i)\+\+|(?P=i) \+= (?P<step>(?!-){_ARGUMENT}))\)"


def mutants_of(source: str) -> list[Mutant]:
    """Returns every mutant of a solution, in the order of its lines."""
    code, functions = _kernel_code(source)
    protected = _protected_spans(code, functions, source)
    edits = [(*found.span(), "dropped initialisation", "empty") for found in re.finditer(_HOST_ZEROS, source)]
    fixed = [found.span() for found in re.finditer(_SHAPES, code)]
    for function in functions:
        headers = list(re.compile(_UPWARD).finditer(code, *function.span("body")))
        for header in (header for header in headers if not _overlaps(header.span("less"), protected)):
            edits.append((*header.span("less"), "off by one", "<="))
            edits.append((*header.span("start"), "off by one", f"{header['start']} + 1"))
        barred = protected + [header.span() for header in headers]
        for kind, pattern, replacement in _rules_for(function, code):
            regex, (position, end) = re.compile(pattern), function.span("body")
            while found := regex.search(code, position, end):
                position = found.start() + 1  # Matches may overlap.
                if not _overlaps(found.span(), barred) and not _overlaps((found.start(), position), fixed):
                    new = replacement(found) if callable(replacement) else found.expand(replacement)
                    edits.append((*found.span(), kind, new))
    mutants, repeats = dict[str, Mutant](), Counter[str]()
    for start, end, kind, new in sorted(edits):
        changed, line = source[:start] + new + source[end:], source.count("\n", 0, start)
        if "\n" not in source[start:end] and changed != source and changed not in mutants:
            before, after = (text.split("\n")[line].strip() for text in (source, changed))
            repeats[after] += 1
            after += f" [{repeats[after]}]" if repeats[after] > 1 else ""
            mutants[changed] = Mutant(kind, line + 1, before, after, changed)
    return list(mutants.values())


def _kernel_code(source: str) -> tuple[str, list[re.Match[str]]]:
    """Returns the source with its kernels' comments and directives blanked, and the kernels' functions."""
    code = source
    for language, comment in [(_TRITON, r'#.*|"""[\s\S]*?"""'), (_CUDA, r"#.*|//.*|/\*[\s\S]*?\*/")]:
        for function in re.finditer(language, source):
            blanked = re.sub(comment, _blank, function[0])
            code = code[: function.start()] + blanked + code[function.end() :]
    return code, [*re.finditer(_TRITON, code), *re.finditer(_CUDA, code)]


def _blank(found: re.Match[str]) -> str:
    return re.sub(".", " ", found[0])


def _rules_for(function: re.Match[str], code: str) -> Iterator[_Rule]:
    """Yields the rules for a function, including those that depend on the types of its variables."""
    body, term = function["body"], rf" [+-] {_PRODUCT}| \* {_FACTOR}"
    yield from _BOTH_RULES
    if function[0].startswith("@"):
        yield from _TRITON_RULES
        values = "|".join(_derived(r"tl\.(?:load|zeros|full)", re.findall(r"(\w+) \S?= (.*)", body)))
        assignments = [pair for pair in re.findall(r"(\w+) = (.*)", body) if not re.search(values, pair[1])]
        indices = "|".join(_derived(r"tl\.arange", assignments))
        # Without a block of indices, an address would no longer have its mask's shape.
        yield "dropped term", term, lambda found: found[0] if _is_only(indices, values, found[0]) else ""
        rounded = r"\g<sum> = (\g<sum> + (\g<term>)).to(tl.float16).to(\g<sum>.dtype)"
        yield "narrower type", rf"\b(?P<sum>{values}) \+= (?P<term>{_ARGUMENT})", rounded
        sizes = [n for n in re.findall(r"(\w+)[,)]", function["head"]) if _multiplies_index(n, values, body)]
    else:
        yield from _CUDA_RULES
        yield "dropped term", term, ""
        floats = "|".join(re.findall(r"\bfloat (\w+) =", body)) or "(?!)"
        rounded = r"\g<sum> = float(at::Half(\g<sum> + (\g<term>)));"
        yield "narrower type", rf"\b(?P<sum>{floats}) \+= (?P<term>[^;]+);", rounded
        rounded = r"\g<target> = float(at::Half(\g<value>));"
        yield "narrower type", r"(?P<target>\bfloat \w+) = (?P<value>[^;]*[\[(][^;]*);", rounded
        sizes = re.findall(r"\b(?:int|int64_t|long|size_t) (\w+)", function["head"])
    for size, other in zip(sizes, sizes[1:] + sizes[:1], strict=True):
        yield "wrong stride", rf"(?<= \* ){size}\b", other if other != size else f"({size} - 1)"


def _is_only(wanted: str, unwanted: str, text: str) -> bool:
    return bool(re.search(wanted, text)) and not re.search(unwanted, text)


def _multiplies_index(name: str, values: str, body: str) -> bool:
    return any(not re.search(values, left) for left in re.findall(rf"({_FACTOR}) \* {name}\b", body))


def _derived(pattern: str, definitions: list[tuple[str, str]]) -> list[str]:
    """Returns the pattern, and one for each name whose definition matches it, directly or through others."""
    patterns = [pattern]
    for known in patterns:  # The list grows as it is read.
        patterns += sorted({rf"\b{n}\b" for n, text in definitions if re.search(known, text)} - {*patterns})
    return patterns


def _protected_spans(code: str, functions: list[re.Match[str]], source: str) -> list[tuple[int, int]]:
    """Returns the pieces that control loops and barriers, and all those that they are computed from."""
    definitions = [(function["name"], function["body"]) for function in functions]
    definitions += re.findall(r"#define (\w+)((?:.*\\\n)*.*)", source)
    waits = "|".join(_derived(r"\b(?:while|goto|switch|asm)\b|;\s*;\s*\)", definitions))
    syncs = "|".join(_derived(r"__syncthreads|__syncwarp|\bsync\(|_sync\(", definitions))
    pieces = [piece for function in functions for piece in _pieces_of(function, code, waits, syncs)]
    for function in functions:  # A call's arguments decide the parameters.
        parameters = set(re.findall(r"(\w+)(?:: [\w.]+)?[,)]", function["head"]))
        call = re.compile(rf"(?<![\w.]){function['name']}(?:<[\w, ]*>)?({_BRACKETS})")
        pieces += [
            _Piece(c.span(1), parameters) for f in functions for c in call.finditer(code, *f.span("body"))
        ]
    controlling, spans = {_CONTROL}, list[tuple[int, int]]()
    while added := [p.span for p in pieces if p.decides & controlling and p.span not in spans]:
        spans += added
        controlling |= {name for start, end in added for name in re.findall(r"\w+", code[start:end])}
    return spans


def _pieces_of(function: re.Match[str], code: str, waits: str, syncs: str) -> Iterator[_Piece]:
    """Yields a function, its assignments, and the headers of its loops and branches."""
    body, span, is_triton = function["body"], function.span("body"), function[0].startswith("@")
    # It is left whole if it has a loop with no counter, or if control depends on its result or shared memory.
    whole = {function["name"], *re.findall(r"__shared__[^;\[]* (\w+)", body)}
    yield _Piece(span, {_CONTROL} if re.search(waits, body) else whole)
    statements = code if is_triton else re.sub(_HEADER, _blank, code)
    for found in re.compile(rf"(?:{_BRACKETS}|.)+" if is_triton else "[^;{}]+").finditer(statements, *span):
        is_conditional = re.search(syncs, found[0]) and re.search(r"\?|&&|\|\|", found[0])
        start = found.end() - len(found[0].lstrip())
        yield _Piece((start, found.end()), {_CONTROL} if is_conditional else _assigned_in(found[0]))
    for found in re.compile(_STEP_OR_LANES).finditer(code, *span):
        yield _Piece(found.span(0 if "-" in found[1] else 1), {_CONTROL})
    barriers = syncs + (r"|\b(?:return|break|continue)\b" if re.search(syncs, body) else "")
    for header in [] if is_triton else re.compile(_HEADER).finditer(code, *span):
        statement = code[header.start() : _end_of(code, header.start())]
        upward = re.compile(_UPWARD).match(code, header.start())
        is_control = re.search(barriers, statement) or (header[0].startswith("for") and not upward)
        yield _Piece(header.span(), {_CONTROL} if is_control else _assigned_in(statement))
        if upward:
            yield from (_Piece(upward.span(part), {_CONTROL}) for part in ("i", "stop", "step"))


def _assigned_in(text: str) -> set[str]:
    """Returns the names that the text assigns to, apart from the counters of its loops."""
    text = re.sub(rf"\bfor ?{_BRACKETS}|[(,]\s*\w+=(?!=)", "", text)  # Keyword arguments go too.
    targets = re.findall(_ASSIGNED, text) + re.findall(r"(?:\+\+|--|[(,] ?&)(\w+)", text)
    return set(re.findall(r"\w+", " ".join(targets)))


def _end_of(code: str, start: int) -> int:
    """Returns where the C++ statement at `start` ends, with its body and its `else`."""
    headers = _repeated(rf"\s*(?:for|if|else)\b(?: ?{_BRACKETS})?")
    found = re.compile(rf"(?:{headers}\s*(?:{_BRACES}|[^;]*;))(?P<more>\s*else\b)?").match(code, start)
    return len(code) if not found else _end_of(code, found.start("more")) if found["more"] else found.end()


def _overlaps(span: tuple[int, int], others: list[tuple[int, int]]) -> bool:
    return any(start < span[1] and span[0] < end for start, end in others)
