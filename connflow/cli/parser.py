"""The command line. Nothing heavy is imported here, so that ``--help`` answers at once."""

import argparse
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import connflow
from connflow.errors import InputError, suggest

LEVELS = ("participant", "group", "all")
_COMMANDS = {
    "check": ("INPUT [options]", "list every problem with the input and the study; computes nothing"),
    "demo": ("[FOLDER]", "simulate a small study, analyse it, and say where the report is"),
    "init": ("[TEMPLATE]", "print a commented study file"),
    "methods": ("[NAME]", "list the methods, or one method's keys"),
    "fetch": ("ATLAS...", "download atlases ahead of an offline run"),
    "simulate": ("FOLDER [options]", "write a dataset with known ground truth"),
    "submit": ("INPUT OUTPUT [options]", "queue the study as a chain of SLURM or SGE jobs, and return"),
    "verify": ("OUTPUT [options]", "check results and their sources against the recorded provenance"),
}
#: Option, the study-file key that it sets, the name of its value ("..." if it takes several), and help.
_OPTIONS = {
    "input": [
        ("--participants", "input.participants", "TABLE", "covariates (default: the manifest's, or participants.tsv)"),
        ("--regions", "input.regions", "TABLE", "names, networks and coordinates of supplied signals"),
        ("--events", "input.events", "FOLDER", "BIDS folder with the runs' events (default: the manifest's, or INPUT)"),
        ("--participant-label", "input.participant_label", "LABEL...", "only these participants"),
        ("--session-label", "input.session_label", "LABEL...", "only these sessions"),
        ("--task-id", "input.task_id", "TASK...", "only these tasks"),
        ("--bids-filter-file", "input.bids_filter_file", "JSON", "select runs by any entity"),
        ("--space", "input.space", "TEMPLATE", "the series' template (default: MNI152NLin2009cAsym)"),
    ],
    "signals": [
        ("--atlases", "input.atlases", "ATLAS...", "names or paths (default: Schaefer200)"),
        ("--min-coverage", "extraction.min_coverage", "SHARE", "regions covered less are n/a (default: 0.5)"),
        ("--denoise-strategy", "denoising.strategy", "NAME...", "see `connflow methods` (default: acompcor)"),
        ("--dummy-scans", "denoising.dummy_scans", "N", "opening volumes to drop (default: as fMRIPrep flagged)"),
        ("--fd-thresh", "denoising.fd_thresh", "MM", "censor above this; 0 for off (default: the strategy's, or 0.5)"),
        ("--high-pass", "denoising.high_pass", "HZ", "filter cut-off (default: none)"),
        ("--low-pass", "denoising.low_pass", "HZ", "filter cut-off (default: none)"),
        ("--min-time", "denoising.min_time", "SECONDS", "exclude runs with less kept data (default: 0)"),
    ],
    "execution": [
        ("-w --work-dir", "execution.work_dir", "FOLDER", "the cache (default: OUTPUT_work)"),
        ("--nprocs", "execution.nprocs", "N", "processes (default: one for each core)"),
        ("--mem-mb", "execution.mem_mb", "MB", "memory for all of them together"),
        ("--random-seed", "execution.random_seed", "N", "seed of permutations (default: 0)"),
        ("--plugin", "execution.plugin", "NAME", "MultiProc (default), Linear, SLURM or SGE"),
    ],
}
_SIMTB = ("signals", "images")
#: Title, the layouts that the options apply to, and for each option its flag, the name of its value, and help.
_SIMULATION = [
    (
        "both models",
        ("fmriprep", *_SIMTB),
        [
            ("--n-participants", "N", "how many people"),
            ("--n-volumes", "N", "volumes in each run"),
            ("--n-states", "N", "states that connectivity switches between; 1 for none"),
            ("--effect", "SIZE", "in patients: the rise of four correlations, or (simtb) of the stay in state 1"),
            ("--random-seed", "N", "seed"),
        ],
    ),
    ("--model fmriprep", ("fmriprep",), [("--voxel-size", "MM", "size of the voxels")]),
    (
        "--model simtb",
        _SIMTB,
        [
            ("--format", "FORMAT", "signals (default) or images"),
            ("--repetition-time", "SECONDS", "time between volumes"),
            ("--n-sources", "N", "how many sources"),
            ("--dwell", "SECONDS", "mean stay in a state"),
        ],
    ),
    ("--model simtb --format signals", ("signals",), [("--noise", "SD", "of the white noise")]),
    (
        "--model simtb --format images",
        ("images",),
        [
            ("--cnr", "RATIO", "contrast-to-noise ratio"),
            ("--shift", "VOXELS", "SD of each source's position between people"),
            ("--rotation", "DEGREES", "SD of its rotation"),
            ("--spread", "SD", "of the logarithm of its area"),
            ("--image-size", "VOXELS", "side of the one slice"),
        ],
    ),
]


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def parse(self, arguments: Sequence[str]) -> argparse.Namespace:
        known = list(self._option_string_actions)
        spelt = [_respelt(argument, known) for argument in arguments]
        flags = [argument.partition("=")[0] for argument in spelt if argument.startswith("--") and len(argument) > 2]
        if unknown := [flag for flag in flags if flag not in known]:
            raise InputError(*(f"There is no option {flag}. {suggest(flag, known)}" for flag in unknown))
        return self.parse_args(spelt)


def _respelt(argument: str, known: list[str]) -> str:
    """The BIDS Apps convention spells options with underscores."""
    flag, equals, value = argument.partition("=")
    return flag.replace("_", "-") + equals + value if flag.replace("_", "-") in known else argument


