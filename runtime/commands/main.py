"""pstn: every command under one name, in the order of the flow."""

from importlib.metadata import entry_points

import click
from click.shell_completion import get_completion_class

from pstn.runtime.commands.shell import CLICK_SETTINGS

_SECTIONS = {
    "From photos to a model": {
        "photos": "Fetch labelled photos for training from a GBIF download.",
        "train": "Train and calibrate a classifier on photos, or train a detector.",
        "calibrate": "Fit again which names are safe to state.",
        "export": "Write a bundle, and prove that it answers as PyTorch does.",
        "eval": "Score a model on photos, boxes or reviewed visits.",
    },
    "From traps to a report": {
        "infer": "Count and name the moths on a card, or before a camera.",
        "season": "Do that for many traps, on this machine or a cluster.",
        "review": "Confirm and correct names in a browser.",
        "teach": "Learn from those names. Then export again.",
        "report": "Write a page, a table, or an archive for GBIF.",
    },
    "Checking": {
        "doctor": "Examine this node, and give the remedy for each fault.",
        "bench": "Time each backend and precision.",
        "compare": "Rerun the paper's comparison of methods.",
    },
}
_NAMES = [name for commands in _SECTIONS.values() for name in commands]


class _LazyGroup(click.Group):
    """A group whose command NAME is the script pstn-NAME, which is imported only when it is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return _NAMES

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _NAMES:
            return None
        scripts = entry_points(group="console_scripts", name=f"pstn-{cmd_name}")
        return next((script.load() for script in scripts), None)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(len(name) for name in _NAMES)
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in commands.items()])


def _print_completion(context: click.Context, _: click.Parameter, shell: str | None) -> None:
    """Print a shell's completion script for `pstn` and for each pstn-NAME, and exit."""
    completion_class = get_completion_class(shell) if shell else None
    if completion_class is None:
        return
    programs = ["pstn"] + [f"pstn-{name}" for name in _NAMES]
    for program in programs:
        variable = f"_{program.replace('-', '_').upper()}_COMPLETE"
        completion = completion_class(context.command, ctx_args={}, prog_name=program, complete_var=variable)
        click.echo(completion.source())
    context.exit()


@click.group(cls=_LazyGroup, context_settings=CLICK_SETTINGS)
@click.version_option(package_name="pstn")
@click.option(
    "--completion",
    type=click.Choice(["bash", "zsh", "fish"]),
    callback=_print_completion,
    expose_value=False,
    help='Print what completes every command, as in: eval "$(pstn --completion bash)"',
)
def main() -> None:
    """Name the moths at a light trap. `pstn infer` is `pstn-infer`, and each command has its own --help."""
