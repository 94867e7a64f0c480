"""The study file: reading it, overriding it, and checking each section."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from annotated_types import Ge, Le

from connflow.errors import InputError, Problems, suggest
from connflow.io.files import read_text
from connflow.io.named_atlases import known_name
from connflow.methods.compcor import CompCor
from connflow.methods.denoising import Denoising
from connflow.methods.extraction import Extraction
from connflow.methods.strategies import STRATEGIES, strategy_label, strategy_name
from connflow.parameters import Method, Seed
from connflow.study.cluster.settings import Cluster
from connflow.workflows.catalog import CATALOG

M = TypeVar("M", bound=Method)


class Input(Method):
    """Which data to use. Paths in a study file are relative to that file."""

    atlases: list[str] | None = None
    """Names (Schaefer200, Power264, or those under [atlas.NAME]) or paths. By default every [atlas.NAME], or
    Schaefer200."""
    space: str | None = None
    """The template that the series are in. By default the atlas's, or MNI152NLin2009cAsym."""
    participants: str | None = None
    """Table of covariates. By default the manifest's other columns, or participants.tsv in the input folder."""
    regions: str | None = None
    """Table that describes the columns of supplied signals: name, and optionally network, x, y, z."""
    events: str | None = None
    """BIDS folder with the runs' *_events.tsv. By default the manifest's events column, or the input folder."""
    participant_label: list[str] | None = None
    """Only these participants."""
    session_label: list[str] | None = None
    """Only these sessions."""
    task_id: list[str] | None = None
    """Only these tasks."""
    bids_filter_file: str | None = None
    """JSON that selects runs by entity, such as {"bold": {"acquisition": "mb4", "run": [1, 2]}}."""


class Quality(Method):
    """The group report."""

    by: list[str] | None = None
    """Covariates by which motion, degrees of freedom and mean matrices are shown. By default columns named
    group, diagnosis or site, and the factors of the study's formulas."""


class Execution(Method):
    """How the work is done. Apart from the seed, nothing here changes a result."""

    work_dir: str | None = None
    """Folder for the cache. By default beside the output folder, with _work added to its name."""
    nprocs: Annotated[int, Ge(1), Le(1024)] | None = None
    """Processes to run at once; by default one for each core. On a cluster, the most cores of a job; by default 1."""
    mem_mb: Annotated[int, Ge(1)] | None = None
    """Megabytes that the processes may use together; by default 90% of the machine's. On a cluster, what each job
    asks for; by default an estimate."""
    plugin: Literal["MultiProc", "Linear", "SLURM", "SGE"] = "MultiProc"
    """Nipype's plugin: several processes, everything in this one, or jobs on a cluster."""
    random_seed: Seed = 0
    """Seed of every analysis that does not set its own random_state."""
    report: bool = True
    """Whether to write the HTML reports."""


class AtlasFile(Method):
    """An atlas of your own, under the name it is to have in file names."""

    path: str
    """A label image, 4-D probabilistic maps, or a table of x, y, z for spheres."""
    labels: str | None = None
    """Its table, with the columns index and name. By default the one beside it."""
    space: str | None = None
    """Its template. By default the tpl- or space- in its file name."""


SECTIONS: dict[str, type[Method]] = {
    "input": Input,
    "extraction": Extraction,
    "compcor": CompCor,
    "denoising": Denoising,
    "quality": Quality,
    "execution": Execution,
    "cluster": Cluster,
}
_NAMED = ("atlas", "strategy", "analysis")
_PATHS = {
    "input": ("participants", "regions", "events", "bids_filter_file"),
    "execution": ("work_dir",),
    "atlas": ("path", "labels"),
}


@dataclass
class Settings:
    input: Input
    extraction: Extraction
    compcor: CompCor
    denoising: Denoising
    """What all strategies share."""
    strategies: list[Denoising] | None
    """None if the user chose none."""
    quality: Quality
    execution: Execution
    cluster: Cluster
    atlases: dict[str, AtlasFile]
    analyses: dict[str, dict[str, Any]]


