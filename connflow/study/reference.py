"""What users read about settings, generated from the methods and the catalogue."""

import inspect
import json
import textwrap
from typing import Any

from connflow.errors import InputError, suggest
from connflow.io.named_atlases import NAMES
from connflow.methods.strategies import STRATEGIES, Strategy
from connflow.parameters import Method, Parameter
from connflow.study.resolver import DEFAULT_ANALYSIS
from connflow.study.settings import SECTIONS, AtlasFile
from connflow.workflows.analysis import Analysis, Need
from connflow.workflows.catalog import CATALOG

_WIDTH = 100
#: The analyses that each template switches on, by name. The rest of the catalogue follows, commented out.
TEMPLATES = {
    "connectomes": {DEFAULT_ANALYSIS: "connectivity"},
    "case-control": {DEFAULT_ANALYSIS: "connectivity", "patients": "group_glm"},
}
_SELECT = Parameter("select", None, False, "a table", 'Only some runs, as in {task = "rest", session = "1"}.')
_STRATEGY = Parameter(
    "strategy", None, False, "text or a list of text",
    "Named strategies, or those under [strategy.NAME]. By default every [strategy.NAME], or acompcor; "
    "for regional signals without confounds, none.",
)  # fmt: skip


def _summary(method: type[Method]) -> str:
    return inspect.cleandoc(method.__doc__ or "").split("\n\n")[0].replace("\n", " ")


def _keys(name: str) -> list[Parameter]:
    """The keys of a section or of a method of the catalogue."""
    if name in CATALOG:
        return [*_sources(CATALOG[name]), *_saved(CATALOG[name]), *CATALOG[name].method.parameters().values(), _SELECT]
    keys = list((AtlasFile if name == "atlas.NAME" else SECTIONS[name]).parameters().values())
    return (
        [_STRATEGY, *(key for key in keys if key.name not in ("strategy", "columns"))] if name == "denoising" else keys
    )


def _sources(analysis: Analysis) -> list[Parameter]:
    def key(need: Need) -> Parameter:
        if "timeseries" in need.kinds:
            matrices = ", or an analysis that gives matrices" * ("matrix" in need.kinds)
            return Parameter(need.key, "timeseries", False, "text", f"The signals to read{matrices}.")
        about = f"The analysis whose {' or '.join(need.kinds) or 'per-run result'} is read. Optional if only one fits."
        if need.replayed:
            about = "The states, or just the windows, whose settings are repeated. Optional if only one fits."
        elif not need.kinds:
            about += ' "NAME.OUTPUT" reads a further result, as in "states.connectivity".'
        return Parameter(need.key, None, False, "text", about)

    return [key(need) for need in analysis.needs]


def _saved(analysis: Analysis) -> list[Parameter]:
    about = (
        f"Apply the *_{analysis.gives[0].ending} of an earlier study instead of learning one. A path to that file, or "
        "to its folder if there are several atlases or strategies."
    )
    return [Parameter(analysis.saved, None, False, "text", about)] if analysis.saved else []


def _default(key: Parameter) -> str:
    return "required" if key.required else "" if key.default is None else json.dumps(key.default)


def _methods() -> dict[str, type[Method]]:
    return {name: analysis.method for name, analysis in CATALOG.items()} | SECTIONS


def describe_methods(name: str | None) -> str:
    """The text of ``connflow methods``."""
    if name is None:
        lines = ['Methods, for method = "..." under [analysis.NAME]:']
        lines += [f"  {key:<20}{entry.level:<7}{_summary(entry.method)}" for key, entry in CATALOG.items()]
        lines += [
            "",
            "Other sections of the study file:",
            *(f"  {key:<21}{_summary(method)}" for key, method in SECTIONS.items()),
        ]
        for title, names in (("Strategies", STRATEGIES), ("Atlases", NAMES)):
            lines += ["", textwrap.fill(f"{title}: {', '.join(names)}", _WIDTH, subsequent_indent="  ")]
        return "\n".join([*lines, "", "`connflow methods NAME` lists the keys of a method or section."])
    if name not in _methods():
        raise InputError(f"There is no method '{name}'. {suggest(name, _methods())}")
    lines = [f"{name}: {inspect.cleandoc(_methods()[name].__doc__ or '')}", ""]
    for key in _keys(name):
        default = _default(key) if key.default is None else f"default {_default(key)}"
        lines.append(f"  {key.name} ({'; '.join(filter(None, [key.accepts, default]))})")
        lines.append(textwrap.fill(key.description, _WIDTH, initial_indent="      ", subsequent_indent="      "))
    return "\n".join(lines)


