"""The Nipype graphs of one stage: a workflow for each participant, or one for the group."""

import hashlib
from collections import defaultdict
from pathlib import Path
from typing import Any

from connflow.interfaces.publishing import CHECKSUM_SLOTS, SLOTS, Destination, Publish, PublishEach, Sources
from connflow.io.bids import table_row
from connflow.io.records import Record
from connflow.study.ledger import Ledger
from connflow.study.plan import Plan
from connflow.study.preflight import RunPlan
from connflow.study.requirements import NO_EVENTS
from connflow.study.reservations import reserve, table_cost_of
from connflow.study.sources import covariate_files, forthcoming, published, run_files, supplied
from connflow.study.steps import REGIONS, TIMESERIES, StudyStep
from connflow.study.tasks import Task, Variant
from connflow.workflows.analysis import LEVELS, Need, Output
from connflow.workflows.compcor import describe_compcor
from connflow.workflows.denoising import init_denoising_wf
from connflow.workflows.engine import Step, Workflow, item
from connflow.workflows.extraction import describe_extraction, init_extraction_wf
from connflow.workflows.features import init_features_wf


def node_name(text: str) -> str:
    return text.replace("+", "--")


def _by_uri(checksum: str, uri: str) -> dict[str, str]:
    return {uri: checksum}