def load_settings(path: Path | None, overrides: Mapping[str, Any], problems: Problems) -> Settings:
    """`overrides` has dotted keys. A section with mistakes gets its defaults, so that checking can go on."""
    content = _read(path) if path else {}
    for key, value in overrides.items():
        with problems.collect():
            _override(content, key, value)
    _anchor_paths(content, Path.cwd())
    tables = {name: _table(content, name, problems) for name in (*SECTIONS, *_NAMED)}
    for key in content.keys() - tables.keys():
        places = [f"{section}.{name}" for section, method in SECTIONS.items() for name in method.parameters()]
        home = [place for place in places if place.endswith(f".{key.replace('denoise_', '')}")]
        problems.error(f"{key}: unknown key. {suggest(home[0] if home else key, [*tables, *places])}")
    named = {kind: _named_tables(kind, tables[kind], problems) for kind in _NAMED}

    def section(method: type[M], name: str, table: Mapping[str, Any]) -> M:
        with problems.collect(f"{name}."):
            return method.from_settings(table)
        return method()

    shared = {key: value for key, value in tables["denoising"].items() if key not in ("strategy", "columns")}
    denoising = section(Denoising, "denoising", shared)
    atlases = {}
    for name, table in named["atlas"].items():
        with problems.collect(f"atlas.{name}."):
            atlases[name] = AtlasFile.from_settings(table)
    return Settings(
        section(Input, "input", tables["input"]),
        section(Extraction, "extraction", tables["extraction"]),
        section(CompCor, "compcor", tables["compcor"]),
        denoising,
        _strategies(tables["denoising"], denoising, named["strategy"], problems),
        section(Quality, "quality", tables["quality"]),
        section(Execution, "execution", tables["execution"]),
        section(Cluster, "cluster", tables["cluster"]),
        atlases,
        named["analysis"],
    )


def _read(path: Path) -> dict[str, Any]:
    try:
        content = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML ({error}); text values need quotes.") from None
    _anchor_paths(content, path.absolute().parent)
    return content


def _override(content: dict[str, Any], dotted: str, value: Any) -> None:
    *parents, key = dotted.split(".")
    for parent in parents:
        content = content.setdefault(parent, {})
        if not isinstance(content, dict):
            raise InputError(f"{dotted}: '{parent}' is a value, not a section.")
    content[key] = value


def _anchor_paths(content: dict[str, Any], folder: Path) -> None:
    """Make every relative path absolute, starting from `folder`."""

    def anchored(value: Any) -> Any:
        return str(folder / Path(value).expanduser()) if isinstance(value, str) else value

    def tables(value: Any) -> dict[str, Any]:
        return value if isinstance(value, dict) else {}

    for section, keys in _PATHS.items():
        whole = tables(content.get(section))
        for table in map(tables, whole.values()) if section in _NAMED else [whole]:
            table.update({key: anchored(table[key]) for key in keys if key in table})
    for table in map(tables, tables(content.get("analysis")).values()):
        if (analysis := CATALOG.get(str(table.get("method")))) and analysis.saved in table:
            table[analysis.saved] = anchored(table[analysis.saved])
    chosen = tables(content.get("input"))
    if isinstance(atlases := chosen.get("atlases"), str | list):
        entries = [atlases] if isinstance(atlases, str) else atlases
        chosen["atlases"] = [anchored(entry) if is_path(str(entry)) else entry for entry in entries]


def is_path(atlas: str) -> bool:
    return not known_name(atlas) and ("." in atlas or "/" in atlas)


def _table(content: Mapping[str, Any], name: str, problems: Problems) -> dict[str, Any]:
    table = content.get(name, {})
    if isinstance(table, dict):
        return table
    problems.error(f"{name}: this should be a section, written [{name}], not the value {table!r}.")
    return {}


def _named_tables(kind: str, tables: Mapping[str, Any], problems: Problems) -> dict[str, dict[str, Any]]:
    valid: dict[str, dict[str, Any]] = {}
    for name, table in tables.items():
        if not isinstance(table, dict):
            problems.error(f"{kind}.{name}: each {kind} needs a name, as in [{kind}.NAME], with {name} under it.")
        elif not (name.isascii() and name.isalnum() and len(name) <= 40):
            problems.error(f"{kind}.{name}: the name goes into file names, so use up to 40 letters and digits.")
        elif name.casefold() in map(str.casefold, valid):
            problems.error(f"{kind}.{name}: the name differs from another only in case; rename one.")
        else:
            valid[name] = table
    return valid


def _strategies(
    section: Mapping[str, Any], shared: Denoising, own: dict[str, dict[str, Any]], problems: Problems
) -> list[Denoising] | None:
    if "columns" in section:
        problems.error("denoising.columns: give your strategy a name, and list its columns under [strategy.NAME].")
    chosen = section.get("strategy", list(own))
    common = {key: value for key, value in shared.settings().items() if key in section.keys() - {"strategy", "columns"}}
    strategies = {}
    for name in map(str, chosen if isinstance(chosen, list) else [chosen]):
        with problems.collect(f"strategy.{name}." if name in own else "denoising."):
            if name not in own:
                strategy = shared.replace(strategy=strategy_name(name, own))
            elif name.casefold() in (strategy_label(preset).casefold() for preset in STRATEGIES):
                raise InputError("columns: this is the name of a built-in strategy; choose another.")
            elif "columns" not in own[name]:
                raise InputError("columns: this key is required; list the confounds to regress out.")
            else:
                strategy = Denoising.from_settings(own[name] | common | {"strategy": name})
            strategies[strategy.name] = strategy
    return list(strategies.values()) if chosen else None
