from envkit import shipped
from envkit.cli.listing import describe, print_stacks
from envkit.cli.terminal import JsonFlag, emit


def command(json: JsonFlag = False) -> None:
    """List the shipped stacks."""
    if json:
        emit({"stacks": [describe(name) for name in shipped.stack_names()]})
    else:
        print_stacks()
