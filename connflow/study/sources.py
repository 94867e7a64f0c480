"""The files that a task's results are made from, by URI."""

from pathlib import Path

from connflow.interfaces.publishing import Sources
from connflow.io.files import beside
from connflow.io.provenance import OUTPUT, input_uri
from connflow.io.records import Record, with_sidecar
from connflow.study.plan import Plan
from connflow.study.preflight import RunPlan
from connflow.study.steps import REGIONS
from connflow.study.tasks import Task


def supplied(plan: Plan, *paths: Path | str | None) -> dict[str, Path]:
    return {input_uri(Path(path), plan.dataset.root): Path(path) for path in paths if path}


def covariate_files(plan: Plan) -> dict[str, Path]:
    return supplied(plan, plan.dataset.manifest, plan.dataset.participants)


def run_files(plan: Plan, task: Task, run: RunPlan) -> Sources:
    """Of extraction or denoising. The BOLD series is left to the node that reads it."""
    files = run.run.files
    if task.step is REGIONS:
        files = {role: files[role] for role in ("bold", "mask") if role in files}
    described = [files.get("confounds"), None if plan.dataset.manifest else files.get("bold")]
    sidecars = filter(Path.is_file, (beside(path, ".json") for path in described if path))
    atlas = plan.atlases[task.variant.atlas]
    # A named atlas without a label table is one of nilearn's lists of coordinates, which have no file that lasts.
    own = [atlas.path, atlas.labels] if atlas and (atlas.labels or not atlas.citation) else []
    sources = supplied(plan, *files.values(), *sidecars, *own, plan.settings.input.regions)
    return {uri: None if path == files.get("bold") else path for uri, path in sources.items()}


def published(root: Path, record: Record, name: str) -> dict[str, str | Path]:
    """One result of an earlier stage. Records of connflow 0.2 and before hold no checksums."""
    return {OUTPUT + file: record.checksums.get(file) or root / file for file in with_sidecar(name)}


def forthcoming(name: str) -> dict[str, None]:
    """One result of the same stage, whose sink will tell its checksums."""
    return dict.fromkeys(OUTPUT + file for file in with_sidecar(name))
