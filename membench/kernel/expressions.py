"""Writes the kernels that time the expressions of --call, after the code of --setup."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from membench.errors import BadInput

# C has no type for bfloat16 in most compilers. The other integer types add _t to their names.
_C_TYPES = {
    None: "char",
    "bfloat16": "uint16_t",
    "float16": "_Float16",
    "float32": "float",
    "float64": "double",
}
_TEXT = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])+'|//[^\n]*|/\*(?s:.*?)\*/"""  # literals and comments
_NOT_A_MEMBER = r"(?<![\w.])(?<!->)(?<!::)"
_CALLED = re.compile(r"\b(?!(?:sizeof|\w+_cast|u?int\w*_t|count_\w+_)\b)([A-Za-z_]\w*)\s*(?:<[^()]*>\s*)?\(")
_INCLUDE = re.compile(r"(?m)^[ \t]*#[ \t]*include.*")
_OWN_LINES = '\n#line 1 "membench"\n'


@dataclass(frozen=True)
class Expressions:
    """`buffers` maps each name to its element type."""

    calls: Sequence[str]
    setup: str
    buffers: Mapping[str, str | None]
    parameters: Sequence[str]

    def __post_init__(self) -> None:
        for expression in self.calls:
            code = re.sub(_TEXT, "0", expression).strip("; \n")
            if not code or code.count("(") != code.count(")"):
                raise BadInput(f"--call {expression!r} is not whole: write it like 'sum(x, count(x))'")

    def cases(self) -> list[str]:
        """For each expression the first function that it calls, with a number if that name is taken."""
        names: list[str] = []
        for expression in self.calls:
            called = _CALLED.search(re.sub(_TEXT, "", self._with_sizes(expression)))
            name = called[1] if called else "call"
            numbered = (f"{name}_{number}" for number in range(2, len(names) + 2))
            names.append(next(each for each in (name, *numbered) if each not in names))
        return names

    def flags(self) -> list[str]:
        """They give the names the slots that membench.h's accessors use."""
        slots = [f"-DMB_BUFFER_{name}={slot}" for slot, name in enumerate(self.buffers)]
        slots += [f"-DMB_PARAMETER_{name}={slot}" for slot, name in enumerate(self.parameters, len(slots))]
        return slots + (["-DMB_HAS_SETUP", "-Dmb_setup=mb_own_setup"] if self.setup else [])

    def wrapper(self, language: str) -> str:
        """Code that defines the kernels mb_call_0, mb_call_1 and so on, and mb_setup."""
        if not (self.calls or self.setup):
            return ""
        head = [*_INCLUDE.findall(self.setup), f"#define MB_BUFFERS {len(self.buffers)}"]
        head.append("#include <adapters/call.h>")
        parts = self._in_cpp() if language == "c++" else self._in_c()
        return "\n".join([*head, *parts, ""])

    def _in_cpp(self) -> list[str]:
        """A lambda in the set-up's scope sees its variables."""
        bodies = [
            f"{self._names()} return mb_result<{at}>(args, (({self._located(expression)}), mb_void()));"
            for at, expression in enumerate(self.calls)
        ]
        if not self.setup:
            return [_kernel(at, body) for at, body in enumerate(bodies)]
        lambdas = [
            f"auto mb_f{at} = [&](const mb_args *args) -> uint64_t {{ {body} }};"
            f"mb_calls[{at}].bind(mb_f{at});"
            for at, body in enumerate(bodies)
        ]
        calls = [f"return mb_calls[{at}].call(mb_calls[{at}].lambda, args);" for at in range(len(bodies))]
        head = [f"static mb_closure mb_calls[{len(bodies) + 1}];", self._set_up(lambdas)]
        return [*head, *(_kernel(at, call) for at, call in enumerate(calls))]

    def _in_c(self) -> list[str]:
        """C has no closures, so the set-up leaves the addresses of its variables."""
        used = re.findall(r"\w+", " ".join(self.calls))
        variables = [name for name in _declared_names(self.setup) if name in used]
        parts = [f"static void *mb_at_{name};" for name in variables]
        if self.setup:
            parts.append(self._set_up([f"mb_at_{name} = (void *)&{name};" for name in variables]))
        # __typeof__ does not run the set-up, unless for a variable-length array, which _Generic refuses.
        types = "".join(
            f"typedef __typeof__(({{ {self._setup_code()} &{name}; }})) mb_type_{name};"
            f'\n#line 1 "--setup"\n(void)_Generic(0, mb_type_{name}: 0, default: 0);{_OWN_LINES}'
            for name in variables
        )
        pointers = "".join(f"mb_type_{name} {name} = mb_at_{name};" for name in variables)
        for at, expression in enumerate(self.calls):
            code = self._located(expression, variables)
            is_void = f"__builtin_types_compatible_p(__typeof__({code}), void)"
            value = f"__auto_type mb_value = __builtin_choose_expr({is_void}, ((void)({code}), 0), ({code}));"
            parts.append(
                _kernel(at, f"{self._names()} {types} {pointers} {value} MB_RETURN({at}, mb_value);")
            )
        return parts

    def _set_up(self, ending: Sequence[str]) -> str:
        body = f"const mb_args *args = &mb_setup_args; {self._names()} {self._setup_code()} {''.join(ending)}"
        return f"static void mb_set_up(void) {{ {body} mb_pause(); }}"

    def _setup_code(self) -> str:
        return f'\n#line 1 "--setup"\n{self._with_sizes(_INCLUDE.sub("", self.setup))}\n;{_OWN_LINES}'

    def _names(self) -> str:
        """Declares the buffers, their sizes and the parameters."""
        names = [f"const int64_t {name} = MB_PARAMETER({name});" for name in self.parameters]
        for name, dtype in self.buffers.items():
            element = _C_TYPES.get(dtype, f"{dtype}_t")
            names.append(f"{element} *const {name} = ({element} *)MB_BUFFER({name});")
            names.append(f"const size_t bytes_{name}_ = MB_BYTES({name});")
            names.append(f"const size_t count_{name}_ = MB_COUNT({name}, {element});")
        return "".join(f"__attribute__((unused)) {each} " for each in names)

    def _with_sizes(self, code: str) -> str:
        """Replaces count(x) by a name as long. A macro would also take std::count and map.count."""
        size = rf"(count|bytes)\s*\(\s*({'|'.join(self.buffers)})\s*\)"
        return _replaced(size, r"\1_\2_", code)

    def _located(self, expression: str, variables: Sequence[str] = ()) -> str:
        """The compiler's messages then name the expression, and a column in it."""
        code = self._with_sizes(expression.rstrip("; \n"))
        for name in variables:
            code = _replaced(rf"{name}\b", f"(*{name})", code)
        place = json.dumps(f"--call '{' '.join(expression.split())}'", ensure_ascii=False)
        return f"\n#line 1 {place}\n{code}\n"


