"""Walking a shell script as a shell would, as far as its values are known. Nothing is run."""

import bisect
import contextlib
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from fnmatch import fnmatchcase

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from envkit.importers import words
from envkit.importers.containers.arguments import plain, without_prefixes
from envkit.importers.containers.conditions import holds
from envkit.importers.containers.state import Container
from envkit.importers.words import UNKNOWN
from envkit.support.errors import InputError
from envkit.support.files import read_text

Script = Sequence[tuple[int, str]]
"""Pieces of text, each with the number of the line that it stands on."""
MAX_NESTING = 48
MAX_STEPS = 50_000
_QUESTIONS = ("grep", "command", "which", "type", "hash", "dpkg", "nvidia-smi", "nvcc")


@dataclass(frozen=True)
class Command:
    line: int
    written: list[str]
    words: list[str]
    """With one spelling of each program."""
    assigned: list[str]
    """The names of the variables that are set for this command alone."""
    reads: str
    writes: str
    """The file of `>`, or `|`."""
    is_certain: bool
    """False if only running the script can tell whether it gets here."""


class _Status(Enum):
    TRUE, FALSE, UNKNOWN = True, False, None
    LIKELY = "likely"
    """An ordinary command. `&&` goes on after it, since the build would fail otherwise."""


def _text(node: Node) -> str:
    return (node.text or b"").decode()