def _comment(text: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent="## ", subsequent_indent="## ")


def _commented_keys(name: str, given: dict[str, str]) -> list[str]:
    lines = []
    for key in _keys(name):
        lines += _comment(f"{key.description} Takes {key.accepts}.")
        lines.append(given.get(key.name) or f"# {key.name} = {_default(key) if key.default is not None else '...'}")
    return lines


def study_template(template: str | None) -> str:
    """The text of ``connflow init``."""
    if template is not None and template not in TEMPLATES:
        raise InputError(f"There is no template '{template}'. {suggest(template, TEMPLATES)}")
    active = TEMPLATES[template or "connectomes"]
    lines = [
        "## A connflow study file: connflow INPUT OUTPUT all --config-file study.toml",
        "## Lines with one # show a key and its default. Options on the command line override this file.",
    ]
    unused = {key.replace("_", ""): key for key in CATALOG if key not in active.values()}
    for name, key in (active | unused).items():
        example = {line.partition(" =")[0]: line for line in CATALOG[key].example.splitlines()}
        block = [f"[analysis.{name}]", f'method = "{key}"', *_commented_keys(key, example)]
        block = [line if name in active or line.startswith("#") else f"# {line}" for line in block]
        lines += ["", *_comment(_summary(CATALOG[key].method)), *block]
    for name, method in SECTIONS.items():
        lines += ["", *_comment(_summary(method)), f"[{name}]", *_commented_keys(name, {})]
    lines += ["", *_comment(_summary(AtlasFile)), "# [atlas.NAME]", *_commented_keys("atlas.NAME", {})]
    lines += ["", "## A strategy of your own. It also takes the keys of [denoising].", "# [strategy.NAME]"]
    return "\n".join([*lines, '# columns = ["trans_?", "rot_?", "csf", "cosine*"]', ""])


def _table(header: list[str], rows: list[list[Any]]) -> list[str]:
    return ["", *("| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *rows))]


def _censoring(strategy: Strategy) -> str:
    rules = [f"FD > {strategy.fd_thresh} mm"]
    if strategy.dvars_thresh:
        rules.append(f"`std_dvars` > {strategy.dvars_thresh}")
    if strategy.shortest_stretch > 1:
        rules.append(f"stretches under {strategy.shortest_stretch} volumes")
    return ", ".join(rules)


def reference_page() -> str:
    """``docs/reference.md``."""

    def keys(name: str) -> list[str]:
        rows = [[f"`{key.name}`", key.accepts, _default(key), key.description] for key in _keys(name)]
        return _table(["Key", "Takes", "Default", "Meaning"], rows)

    lines = [
        "# Study file reference",
        "",
        "Generated from the code by `make docs`; edit the docstrings, not this page.",
        "",
        "## Analyses",
        "",
    ]
    lines.append("Each `[analysis.NAME]` names its `method`. `NAME` is letters and digits, and appears in file names.")
    for name, analysis in CATALOG.items():
        endings = ", ".join(f"`*_{output.ending.format(name='NAME')}`" for output in analysis.gives)
        about = inspect.cleandoc(analysis.method.__doc__ or "")
        if analysis.each:
            endings += " and, for each run, " + ", ".join(f"`*_{output.ending}`" for output in analysis.each)
        lines += ["", f"### `{name}`", "", about, "", f"Level: {analysis.level}. Writes {endings}.", *keys(name)]
    lines += ["", "## Sections"]
    for name, method in (SECTIONS | {"atlas.NAME": AtlasFile}).items():
        lines += ["", f"### `[{name}]`", "", inspect.cleandoc(method.__doc__ or ""), *keys(name)]
    lines += [
        "",
        "### `[strategy.NAME]`",
        "",
        "A strategy of your own. `columns` lists its confounds; `*` and `?` match as in a shell.",
    ]
    lines += [
        "It also takes the keys of `[denoising]`, which count unless that section or an option sets them.",
        "",
        "## Strategies",
    ]
    rows = [
        [f"`{name}`", strategy.regressors or "none: only the mean is removed", _censoring(strategy)]
        for name, strategy in STRATEGIES.items()
    ]
    lines += _table(["Name", "Regressors", "Censors"], rows)
    return "\n".join(
        [*lines, "", "## Atlases by name", "", textwrap.fill(", ".join(f"`{name}`" for name in NAMES), _WIDTH), ""]
    )
