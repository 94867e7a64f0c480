"""Turning the builders' ``[@key]`` into author-year citations and a reference list."""

import re
from functools import cache
from importlib.resources import files

_CITATION = re.compile(r"\[(@\w+(?:; @\w+)*)\]")


@cache
def bibliography() -> dict[str, dict[str, str]]:
    """The entries of ``references.bib``, which keeps to one field per line."""
    text = files("connflow.reports").joinpath("references.bib").read_text(encoding="utf-8")
    return {
        key: dict(re.findall(r"^ +(\w+) = \{(.*)\},$", body, re.MULTILINE))
        for key, body in re.findall(r"^@\w+\{(\w+),\n(.*?)^\}", text, re.MULTILINE | re.DOTALL)
    }


def _short(entry: dict[str, str]) -> str:
    names = [author.partition(",")[0] for author in entry["author"].split(" and ")]
    return (
        f"{' and '.join(names) if len(names) < 3 and 'others' not in names else names[0] + ' et al.'}, {entry['year']}"
    )


def _full(entry: dict[str, str]) -> str:
    authors = "; ".join(entry["author"].split(" and ")).replace("; others", " et al.")
    pages = entry["pages"].replace("--", "\N{EN DASH}")
    return f"{authors} ({entry['year']}). {entry['title']}. {entry['journal']} {entry['volume']}, {pages}."


def cite(paragraphs: list[str]) -> tuple[list[str], list[str]]:
    """The paragraphs with citations spelt out, and the references that they cite."""
    cited: set[str] = set()

    def spell(match: re.Match[str]) -> str:
        keys = re.findall(r"@(\w+)", match[1])
        if not all(key in bibliography() for key in keys):
            return match[0]
        cited.update(keys)
        return f"({'; '.join(_short(bibliography()[key]) for key in keys)})"

    return [_CITATION.sub(spell, text) for text in paragraphs], sorted(_full(bibliography()[key]) for key in cited)
