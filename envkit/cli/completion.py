"""envkit completion

A script completes command names by itself. For later words it asks `envkit completion SHELL --words`, so
that options are never out of date. The answer is one word a line, and FILES if file names fit too.
"""

import shlex
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import typer

from envkit.cli import COMMANDS
from envkit.cli.dispatch import load
from envkit.model.platforms import CPUS
from envkit.support import shipped

Shell = Literal["bash", "zsh", "fish"]
FILES = ":files"

_BASH = r"""_envkit() {
    local current=${COMP_WORDS[COMP_CWORD]} word
    COMPREPLY=()
    if ((COMP_CWORD == 1)); then
        mapfile -t COMPREPLY < <(compgen -W '@COMMANDS@ --help --version' -- "$current")
        return
    fi
    while IFS= read -r word; do
        if [[ $word == :files ]]; then
            compopt -o filenames 2>/dev/null
            mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -f -- "${current#=}")
        else
            COMPREPLY+=("$word")
        fi
    done < <("${COMP_WORDS[0]}" completion bash --words -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -F _envkit envkit"""

_ZSH = r"""#compdef envkit
_envkit() {
    local -a found
    if ((CURRENT == 2)); then
        found=(
@COMMANDS@
        )
        _describe command found
        return
    fi
    found=(${(f)"$($words[1] completion zsh --words -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
    compset -P '--*='
    compadd -- ${found:#:files}
    ((${found[(Ie):files]})) && _files
    return 0
}
if [[ $funcstack[1] == _envkit ]]; then _envkit "$@"; else compdef _envkit envkit; fi"""

_FISH = r"""function __envkit_words
    set -l before (commandline -opc)
    set -l current (commandline -ct)
    set -l option (string match -r -- '^--[^=]*=' "$current")
    for word in ($before[1] completion fish --words -- $before[2..-1] "$current" 2>/dev/null)
        if test "$word" = :files
            __fish_complete_path "$current"
        else
            printf '%s\n' "$option$word"
        end
    end
end
complete -c envkit -f
complete -c envkit -n 'not __fish_use_subcommand' -a '(__envkit_words)'
@COMMANDS@"""


def script(shell: Shell) -> str:
    if shell == "bash":
        return _BASH.replace("@COMMANDS@", " ".join(COMMANDS))
    if shell == "zsh":
        rows = [" " * 12 + shlex.quote(f"{name}:{summary}") for name, summary in COMMANDS.items()]
        return _ZSH.replace("@COMMANDS@", "\n".join(rows))
    rows = [
        f"complete -c envkit -n __fish_use_subcommand -a {n} -d {shlex.quote(s)}" for n, s in COMMANDS.items()
    ]
    return _FISH.replace("@COMMANDS@", "\n".join(rows))


def candidates(words: Sequence[str]) -> list[str]:
    """For the last of `words`, which begin with the command's name."""
    if len(words) < 2 or words[0] not in COMMANDS:
        return []
    # bash splits `--format=o` into three words; the other shells leave it whole.
    *before, current = [word for word in words[1:-1] if word != "="] + [words[-1].removeprefix("=")]
    if "--" in before:
        return [FILES]
    if current.startswith("--") and "=" in current:
        option, _, current = current.partition("=")
        before.append(option)
    found = load(words[0])
    if subcommands := getattr(found, "commands", None):
        if not before or before[0] not in subcommands:
            return [name for name in subcommands if name.startswith(current)]
        found = subcommands[before.pop(0)]
    offered = _offered(found, before, current)
    return [word for word in offered if word == FILES or word.startswith(current)]


def _offered(found: Any, before: list[str], current: str) -> list[str]:
    visible = [parameter for parameter in found.params if not parameter.hidden]
    options = {
        name: parameter
        for parameter in visible
        if parameter.param_type_name == "option"
        for name in (*parameter.opts, *parameter.secondary_opts)
    }
    position, waiting = 0, None
    for word in before:
        if waiting is None and not word.startswith("-"):
            position += 1
        waiting = options[word] if word in options and not options[word].is_flag else None
    if waiting is not None:
        return _values(found, waiting)
    arguments = [parameter for parameter in visible if parameter.param_type_name == "argument"]
    if current.startswith("-") or position >= len(arguments):
        return sorted(name for name in options if name.startswith("--"))
    return _values(found, arguments[position])


def _values(found: Any, parameter: Any) -> list[str]:
    metavar = parameter.metavar or ""
    if metavar.startswith(("STACK", "[STACK", "IMAGE", "[IMAGE")):
        return [*shipped.stack_names(), FILES]
    if metavar == "CPU":
        return list(CPUS)
    if metavar == "GPU":
        from envkit.model.cuda import table

        return [word for target, gpu in table().gpus.items() for word in (target, *gpu.names)]
    choices = [str(item.value) for item in parameter.shell_complete(typer.Context(found), "") if item.value]
    return choices or [FILES]


def command(
    shell: Annotated[Shell, typer.Argument(metavar="SHELL", help="bash, zsh or fish.")],
    typed: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="WORD")] = None,
    words: Annotated[bool, typer.Option("--words", hidden=True)] = False,
) -> None:
    """Print a shell completion script. For bash, put this in ~/.bashrc: eval "$(envkit completion bash)" """
    for line in candidates(typed or ()) if words else [script(shell)]:
        print(line)