def _kernel(number: int, body: str) -> str:
    return f"{_OWN_LINES}MB_KERNEL(mb_call_{number}) {{ {body} }}"


def _replaced(pattern: str, template: str, code: str) -> str:
    """Leaves members, literals and comments as they are."""
    outside_text = rf"{_NOT_A_MEMBER}{pattern}|(?P<text>{_TEXT})"
    return re.sub(outside_text, lambda match: match["text"] or match.expand(template), code)


def _declared_names(code: str) -> list[str]:
    """The variables that C statements declare outside any braces. One that is missed fails to compile."""
    code = re.sub(rf"{_TEXT}|(?m:^\s*#.*)", " ", code)
    code = re.sub(r"\(\s*\*\s*(\w+)\s*\)\s*(?=[(\[])", r"*\1 ", code)  # pointers to functions and arrays
    changed = 1
    while changed:
        code, changed = re.subn(r"\([^()]*\)|\[[^][]*\]|\{[^{}]*\}", "@", code)
    code = re.sub(r"=[^,;]*|__attribute__\s*@", "", code)
    declaration = r"(?:\b(?!else\b|do\b)\w+\s|[*,]|\bstruct\s*\w*\s*@)\s*([A-Za-z_]\w*)[\s@]*(?=[,;])"
    return list(dict.fromkeys(re.findall(declaration, code + ";")))