def _add_study_options(parser: _Parser) -> None:
    study = parser.add_argument_group("study")
    study.add_argument("--config-file", type=Path, metavar="TOML", help="the study file; `connflow init` prints one")
    study.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="set any key, as in analysis.NAME.key=value"
    )
    for title, options in _OPTIONS.items():
        group = parser.add_argument_group(title)
        for flags, key, value, text in options:
            several: dict[str, Any] = {"nargs": "+", "action": "extend"} if value.endswith("...") else {}
            group.add_argument(*flags.split(), dest=key, metavar=value.rstrip("."), help=text, **several)
    group.add_argument(
        "--no-report", dest="execution.report", action="store_const", const=False, help="skip the HTML reports"
    )


def _add_folders(parser: _Parser, *, output: bool) -> None:
    parser.add_argument("input", type=Path, metavar="INPUT", help="fMRIPrep's output folder, or a manifest table")
    if output:
        parser.add_argument("output", type=Path, metavar="OUTPUT", help="where results go")


def _app_parser() -> _Parser:
    commands = "\n".join(f"  connflow {f'{name} {usage}':<31}{text}" for name, (usage, text) in _COMMANDS.items())
    parser = _Parser(
        prog="connflow",
        usage="connflow INPUT OUTPUT {participant,group,all} [options]",
        description=f"{connflow.__doc__}\n\nother commands:\n{commands}",
        epilog="exit status: 0 done; 1 some runs or analyses failed; 2 the command, study or input is wrong",
    )
    parser.add_argument("--version", action="version", version=f"connflow {connflow.__version__}")
    _add_folders(parser, output=True)
    parser.add_argument("level", metavar="LEVEL", help="participant, group, or all for both")
    parser.add_argument(
        "--turn", type=int, choices=range(1, 100), metavar="N", help="for the jobs of `connflow submit`"
    )
    _add_study_options(parser)
    return parser


def _command_parser(command: str) -> _Parser:
    usage, text = _COMMANDS[command]
    parser = _Parser(prog=f"connflow {command}", usage=f"connflow {command} {usage}", description=text)
    if command in ("check", "submit"):
        _add_folders(parser, output=command == "submit")
        if command == "submit":
            parser.add_argument("--dry-run", action="store_true", help="print the scripts, and submit nothing")
            parser.add_argument("--level", choices=["participant", "all"], help="default: all")
        _add_study_options(parser)
    elif command == "verify":
        parser.add_argument("output", type=Path, metavar="OUTPUT", help="the folder of results")
        parser.add_argument("--input", type=Path, metavar="INPUT", help="where the input is now, if it has moved")
        parser.add_argument("--results-only", action="store_true", help="leave the input unchecked")
    elif command == "demo":
        parser.add_argument(
            "folder",
            type=Path,
            nargs="?",
            default=Path("connflow-demo"),
            metavar="FOLDER",
            help="default: connflow-demo",
        )
    elif command == "fetch":
        parser.add_argument("atlases", nargs="+", metavar="ATLAS", help="such as Schaefer200 or DiFuMo64")
        parser.add_argument("--space", metavar="TEMPLATE", help="default: MNI152NLin2009cAsym")
    elif command == "simulate":
        parser.add_argument("folder", type=Path, metavar="FOLDER")
        parser.add_argument("--model", choices=["fmriprep", "simtb"], default="fmriprep", help="default: fmriprep")
        for title, _, options in _SIMULATION:
            group = parser.add_argument_group(title)
            for flag, value, meaning in options:
                choices = _SIMTB if flag == "--format" else None
                group.add_argument(flag, dest=flag, metavar=value, choices=choices, help=meaning)
    else:
        parser.add_argument("name", nargs="?", metavar=usage.strip("[]"))
    return parser


def parse(arguments: Sequence[str]) -> tuple[str, argparse.Namespace]:
    """The command ("run" for the BIDS App) and its arguments."""
    first = arguments[0] if arguments else "--help"
    # A folder may be called demo or check; a level in third place shows that it is the input.
    if first in _COMMANDS and not (len(arguments) > 2 and arguments[2] in LEVELS and not arguments[1].startswith("-")):
        return first, _command_parser(first).parse(arguments[1:])
    if first.isalpha() and not Path(first).exists() and not (len(arguments) > 2 and arguments[2].isalpha()):
        raise InputError(f"'{first}' is neither a command nor an input. {suggest(first, _COMMANDS)}")
    parsed = _app_parser().parse(arguments or [first])
    if parsed.level not in LEVELS:
        raise InputError(f"There is no level '{parsed.level}'. {suggest(parsed.level, LEVELS)}")
    return "run", parsed


def simulation_settings(parsed: argparse.Namespace) -> tuple[str, dict[str, str]]:
    """What to write (fmriprep, signals or images), and the fields of its model that the command line sets."""
    given = {flag: value for flag, value in vars(parsed).items() if flag.startswith("--") and value is not None}
    layout = given.get("--format", "signals") if parsed.model == "simtb" else "fmriprep"
    if misplaced := [
        f"{flag} applies only to {title}; choose that, or leave it out."
        for title, layouts, options in _SIMULATION
        for flag, _, _ in options
        if flag in given and layout not in layouts
    ]:
        raise InputError(*misplaced)
    given.pop("--format", None)
    return layout, {flag[2:].replace("-", "_").replace("_seed", "_state"): value for flag, value in given.items()}


def overrides(parsed: argparse.Namespace) -> dict[str, Any]:
    """The study-file keys that the command line sets."""
    values = {key: value for key, value in vars(parsed).items() if "." in key and value is not None}
    for assignment in parsed.set:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment}: write it as --set analysis.NAME.key=value.")
        try:
            values[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            values[key.strip()] = text
    return values