class Shell:
    """Keeps the container's variables and folder, and gives every other command to `take`."""

    def __init__(
        self, container: Container, take: Callable[[Command], None], *, keeps_exports: bool = False
    ) -> None:
        self.container, self.take, self.keeps_exports = container, take, keeps_exports
        self.functions: dict[str, str] = {}
        self.is_certain, self.may_have_left, self.has_left = True, False, False
        self.depth = self.steps = self.line = 0
        self.last_folder = container.folder
        self.pushed: list[str] = []
        self._script: tuple[bytes, list[int], list[int]] = (b"", [], [])
        """The text that is being walked, where each of its pieces ends, and their lines."""

    def run(self, script: Script, *, is_sourced: bool = False) -> None:
        ends = list(itertools.accumulate(len(text.encode()) for _, text in script))
        source = "".join(text for _, text in script).encode()
        outer, self._script = self._script, (source, ends, [number for number, _ in script])
        with self._scope(is_sourced):
            self._walk(Parser(Language(tree_sitter_bash.language())).parse(source).root_node)
        self._script = outer

    @contextlib.contextmanager
    def _scope(self, keeps_changes: bool) -> Iterator[None]:
        """What `exit`, `return` or `break` leaves."""
        container, left = self.container, (self.may_have_left, self.has_left)
        before = dict(container.variables), container.folder
        yield
        self.may_have_left, self.has_left = left
        if not keeps_changes:
            container.variables, container.folder = before

    def _walk_all(self, nodes: Sequence[Node], *, is_certain: bool = True) -> _Status:
        before, status = self.is_certain, _Status.TRUE
        self.is_certain = before and is_certain
        for node in nodes:
            status = self._walk(node)
        self.is_certain = before
        return status

    def _walk(self, node: Node, redirects: Sequence[Node] = (), *, is_piped: bool = False) -> _Status:
        if self.has_left or node.type in ("comment", ";"):
            return _Status.TRUE
        _, ends, numbers = self._script
        if numbers:
            self.line = numbers[min(bisect.bisect(ends, node.start_byte), len(numbers) - 1)]
        self.depth, self.steps = self.depth + 1, self.steps + 1
        if self.depth > MAX_NESTING or self.steps > MAX_STEPS:
            raise InputError(f"Line {self.line} nests or repeats beyond the limit that envkit follows.")
        with self.container.draft.at(self.container.recipe, self.line):
            is_command = node.type == "command" and not node.has_error
            status = self._command(node, redirects, is_piped) if is_command else self._construct(node)
        self.depth -= 1
        return status

    def _construct(self, node: Node) -> _Status:
        kind, children = node.type, node.named_children
        if kind in ("program", "compound_statement", "do_group", "else_clause"):
            return self._walk_all(children)
        if kind in ("list", "redirected_statement"):
            return self._chain(node)
        if kind == "test_command":
            return self._test(words.split(_text(node), self.container.variables, split_values=False)[1:-1])
        if kind == "negated_command":
            status = self._walk_all(children)
            return _Status(not status.value) if isinstance(status.value, bool) else _Status.UNKNOWN
        if kind == "pipeline":
            statuses = [self._walk(part, is_piped=part != children[-1]) for part in children]
            return statuses[-1]
        if kind == "subshell":
            with self._scope(keeps_changes=False):
                return self._walk_all(children)
        if kind == "if_statement":
            self._if(node, [child for child in children if child.type.endswith("_clause")])
        elif kind == "case_statement":
            self._case(node)
        elif kind in ("for_statement", "while_statement", "c_style_for_statement"):
            self._loop(node)
        elif kind == "function_definition":
            self.functions[_text(children[0])] = _text(children[-1])
        elif kind == "unset_command":
            for name in map(_text, children):
                self._assign(f"{name}=")
        elif kind in ("variable_assignment", "variable_assignments", "declaration_command"):
            for part in [node] if kind == "variable_assignment" else children:
                self._assign(self._expand(part), is_exported=_text(node).startswith("export"))
        else:
            self.container.draft.left_out("shell text that envkit cannot parse", "add what it installs.")
        return _Status.LIKELY

    def _expand(self, node: Node) -> str:
        return words.expand(_text(node), self.container.variables)

    def _split(self, texts: Sequence[str]) -> list[str]:
        texts = ["$@" if text in ('"$@"', '"${@}"') else text for text in texts]
        return [word for text in texts for word in words.split(text, self.container.variables)]

    def _assign(self, assignment: str, *, is_exported: bool = False) -> None:
        container, (name, has_value, value) = self.container, assignment.partition("=")
        if name.endswith("+") or not has_value:
            name = name.removesuffix("+")
            value = container.variables.get(name, words.reference(name)) + value
        if not self.is_certain or self.may_have_left or value.startswith("("):
            value = f"{UNKNOWN}${{{name}}}"
        if is_exported and self.keeps_exports:
            container.set_env(name, value, self.line)
        else:
            container.set_variable(name, value)

    def _test(self, given: list[str]) -> _Status:
        return _Status(holds(given, lambda path: self.container.on_host(path) is not None))

    def _if(self, node: Node, clauses: list[Node]) -> None:
        then = next((child.start_byte for child in node.children if child.type == "then"), 0)
        parts = [child for child in node.named_children if child not in clauses]
        status = self._walk_all([part for part in parts if part.start_byte < then])
        before = self.is_certain
        self.is_certain = before and isinstance(status.value, bool)
        if status != _Status.FALSE:
            self._walk_all([part for part in parts if part.start_byte >= then])
        if status != _Status.TRUE and clauses:
            self._if(clauses[0], clauses[1:])
        self.is_certain = before

    def _case(self, node: Node) -> None:
        value, is_certain = self._expand(node.named_children[0]), True
        for item in (child for child in node.named_children if child.type == "case_item"):
            labels = item.children_by_field_name("value")
            patterns = [self._expand(label) for label in labels]
            is_known = UNKNOWN not in "".join([value, *patterns])
            is_certain = is_certain and is_known
            if not is_known or any(fnmatchcase(value, pattern) for pattern in patterns):
                self._walk_all([it for it in item.named_children if it not in labels], is_certain=is_certain)
                if is_known:
                    return

    def _loop(self, node: Node) -> None:
        name, body = node.child_by_field_name("variable"), node.children_by_field_name("body")
        values = self._split([_text(value) for value in node.children_by_field_name("value")])
        is_known = bool(values) and not re.search(f"[{UNKNOWN}*?{{]", "".join(values))
        with self._scope(keeps_changes=True):
            self._walk_all(node.children_by_field_name("condition"), is_certain=False)
            for value in values if is_known else [UNKNOWN]:
                if name:
                    self._assign(f"{_text(name)}={value}")
                self._walk_all(body, is_certain=is_known)

    def _chain(self, node: Node) -> _Status:
        """`a && b > log || c`. The tree nests to the left once for each link, so it is unwound in a loop."""
        links: list[tuple[bool, Node, list[Node]]] = []
        redirects: list[Node] = []
        while node.type in ("list", "redirected_statement") and node.named_children:
            if node.type == "list":
                is_or = any(child.type == "||" for child in node.children)
                links.append((is_or, node.named_children[-1], redirects))
                redirects = []
            else:
                redirects = node.named_children[1:] + redirects
            node = node.named_children[0]
        status, before = self._walk(node, redirects), self.is_certain
        for is_or, link, redirects in reversed(links):
            if status == (_Status.TRUE if is_or else _Status.FALSE):
                continue
            runs = status == _Status.FALSE if is_or else status != _Status.UNKNOWN
            self.is_certain = before and runs
            result = self._walk(link, redirects)
            status = result if runs else _Status.LIKELY if is_or else status
        self.is_certain = before
        return status

    def _words(self, node: Node, redirects: Sequence[Node]) -> tuple[list[str], dict[str, str]]:
        """The command's words as written, and the file of each redirection."""
        source, files, end = self._script[0], {}, -1
        texts: list[str] = []
        for part in (*node.named_children, *redirects):
            if not part.type.endswith("_redirect"):
                # The grammar ends a word at a line continuation, and a shell does not.
                is_joined = bool(texts) and source[end : part.start_byte] in (b"", b"\\\n")
                texts.append((texts.pop() if is_joined else "") + _text(part))
            elif targets := [_text(target) for target in part.children_by_field_name("destination")]:
                operator = _text(part.children[0])
                # An unquoted `torch>=2` is taken as its author meant it.
                if end == part.start_byte and targets[0].lstrip("=")[:1].isdigit() and "&" not in operator:
                    texts[-1] += operator + targets[0]
                elif targets[0] != "/dev/null" and not targets[0].isdigit():
                    files[operator[0]] = words.expand(targets[0], self.container.variables)
                texts += targets[1:]
            else:
                files[">"] = UNKNOWN
            end = part.end_byte
        return texts, files

    def _command(self, node: Node, redirects: Sequence[Node], is_piped: bool) -> _Status:
        container, (texts, files) = self.container, self._words(node, redirects)
        assignments, written = without_prefixes(self._split(texts))
        given = plain(written) if written else []
        program, *rest = given or ["true"]
        if program in ("true", ":", "false", "test"):
            return self._test(rest) if program == "test" else _Status(program != "false")
        before = dict(container.variables)
        for assignment in assignments:
            self._assign(assignment)
        assigned = [assignment.partition("=")[0] for assignment in assignments]
        if not self._builtin(program, rest) and not self._call(program, rest):
            writes = files.get(">", "|" if is_piped else "")
            is_certain = self.is_certain and not self.may_have_left
            self.take(Command(self.line, written, given, assigned, files.get("<", ""), writes, is_certain))
        if assigned:
            container.variables = before
        for redirect in redirects:
            # What follows `<<EOF` on its line is inside the redirection.
            followers = [it for it in redirect.named_children if it.type == "pipeline"]
            self._walk_all([*followers, *redirect.children_by_field_name("right")])
        return _Status.UNKNOWN if program in _QUESTIONS else _Status.LIKELY

    def _builtin(self, program: str, rest: list[str]) -> bool:
        container = self.container
        if program in ("cd", "pushd", "popd"):
            goal = "".join(rest[-1:]) or "~"
            if program == "pushd":
                self.pushed.append(container.folder)
            elif program == "popd" or goal == "-":
                goal = self.pushed.pop() if program == "popd" and self.pushed else self.last_folder
            self.last_folder = container.folder
            container.folder = container.absolute(goal if self.is_certain else UNKNOWN)
        elif program in ("exit", "return", "break", "continue"):
            # A script that fails builds nothing, so only a way out that succeeds counts.
            if rest in ([], ["0"]):
                self.has_left = self.is_certain and program != "continue"
                self.may_have_left = True
        elif program in ("read", "shift"):
            for name in rest if program == "read" else "123456789@":
                container.variables[name] = words.reference(name)
        else:
            return False
        return True

    def _call(self, program: str, rest: list[str]) -> bool:
        """Follows a function, the text of `bash -c`, or a script that is on this machine."""
        container, is_sourced = self.container, program in (*self.functions, "source", ".")
        operands = [*itertools.dropwhile(lambda word: word.startswith("-") or word == "pipefail", rest)]
        if program in self.functions:
            text = self.functions[program]
        elif program in ("bash", "sh") and operands and any(re.fullmatch(r"-\w*c", word) for word in rest):
            text, rest = operands[0], operands[2:]
        else:
            is_named = program in ("bash", "sh", "source", ".")
            name, *rest = (operands or [""]) if is_named else [program, *rest]
            path = container.on_host(name) if is_named or name.endswith(".sh") else None
            if not (path and path.is_file()) or path.name == "activate":
                return False
            text = read_text(path)
        numbered = {str(number): word for number, word in enumerate(rest, 1)} | {"@": " ".join(rest)}
        outer = {name: value for name, value in container.variables.items() if name.isdigit() or name == "@"}
        container.variables = {k: v for k, v in container.variables.items() if k not in outer} | numbered
        self.run([(self.line, text)], is_sourced=is_sourced)
        container.variables = {k: v for k, v in container.variables.items() if k not in numbered} | outer
        return True