class StageGraphs:
    """Add the stage's tasks in order. One that cannot start is settled in the ledger at once."""

    def __init__(self, plan: Plan, ledger: Ledger, covariates: dict[Variant, Path], n_threads: int) -> None:
        self.plan, self.ledger, self.covariates, self.n_threads = plan, ledger, covariates, n_threads
        self.sinks: dict[Task, Any] = {}
        self._built: dict[Task, Any] = {}
        self._shared: dict[str, Any] = {}
        self._tellers: dict[Task, list[tuple[Any, Any]]] = defaultdict(list)
        """For each task, the nodes and outputs that tell its sink the checksums of sources."""
        self._shares: dict[Task, tuple[list[Task], list[Destination]]] = defaultdict(lambda: ([], []))
        self._links: dict[str, list[tuple[Any, Any, list[Any]]]] = defaultdict(list)
        self._prose = {
            name: describe_extraction(plan.settings.extraction, atlas)
            for name, atlas in plan.atlases.items()
            if atlas and plan.runs
        }

    def add(self, task: Task) -> None:
        if task.step is REGIONS:
            self._add_regions(task, self.plan.runs[task.unit])
        elif task.step is TIMESERIES:
            self._add_denoising(task, self.plan.runs[task.unit])
        elif task.step.fit:
            self._add_share(task, task.step.fit)
        else:
            self._add_analysis(task)

    def finish(self) -> list[Any]:
        for fit, (tasks, destinations) in self._shares.items():
            sink = PublishEach(root=str(self.ledger.root), destinations=destinations)
            node = Step(sink, name=node_name(f"{fit.name}_each_sink"))
            self.sinks |= dict.fromkeys(tasks, node)
            outputs = [f"outputnode.{output.field}" for output in tasks[0].step.gives]
            self._links[fit.owner].append((self._built[fit], node, list(zip(outputs, SLOTS, strict=False))))
            self._links[fit.owner].append((self.sinks[fit], node, [("checksums", CHECKSUM_SLOTS[0])]))
        workflows = [Workflow(name=node_name(owner)) for owner in self._links]
        for workflow, links in zip(workflows, self._links.values(), strict=True):
            workflow.connect(links)
        return workflows

    def _extraction(self, run: RunPlan) -> Any:
        """One per run, whatever the number of atlases and strategies."""
        if run.run.name not in self._shared:
            settings, files = self.plan.settings, run.run.files
            workflow = self._shared[run.run.name] = init_extraction_wf(
                settings.extraction,
                [atlas for atlas in self.plan.atlases.values() if atlas],
                compcor=run.compcor,
                denoising=run.censoring,
                checksum=True,
                mem_gb=run.mem_gb,
                name=node_name(f"{run.run.name}_extraction"),
            )
            workflow.get_node("extract").seconds = run.seconds
            roles = ("bold", "mask", *(("wm_mask", "csf_mask", "confounds") if run.compcor else ()))
            seconds = run.run.repetition_time if run.compcor else None
            _feed(workflow, space=run.run.space, repetition_time=seconds, **{role: files.get(role) for role in roles})
        return self._shared[run.run.name]

    def _from_extraction(self, task: Task, field: str) -> tuple[str, Any, int]:
        return f"outputnode.{field}", item, list(self.plan.atlases).index(task.variant.atlas)

    def _run_sources(self, task: Task, run: RunPlan) -> Sources:
        sources = run_files(self.plan, task, run)
        for uri in (uri for uri, source in sources.items() if source is None):
            self._tellers[task].append((self._extraction(run), ("outputnode.checksum", _by_uri, uri)))
        return sources

    def _add_regions(self, task: Task, run: RunPlan) -> None:
        if not run.strategies:
            return self.ledger.settle(task, task.record("failed", next(iter(run.failures.values()))))
        outputs = [self._from_extraction(task, output.field) for output in task.step.gives]
        sources = self._run_sources(task, run)
        return self._publish(
            task, self._extraction(run), outputs, "", self.plan.settings.extraction.settings(), sources
        )

    def _add_denoising(self, task: Task, run: RunPlan) -> None:
        name, files = self.plan.variants[task.variant].name, run.run.files
        if name in run.failures:
            return self.ledger.settle(task, task.record("failed", run.failures[name]))
        strategy = run.strategies[name]
        workflow = self._built[task] = init_denoising_wf(strategy, name=node_name(task.name))
        _feed(
            workflow,
            repetition_time=run.run.repetition_time,
            confounds=files.get("confounds"),
            earlier_band=run.run.band,
        )
        parameters, prose = strategy.settings(), ["Regional signals were taken as supplied."]
        if "bold" in files:
            links: list[Any] = [(self._from_extraction(task, "timeseries"), "inputnode.timeseries")]
            if run.compcor:
                links.append(("outputnode.compcor", "inputnode.compcor"))
            self._links[task.owner].append((self._extraction(run), workflow, links))
            parameters, prose = (
                parameters | self.plan.settings.extraction.settings(),
                [self._prose[task.variant.atlas]],
            )
            if run.compcor and strategy.uses_compcor and strategy.compcor_source == "image":
                prose.append(describe_compcor(run.compcor, strategy))
                parameters["compcor"] = run.compcor.settings()
        else:
            _feed(workflow, timeseries=files["timeseries"], regions=self.plan.settings.input.regions)
        outputs = [f"outputnode.{output.field}" for output in task.step.gives]
        return self._publish(
            task, workflow, outputs, " ".join([*prose, workflow.visit_desc()]), parameters, self._run_sources(task, run)
        )

    def _add_analysis(self, task: Task) -> None:
        step = task.step
        assert step.analysis and step.method
        feeders = [(need, output, self.ledger.sources(task, source)) for need, source, output in step.sources]
        for _, _, tasks in feeders:
            if not any(map(self._usable, tasks)):
                return self.ledger.settle(task, self._without_input(task, tasks))
        events = self.plan.events.get(task.unit) if step.analysis.events else None
        if step.analysis.events and not (events and events.is_file()):
            reason = f"{events} does not exist; check the path." if events else NO_EVENTS
            return self.ledger.settle(task, task.record("failed", reason))
        saved = task.saved_model
        options = {"saved": True} if saved else {}
        methods = [step.method, *(earlier.method for earlier in step.replays)]
        workflow = self._built[task] = step.analysis.builder(*methods, name=node_name(task.name), **options)
        for node in filter(lambda node: "num_threads" in node.inputs.trait_names(), workflow._get_all_nodes()):
            node.n_procs = self.n_threads
        sources: dict[str, str | Path | None] = {}
        for need, output, tasks in feeders:
            sources |= self._connect(task, need, output, tasks)
        if saved:
            _feed(workflow, **{step.analysis.saved: saved})
        if events:
            _feed(workflow, events=events)
        sources |= supplied(self.plan, saved, events)
        outputs = [f"outputnode.{output.field}" for output in step.gives]
        return self._publish(task, workflow, outputs, workflow.visit_desc(), step.method.settings(), sources)

    def _add_share(self, task: Task, step: StudyStep) -> None:
        """One run's result of a joint fit. These come in the order in which the fit was given its runs."""
        ((_, source, output),), (fit,) = step.sources, self.ledger.of(step, task.variant)
        (own,) = self.ledger.sources(task, source)
        if not self._usable(own) or fit not in self._built:
            return self.ledger.settle(task, self._without_input(task, [fit if self._usable(own) else own]))
        assert step.method
        record = self.ledger.records[own]
        sources = published(self.ledger.root, record, record.files[output.field][0]) | forthcoming(
            fit.file(step.gives[0])
        )
        tasks, destinations = self._shares[fit]
        tasks.append(task)
        prose = self.sinks[fit].inputs.destination.record.methods
        return destinations.append(self._destination(task, prose, step.method.settings(), sources))

    def _usable(self, task: Task) -> bool:
        return task in self._built or self.ledger.records[task].status == "ok"

    def _without_input(self, task: Task, sources: list[Task]) -> Record:
        records = [self.ledger.records[source] for source in sources]
        if task.step.level != "group" or sources[0].step.level == "group":
            worst = max(records, key=lambda record: record.status == "failed")
            return task.record(worst.status, worst.reason)
        return task.record(
            "excluded" if task.step.about else "failed", f"No run has a result of {sources[0].step.name}."
        )

    def _connect(self, task: Task, need: Need, output: Output, sources: list[Task]) -> Sources:
        """Feed one input from this graph, or else from published files. Returns what was fed."""
        workflow = self._built[task]
        fields = {need.field: output} | {each.field: each for each in sources[0].step.gives if each.field in need.also}
        if sources[0] in self._built:
            links = [(f"outputnode.{given.field}", f"inputnode.{field}") for field, given in fields.items()]
            self._links[task.owner].append((self._built[sources[0]], workflow, links))
            self._tellers[task].append((self.sinks[sources[0]], "checksums"))
            return {uri: None for given in fields.values() for uri in forthcoming(sources[0].file(given))}
        sources, root, fed = list(filter(self._usable, sources)), self.ledger.root, {}
        paths: dict[str, list[Any]] = {field: [] for field in fields}
        for record in (self.ledger.records[source] for source in sources):
            for field, given in fields.items():
                name = next(iter(record.files.get(given.field, [])), None)
                paths[field].append(name and str(root / name))
                fed.update(published(root, record, name) if name else {})
        finer = LEVELS.index(sources[0].step.level) < LEVELS.index(task.step.level)
        if need.as_table:
            link = "outputnode.features", f"inputnode.{need.field}"
            self._links[task.owner].append((self._features(sources, paths[need.field]), workflow, [link]))
        else:
            _feed(workflow, **{field: files if finer else files[0] for field, files in paths.items()})
        if finer and task.step.level == "group":
            whose = {
                "runs": [table_row(source.entities) for source in sources],
                "covariates": self.covariates[task.variant],
            }
            ports = workflow.get_node("inputnode").inputs.trait_names()
            _feed(workflow, **{field: value for field, value in whose.items() if field in ports})
            fed.update(covariate_files(self.plan) if "covariates" in ports else {})
            reserve(workflow, task.step, need, paths[need.field], self.plan.settings.execution, self.n_threads)
        return fed

    def _features(self, sources: list[Task], paths: list[str]) -> Any:
        """Analyses that read the same results share one table."""
        first = sources[0]
        which = hashlib.sha256(" ".join(path.rpartition("/")[2] for path in paths).encode()).hexdigest()[:8]
        name = node_name(f"{first.variant.name}_{first.step.name}_features-{which}")
        if name not in self._shared:
            self._shared[name] = init_features_wf(mem_gb=table_cost_of(paths).mem_gb, name=name)
            _feed(self._shared[name], results=paths, runs=[table_row(source.entities) for source in sources])
        return self._shared[name]

    def _destination(self, task: Task, prose: str, parameters: dict[str, Any], sources: Sources) -> Destination:
        targets = [(output.field, task.target(output)) for output in task.step.gives]
        return Destination(targets, task.record(methods=prose), task.record_path, parameters, sources)

    def _publish(
        self, task: Task, workflow: Any, outputs: list[Any], prose: str, parameters: dict[str, Any], sources: Sources
    ) -> None:
        interface = Publish(root=str(self.ledger.root), destination=self._destination(task, prose, parameters, sources))
        sink = self.sinks[task] = Step(interface, name=node_name(f"{task.name}_sink"), run_without_submitting=True)
        self._links[task.owner].append((workflow, sink, list(zip(outputs, SLOTS, strict=False))))
        for (teller, output), slot in zip(self._tellers.pop(task, []), CHECKSUM_SLOTS, strict=False):
            self._links[task.owner].append((teller, sink, [(output, slot)]))


def _feed(workflow: Any, **values: Any) -> None:
    given = {
        key: str(value) if isinstance(value, Path) else value for key, value in values.items() if value is not None
    }
    workflow.get_node("inputnode").inputs.trait_set(**given)
