"""What each command does."""

import shlex
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

from connflow.cli.parser import overrides, simulation_settings
from connflow.cli.summary import print_outcome, print_plan
from connflow.errors import InputError, Problems, counted, suggest
from connflow.io.fmriprep import DEFAULT_SPACE
from connflow.io.named_atlases import NAMES, known_name, named_atlas
from connflow.methods.simtb import SimTB
from connflow.methods.simulation import Simulation
from connflow.study.cluster.chain import plan_chain
from connflow.study.recovery import edges_found, states_found
from connflow.study.reference import describe_methods, study_template
from connflow.study.run import check_study, run_study
from connflow.study.simtb import MANIFEST, write_simtb
from connflow.study.simulation import write_simulation
from connflow.study.verification import verify_output


def run(parsed: Namespace) -> int:
    outcome = run_study(
        parsed.input, parsed.output, parsed.level, parsed.config_file, overrides(parsed), print_plan, parsed.turn
    )
    print_outcome(outcome)
    return int(outcome.failed)


def check(parsed: Namespace) -> int:
    problems = Problems()
    plan = check_study(parsed.input, parsed.config_file, overrides(parsed), problems)
    print_plan(plan, problems.notes)
    for name, run_plan in plan.runs.items():
        for strategy, reason in run_plan.exclusions.items():
            print(f"{name} will be excluded under {strategy}: {reason}")
    troubled = bool(plan.failures() or plan.doomed)
    print(*plan.doomed, "The rest can be processed." if troubled else "No problems found.", sep="\n")
    return int(troubled)


def submit(parsed: Namespace) -> int:
    problems = Problems()
    chain = plan_chain(
        parsed.input,
        parsed.output,
        parsed.config_file,
        overrides(parsed),
        problems,
        dry=parsed.dry_run,
        level=parsed.level,
    )
    # What a dry run prints can be piped to a shell.
    with redirect_stdout(sys.stderr if parsed.dry_run else sys.stdout):
        print_plan(chain.plan, [*problems.notes, *chain.plan.doomed])
        if not chain.jobs:
            print(f"Nothing is missing in {parsed.output}, so there is nothing to submit.")
            return 0
    if parsed.dry_run:
        print(chain.as_shell(), end="")
        return 0
    for job, number in zip(chain.jobs, chain.submit(), strict=True):
        size = f"{counted(job.n_tasks, 'task')} of " if job.n_tasks else ""
        print(f"Job {number}: {job.stem}, {size}{counted(job.cores, 'core')} and {job.mem_mb:,} MB")
    print(f"Scripts and logs: {chain.folder}")
    print("When the jobs have ended, their logs have the summary, and the same command submits what is missing.")
    return 0


def verify(parsed: Namespace) -> int:
    verdict = verify_output(parsed.output, parsed.input, check_input=not parsed.results_only, n_threads=2)
    for name, fault in verdict.faults.items():
        print(f"{name}: {fault}")
    if verdict.n_without_checksums:
        print(f"Note: {counted(verdict.n_without_checksums, 'result')} of an older connflow name no source checksums.")
    if verdict.n_missing_sources:
        print("If the input has moved, give its place with --input; --results-only does without it.")
    if verdict.faults:
        print("Run the study again to mend these. Results that are no longer part of it stay until you delete them.")
    checked = f"{counted(verdict.n_results, 'result')} and {counted(verdict.n_sources, 'input file')} checked"
    print(f"{checked}: {counted(len(verdict.faults), 'fault') if verdict.faults else 'all are as recorded'}.")
    return int(bool(verdict.faults))


def demo(parsed: Namespace) -> int:
    data, simulation = parsed.folder / "fmriprep", Simulation(n_states=3)
    print(f"Simulating {simulation.n_participants} participants in {data}", flush=True)
    write_simulation(data, simulation)
    outcome = run_study(data, parsed.folder / "results", "all", data / "study.toml", {}, print_plan)
    for line in edges_found(outcome.ledger, simulation) + states_found(outcome.ledger, simulation):
        print(line)
    print_outcome(outcome)
    return int(outcome.failed)


def simulate(parsed: Namespace) -> int:
    folder, (layout, settings) = parsed.folder, simulation_settings(parsed)
    if layout == "fmriprep":
        write_simulation(folder, Simulation.from_settings(settings))
    else:
        write_simtb(folder, SimTB.from_settings(settings), images=layout == "images")
    source = folder if layout == "fmriprep" else folder / MANIFEST
    command = ["connflow", source, "OUTPUT", "all", "--config-file", folder / "study.toml"]
    print(f"Analyse it with: {shlex.join(map(str, command))}")
    return 0


def fetch(parsed: Namespace) -> int:
    problems = Problems()
    for text in parsed.atlases:
        with problems.collect(), TemporaryDirectory() as folder:
            if (name := known_name(text)) is None:
                raise InputError(f"There is no atlas named '{text}'. {suggest(text, NAMES)}")
            atlas = named_atlas(name, parsed.space or DEFAULT_SPACE, folder=Path(folder), download=True)
            atlas.check()
            print(f"{name}: {'ships with nilearn' if atlas.kind == 'spheres' else atlas.path}")
    problems.raise_errors()
    return 0


def init(parsed: Namespace) -> int:
    print(study_template(parsed.name), end="")
    return 0


def methods(parsed: Namespace) -> int:
    print(describe_methods(parsed.name))
    return 0


COMMANDS: dict[str, Callable[[Namespace], int]] = {
    command.__name__: command for command in (run, check, demo, simulate, fetch, init, methods, submit, verify)
}
